"""This repository's dvc.yaml and gates/check.py, run by real DVC on two tiny models."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from robustgate import Results
from robustgate.cli.verdict import exit_with_verdict
from robustgate.project.pipeline import staleness
from robustgate.registry.store import open_store
from tests.support import edit, write, write_photos

PARAMS = """\
model: good.yaml
baseline: bad.yaml
data: photos
images: all
suite: suite.yaml
policy: policy.yaml
device: cpu
seed: 0
"""
POLICY = "checks:\n  - {metric: clean/top1, min: 90%, max_drop: 5%}\n"
ALWAYS = {"data", "gate", "register"}


def shell(project, *command, code=0):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    done = subprocess.run(
        command,
        cwd=project,
        env=os.environ | {"PATH": path},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert done.returncode == code, done.stdout
    assert "Traceback" not in done.stdout
    return done.stdout


def repro(project):
    """The stages that ran."""
    return set(re.findall(r"Running stage '(.*)'", shell(project, "dvc", "repro")))


def check(project, code):
    return shell(project, "python", "gates/check.py", code=code)


def commit(project):
    shell(project, "git", "add", "--all")
    shell(project, "git", "commit", "--no-gpg-sign", "--message", "Save")


def registered(project):
    with open_store(project) as store:
        runs = store.client.search_runs([store.experiment_id])
        versions = store.client.search_model_versions()
    return runs, {int(v.version): v.tags.get("robustgate.verdict") for v in versions}


@pytest.fixture(scope="module")
def finished(tiny, repository, tmp_path_factory):
    project = shutil.copytree(tiny, tmp_path_factory.mktemp("pipeline") / "project")
    for name in ("dvc.yaml", "gates/check.py", ".gitignore", ".dvc/config", ".dvc/.gitignore"):
        write(project / name, (repository / name).read_bytes())
    edit(project / ".gitignore", "/outputs/", "/outputs/\n/photos/")
    write(project / "params.yaml", PARAMS)
    write(project / "policy.yaml", POLICY)
    shell(project, "git", "init")
    shell(project, "git", "config", "user.name", "robustgate")
    shell(project, "git", "config", "user.email", "robustgate@example.com")
    commit(project)
    assert len(repro(project)) == 8
    commit(project)
    return project


@pytest.fixture
def project(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "a project")


def test_the_first_run_passes_and_registers_both_models(finished):
    for role in ("candidate", "baseline"):
        families = Results.load(finished / "outputs" / role / "results").by_family()
        assert {"clean", "system", "corruption", "attack"} <= families.keys()
        for family, part in families.items():
            assert Results.load(finished / "outputs" / role / family) == part
    assert check(finished, 0).startswith("PASS: timm:test_resnet (good.safetensors) may replace")
    runs, verdicts = registered(finished)
    assert verdicts == {1: None, 2: "pass"}
    first_commit = shell(finished, "git", "rev-parse", "HEAD~").strip()
    assert [run.data.tags["mlflow.source.git.commit"] for run in runs] == [first_commit] * 2


@pytest.mark.slow
def test_a_second_run_recomputes_nothing_and_refills_a_deleted_store(project):
    assert repro(project) == ALWAYS
    assert len(registered(project)[0]) == 2
    assert shell(project, "git", "status", "--porcelain") == ""
    (project / "mlflow.db").unlink()
    shutil.rmtree(project / "mlruns")
    assert repro(project) == ALWAYS
    assert registered(project)[1] == {1: None, 2: "pass"}


@pytest.mark.slow
def test_swapped_models_are_stale_and_then_blocked(project):
    edit(project / "params.yaml", "good.yaml\nbaseline: bad", "bad.yaml\nbaseline: good")
    assert "the candidate, the baseline changed" in check(project, 2)
    repro(project)
    assert "clean/top1 fell 33.3 points, from 100.0% to 66.7%" in check(project, 1)
    runs, verdicts = registered(project)
    assert (len(runs), verdicts) == (2, {1: "regressed", 2: "pass"})
    changes = json.loads(shell(project, "dvc", "metrics", "diff", "--json"))
    assert changes["outputs/metrics/candidate.json"]["clean/top1"]["diff"] == pytest.approx(-1 / 3)


@pytest.mark.slow
def test_a_new_policy_measures_again_and_exports_no_model(project):
    edit(project / "policy.yaml", "max_drop: 5%", "max_drop: 0.1%, tolerance: 0.1%")
    assert repro(project) == ALWAYS | {"evaluate"}
    assert "18 photos cannot decide max_drop 0.1%" in check(project, 3)
    assert registered(project)[1][2] == "inconclusive"


@pytest.mark.slow
def test_changing_one_family_measures_only_that_one(project):
    edit(project / "suite.yaml", "opencv-nearest", "opencv-area")
    output = shell(project, "dvc", "repro")
    assert set(re.findall(r"Running stage '(.*)'", output)) == ALWAYS | {"evaluate"}
    rows = Results.load(project / "outputs/candidate/results").predictions["condition"].to_pylist()
    new = sum("opencv-area" in condition for condition in rows)
    counts = re.findall(r"(\d+) of (\d+) cells cached", output)
    assert [int(cells) - int(cached) for cached, cells in counts] == [new, new] != [0, 0]
    check(project, 0)


def test_an_older_releases_pipeline_stops_with_the_upgrade_step(project, repository):
    shutil.copy(repository / "tests/fixtures/dvc-format-1.txt", project / "dvc.yaml")
    output = shell(project, "dvc", "repro", code=255)
    assert re.findall(r"Running stage '(.*)'", output) == ["plan"]
    assert "Delete dvc.yaml, and run robustgate init." in output
    (project / "dvc.yaml").unlink()
    shell(project, "robustgate", "init")
    assert (project / "dvc.yaml").read_bytes() == (repository / "dvc.yaml").read_bytes()


@pytest.mark.slow
def test_no_baseline_and_a_suite_without_some_families(project):
    edit(project / "params.yaml", "bad.yaml", "none")
    write(project / "suite.yaml", "system: {decoders: [opencv]}")
    assert "needs a baseline" in shell(project, "dvc", "repro", code=255)
    edit(project / "policy.yaml", ", max_drop: 5%", "")
    repro(project)
    assert "meets the policy" in check(project, 0)
    assert "ERROR" not in shell(project, "dvc", "plots", "show")


def test_metrics_and_plots(project):
    assert "corruption/top1" in shell(project, "dvc", "metrics", "show")
    plots = json.loads(shell(project, "dvc", "plots", "show", "--json"))
    assert not plots.get("errors")
    for (plot,) in plots["data"].values():
        assert len(plot["content"]["data"]["values"]) == 2 * 3
    assert len(plots["data"]) == 2


@pytest.mark.slow
def test_an_experiment_in_a_copy_uses_the_real_projects_photos_and_store(project):
    shell(project, "dvc", "exp", "run", "--temp", "-S", "images=15")
    runs, verdicts = registered(project)
    assert sorted(run.data.params["images"] for run in runs) == ["15", "15", "18", "18"]
    assert verdicts == {1: None, 2: "pass"}
    with open_store(project) as store:
        assert store.client.get_model_version("classifier", "2").tags["measured_on"][:2] == "18"


@pytest.mark.slow
def test_a_bare_onnx_candidate_and_a_shifted_set(project):
    shutil.copy(project / "outputs/candidate/export/model.onnx", project / "shipped.onnx")
    edit(project / "params.yaml", "good.yaml", "onnx:shipped.onnx")
    write_photos(project / "night", per_class=2, seed=5)
    edit(
        project / "suite.yaml",
        "steps: 5",
        "steps: 5\n  queries: 5\ndataset: {sources: {night: night}}",
    )
    write(project / "policy.yaml", POLICY + "  - {metric: dataset/night/top1, min: 90%}\n")
    repro(project)
    assert "bare ONNX file with no gradients" in check(project, 0)
    (run,) = (run for run in registered(project)[0] if run.data.params["source"][:4] == "onnx")
    assert {"dataset/night/aurra", "attack/square_linf/small/top1"} <= run.data.metrics.keys()
    assert "bare ONNX" in run.data.tags["robustgate.notes"]
    (project / "night/red/0.jpg").unlink()
    assert "the photos changed" in check(project, 2)


@pytest.mark.slow
def test_an_anchor_is_measured_and_a_changed_one_is_noticed(project):
    shutil.copy(project / "good.yaml", project / "first.yaml")
    shutil.copy(project / "good.safetensors", project / "first.safetensors")
    edit(project / "first.yaml", "good", "first")
    write(
        project / "policy.yaml", "anchor: first.yaml\nchecks: [{metric: clean/top1, max_drop: 5%}]"
    )
    assert repro(project) == ALWAYS | {"evaluate"}
    assert "vs anchor" in check(project, 0)
    shutil.copy(project / "bad.safetensors", project / "first.safetensors")
    assert "the anchor changed" in check(project, 2)


@pytest.mark.slow
def test_a_second_clone_pulls_the_evaluation_and_runs_no_model(project, tmp_path, monkeypatch):
    edit(project / ".gitignore", "/photos/", "")
    shell(project, "dvc", "add", "photos")
    shell(project, "dvc", "remote", "add", "--default", "store", tmp_path / "remote")
    shell(project, "dvc", "push")
    commit(project)
    shell(tmp_path, "git", "clone", project, clone := tmp_path / "clone")
    monkeypatch.setenv("ROBUSTGATE_CACHE", str(tmp_path / "empty"))
    shell(clone, "dvc", "pull")
    assert check(clone, 0) == check(project, 0)
    assert repro(clone) == ALWAYS
    assert registered(clone)[1] == {1: None, 2: "pass"}
    assert not list((tmp_path / "empty").rglob("*.parquet"))


def test_a_reader_that_leaves_early_does_not_change_the_exit_code(finished):
    shell(finished, "bash", "-c", "set -o pipefail; python gates/check.py | true")


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        ("params.yaml", "seed: 0", "seed: 1", "the seed"),
        ("params.yaml", "images: all", "images: 9", "the photos"),
        ("params.yaml", "cpu", "cuda", "the device"),
        ("params.yaml", "seed: 0", "precision: float16", "the precision"),
        ("params.yaml", "data: photos", "data: gone", "gone does not exist"),
        ("good.yaml", "size: 32", "size: 48", "the candidate changed"),
        ("good.yaml", "test_resnet", "test_resnett", "timm has no model"),
        ("good.yaml", "classes", "clases", "Did you mean 'classes'?"),
        ("suite.yaml", "steps: 5", "steps: 1", "the suite changed"),
        ("policy.yaml", "90%", "10%", "the policy changed"),
        ("outputs/gate/verdict.json", '"limit": 0.9', '"limit": 0.1', "does not follow"),
        ("outputs/gate/verdict.json", "}", "", "not valid JSON"),
    ],
)
def test_a_verdict_that_no_longer_matches_is_refused(project, capsys, file, old, new, message):
    edit(project / file, old, new)
    assert message in refusal(project, capsys)


@pytest.mark.parametrize(
    ("file", "message"), [("bad.safetensors", "the baseline"), ("photos/red/0.jpg", "the photos")]
)
def test_a_file_replaced_under_the_same_name_is_noticed(project, capsys, file, message):
    write(project / file, (project / file).read_bytes() + b"\0")
    assert message in refusal(project, capsys)


def test_an_upgrade_makes_the_verdict_stale(project, capsys, monkeypatch):
    monkeypatch.setattr(staleness, "family_version", lambda family: "newer")
    assert "robustgate or its libraries" in refusal(project, capsys)


def test_no_verdict_is_not_a_pass(project, capsys):
    shutil.rmtree(project / "outputs")
    assert "verdict.json is missing. Run dvc repro." in refusal(project, capsys)


def test_a_comment_does_not_make_the_verdict_stale(project):
    for name in ("params.yaml", "policy.yaml", "good.yaml", "suite.yaml"):
        write(project / name, "# Reviewed\n" + (project / name).read_text())
    assert shell(project / "photos", "python", "../gates/check.py").startswith("PASS")


def test_the_script_without_its_environment_is_not_a_regression(finished):
    assert "Activate" in shell(finished, "python", "-S", "gates/check.py", code=2)


def refusal(project, capsys):
    with pytest.raises(SystemExit) as caught:
        exit_with_verdict(project)
    assert caught.value.code == 2
    return capsys.readouterr().err
