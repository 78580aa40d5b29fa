import os
import shutil
import socket
import sys
from pathlib import Path
from types import SimpleNamespace

import onnx
import pytest
from safetensors.numpy import load_file, save_file

from robustgate.project.init import doctor
from robustgate.project.init.scaffold import init
from robustgate.project.project import Project
from tests.project.support import run, write_model
from tests.support import edit, write, write_photos


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    write_photos(tmp_path / "photos", per_class=2)
    init(tmp_path, str(write_model(tmp_path / "registry", "mine")), data="photos")
    return tmp_path


def faults():
    return {
        status.subject: status.text for status in doctor.examine(Project()) if not status.healthy
    }


def test_a_sound_project_passes_and_gets_no_store(project):
    result = run("doctor")
    assert result.exit_code == 0, result.output
    assert "3 classes, 32 x 32 pixels" in result.output
    assert "photos: 6 of 6 photos, with 3 labels" in result.output
    assert not list(project.glob("mlflow.db*"))


@pytest.mark.parametrize(
    ("harm", "subject", "message"),
    [
        (lambda p: (p / "params.yaml").unlink(), "params", "robustgate init"),
        (lambda p: (p / "dvc.yaml").unlink(), "dvc", "robustgate init"),
        (lambda p: (p / "registry/mine.onnx").unlink(), "model", "no weights file"),
        (lambda p: edit(p / "registry/mine.yaml", "preprocess.*", ""), "model", "prepare a photo"),
        (lambda p: write(p / "registry/old.yaml", "sorce: timm:x"), "card", "'source'"),
        (
            lambda p: edit(p / "params.yaml", r"baseline: \S+", "baseline: champion"),
            "baseline",
            "first",
        ),
        (lambda p: edit(p / "gates/pr.yaml", "clean/top1", "clean/top"), "policy", "not measured"),
        (lambda p: edit(p / "gates/pr.yaml", "square_linf", "fgsm"), "policy", "no gradients"),
        (lambda p: write(p / "photos/red/0.jpg", ""), "data", "red/0.jpg"),
        (lambda p: (p / "photos/red").rename(p / "photos/Reds"), "data", "the nearest is 'red'"),
        (lambda p: write(p / "mlflow.db", "not a database" * 99), "store", "damaged"),
    ],
)
def test_each_fault_is_named_once_with_its_remedy(project, harm, subject, message):
    harm(project)
    found = faults()
    assert found.keys() == {subject}
    assert message in found[subject]


def unknown_operator(project):
    graph = onnx.load(project / "registry/mine.onnx")
    graph.graph.node[1].op_type = "Flaten"
    onnx.save(graph, project / "registry/mine.onnx")


@pytest.mark.parametrize(
    ("harm", "message"),
    [(unknown_operator, "Flaten"), (lambda p: write_model(p / "registry", "mine", 9, 3e38), "NaN")],
)
def test_a_file_that_cannot_be_scored_is_a_fault(project, harm, message):
    harm(project)
    found = faults()
    assert found.keys() == {"model"}
    assert message in found["model"]


@pytest.mark.parametrize(
    ("file", "pattern", "replacement", "subject"),
    [
        ("params.yaml", r"model: \S+", "model: good.yaml", "model"),
        ("registry/mine.yaml", r"\Z", "twin: ../good.yaml", "model"),
        ("params.yaml", r"baseline: \S+", "baseline: good.yaml", "baseline"),
        ("gates/pr.yaml", r"\Z", "anchor: good.yaml", "policy"),
        ("suite.yaml", "square_linf]", "square_linf], transfer: {other: good.yaml}", "policy"),
    ],
    ids=["candidate", "twin", "baseline", "anchor", "surrogate"],
)
def test_weights_of_another_network_are_a_fault_in_any_role(
    project, tiny, file, pattern, replacement, subject
):
    write(project / "suite.yaml", "attack: {names: [square_linf], budgets: {a: {linf: 1/255}}}")
    write(project / "gates/pr.yaml", "checks: [{metric: clean/top1, max_drop: 5%}]\n")
    edit(project / "params.yaml", "suite: pr", "suite: suite.yaml")
    shutil.copy(tiny / "good.yaml", project)
    tensors = load_file(tiny / "good.safetensors")
    tensors["stem.weight"] = tensors.pop("conv1.0.weight")
    save_file(tensors, project / "good.safetensors")
    edit(project / file, pattern, replacement)
    found = faults()
    assert found.keys() == {subject}
    assert "conv1.0.weight" in found[subject]


def test_the_machines_faults_are_all_found_in_one_run(project, monkeypatch):
    wheels = [
        SimpleNamespace(name=name, version="1") for name in ("onnxruntime", "onnxruntime_gpu")
    ]
    monkeypatch.setattr(doctor.metadata, "distributions", lambda: wheels)
    monkeypatch.setattr("robustgate.models.devices.gpu_count", lambda: 0)
    edit(project / "params.yaml", "device: auto", "device: cuda")
    monkeypatch.setenv("PATH", str(project))
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unheard.getsockname()[1]}"
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://me:secret@{address}")
        result = run("doctor")
    lines = [line for line in result.output.splitlines() if line.startswith("FIX")]
    assert [line.split()[1] for line in lines] == ["wheels", "store", "device", "dvc"]
    assert "pip uninstall --yes onnxruntime-gpu onnxruntime" in lines[0]
    assert (result.exit_code, "secret" in result.output) == (2, False)
