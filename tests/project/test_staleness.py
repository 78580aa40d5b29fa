"""Evidence belongs to the model that would be built now."""

import shutil
from pathlib import Path

import pytest

import robustgate
from robustgate.project.check import check
from robustgate.project.pipeline.staleness import current_verdict
from robustgate.project.project import Project
from tests.project.support import (
    PARAMS,
    commit,
    dvc,
    git,
    run,
    stage_commands,
    write_model,
    write_policy,
)
from tests.support import edit, refused, write, write_photos

OUT = Path("out")
TRAINING = """\
stages:
  prepare:
    cmd: cat raw/a raw/b > prepared
    deps: [raw, prepare.sh]
    outs: [prepared]
  name_classes:
    cmd: cp names.txt classes.txt
    deps: [names.txt]
    outs: [{classes.txt: {cache: false}}]
  fit:
    cmd: mkdir runs && cp start.onnx runs/best.onnx && echo done > runs/log
    deps: [prepared, start.onnx, sets/train, pointers, private]
    params: [{training.yaml: [rate]}]
    outs: [runs]
  unrelated:
    cmd: cp notes.txt notes.html
    deps: [notes.txt]
    outs: [notes.html]
"""
FACTORY = """
import json, os, pathlib, torch

class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.blue = json.loads(pathlib.Path("blue.json").read_text())
        self.blue += float(os.environ.get("TEST_BLUE", 0))

    def forward(self, images):
        return images.mean((2, 3)) + torch.tensor([0.0, 0.0, self.blue])
"""


def furnish(folder, params="params.yaml"):
    write_photos(folder / "photos", per_class=20)
    write_model(folder, "old", scale=2)
    write_model(folder, "new")
    write(folder / params, PARAMS + "gallery: false\n")
    write(folder / "suite.yaml", "canvas: 32")
    write_policy(folder, {"metric": "clean/top1", "max_drop": "10%"})


def judge():
    """The pipeline's stages up to the gate, in this process."""
    for words in list(stage_commands())[:-1]:
        result = run(*words)
        assert result.exit_code == 0, result.output


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """The candidate's weights and classes come from the user's own stages."""
    folder = tmp_path_factory.mktemp("trained")
    furnish(folder, "gates/params.yaml")
    (folder / "new.onnx").rename(folder / "start.onnx")
    edit(folder / "new.yaml", "new.onnx\nclasses: .*", "runs/best.onnx\nclasses: classes.txt")
    data = ("raw/a", "raw/b", "sets/train/a", "sets/test/a", "pointers/set/a", "private/a")
    for name in (*data, "prepare.sh", "notes.txt"):
        write(folder / name, name)
    write(folder / "names.txt", "red\ngreen\nblue\n")
    write(folder / "training.yaml", "rate: 1\nother: 1\n")
    write(folder / "dvc.yaml", TRAINING)
    write(folder / ".gitignore", "/private/\n")
    git(folder, "init", "--quiet", "--initial-branch=main")
    dvc(folder, "init")
    dvc(folder, "add", "raw", "sets", "pointers/set")
    dvc(folder, "repro")
    commit(folder)
    return folder


@pytest.fixture
def project(trained, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(trained, tmp_path / "project"))


@pytest.mark.parametrize(
    ("file", "old", "new", "stage", "cause"),
    [
        ("training.yaml", "rate: 1", "rate: 2", "fit", "training.yaml"),
        ("dvc.yaml", "echo done", "echo over", "fit", "its command"),
        ("dvc.yaml", "start.onnx, ", "start.onnx, notes.txt, ", "fit", "notes.txt"),
        ("sets/train/a", "a", "b", "fit", "sets/train"),
        ("private/a", "a", "b", "fit", "private"),
        ("runs/log", "done", "other", "fit", "runs"),
        ("prepare.sh", "sh", "py", "prepare", "prepare.sh"),
        ("raw.dvc", "md5: ....", "md5: ffff", "prepare", "raw"),
        ("names.txt", "blue", "navy", "name_classes", "names.txt"),
    ],
)
def test_a_model_from_an_out_of_date_stage_is_refused(project, file, old, new, stage, cause):
    edit(Path(file), old, new)
    for base_ref in (None, "main"):
        with refused(f"the DVC stage {stage}, which is out of date: {cause} is"):
            check(Project(), OUT, base_ref=base_ref)


def test_the_pipeline_refuses_it_too_and_leaves_no_verdict(project):
    judge()
    assert current_verdict(Project()).passed
    Path("prepare.sh").unlink()
    with refused("the DVC stage prepare"):
        current_verdict(Project())
    assert "dvc repro prepare" in run("stage", "data").output
    assert not list(Path("gates/outputs/gate").iterdir())
    assert not Path("gates/outputs/candidate/clean").exists()
    write(Path("prepare.sh"), "prepare.sh")
    with refused("verdict.json is missing. Run dvc repro gates/dvc.yaml."):
        current_verdict(Project())


def test_changes_that_do_not_reach_the_model_pass(project):
    write(Path("notes.txt"), "new")
    write(Path("sets/test/a"), "new")
    edit(Path("training.yaml"), "other: 1", "other: 2")
    assert check(Project(), OUT).passed


@pytest.mark.parametrize("pointer", ["raw.dvc", "pointers/set.dvc"])
def test_data_that_was_not_pulled_is_judged_by_its_pointer(project, pointer):
    for name in ("raw", "sets/train", "pointers/set", "private"):
        shutil.rmtree(name)
    for name in ("prepared", "runs/log"):
        Path(name).unlink()
    assert check(Project(), OUT, base_ref="main").passed
    write(Path(pointer.removesuffix(".dvc"), "a"), "new")
    dvc(".", "add", pointer.removesuffix(".dvc"))
    shutil.rmtree(pointer.removesuffix(".dvc"))
    with refused("which is out of date"):
        check(Project(), OUT, base_ref="main")


def test_a_factory_that_would_build_another_model_is_planned_anew(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    furnish(tmp_path)
    write(tmp_path / "net.py", FACTORY)
    write(tmp_path / "blue.json", "0.0")
    edit(tmp_path / "new.yaml", "onnx:new.onnx", "python:net:Net")
    judge()
    assert current_verdict(Project()).passed

    write(tmp_path / "blue.json", "-1.0")
    with refused("the candidate, blue.json changed"):
        current_verdict(Project())
    write(tmp_path / "blue.json", "0.0")
    monkeypatch.setenv("TEST_BLUE", "-1")
    with refused("the candidate changed"):
        current_verdict(Project())
    planned = Path("outputs/plan/candidate.json").read_text()
    judge()
    assert Path("outputs/plan/candidate.json").read_text() != planned
    assert current_verdict(Project()).outcome == "regressed"


def test_a_stage_whose_output_is_outside_the_repository_counts_too(tmp_path, monkeypatch):
    furnish(folder := tmp_path / "project", "gates/params.yaml")
    monkeypatch.chdir(folder)
    shared = tmp_path / "best.onnx"
    edit(folder / "new.yaml", "new.onnx", str(shared))
    stage = f"cmd: cp new.onnx {shared}, deps: [new.onnx], outs: [{{{shared}: {{cache: false}}}}]"
    write(folder / "dvc.yaml", f"stages: {{fit: {{{stage}}}}}")
    git(folder, "init", "--quiet")
    dvc(folder, "init")
    dvc(folder, "repro")
    assert check(Project(), OUT).passed
    shutil.copy("old.onnx", "new.onnx")
    with refused("the DVC stage fit, which is out of date"):
        check(Project(), OUT)


def test_what_a_factory_reads_counts_for_a_surrogate_and_an_anchor(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    furnish(tmp_path)
    write(tmp_path / "net.py", FACTORY)
    write(tmp_path / "blue.json", "0.0")
    edit(tmp_path / "old.yaml", "onnx:old.onnx", "python:net:Net")
    results = robustgate.evaluate("old.yaml", "photos", only="clean", device="cpu")
    write(
        tmp_path / "anchored.yaml", "anchor: old.yaml\nchecks: [{metric: clean/top1, max_drop: 9%}]"
    )
    assert robustgate.gate(results, results, "anchored.yaml", anchor=results).passed
    write(
        tmp_path / "suite.yaml", "attack: {transfer: {old: old.yaml}, budgets: {b: {linf: 0.01}}}"
    )
    planned = Project().plans
    assert Project().plans == planned

    write(tmp_path / "blue.json", "-1.0")
    assert Project().plans != planned
    with refused("other code", "Evaluate the anchor again"):
        robustgate.gate(results, results, "anchored.yaml", anchor=results)
