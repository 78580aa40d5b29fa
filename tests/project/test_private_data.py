"""What leaves the machine has no photo, and no column that the policy does not slice by."""

import shutil
from pathlib import Path

import pytest
from ruamel.yaml import YAML

import robustgate
from robustgate import Results
from robustgate.project.check import check
from robustgate.project.pipeline.staleness import current_verdict
from robustgate.project.project import Project
from tests.project.support import PARAMS, commit, git, repro, run, write_model, write_policy
from tests.support import edit, refused, write, write_photos

PHOTO, PATIENT, CAMERA = "data:image/", "P-2048", "rear-lens"
CLEAN = {"metric": "clean/top1", "max_drop": "10%"}
BY_CAMERA, BY_PATIENT = (CLEAN | {"slice": {column: "*"}} for column in ("camera", "patient"))
OUT = Path("out")
RESULTS = ("outputs/candidate/results", "outputs/baseline/results")


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    """Its candidate never says blue. Its label file also serves as a shifted set."""
    monkeypatch.chdir(tmp_path)
    photos = sorted(write_photos(Path("photos"), per_class=20).glob("*/*"))
    rows = [f"{p},{p.parent.name},{PATIENT}{at % 2},{CAMERA}\n" for at, p in enumerate(photos)]
    write(Path("labels.csv"), "".join(["path,label,patient,camera\n", *rows]))
    write_model(tmp_path, "old")
    write_model(tmp_path, "new", blue=-1)
    write(Path("params.yaml"), PARAMS.replace("photos", "labels.csv") + "gallery: true\n")
    write(Path("suite.yaml"), "{canvas: 32, dataset: {sources: {night: labels.csv}}}")
    write_policy(tmp_path, CLEAN, BY_CAMERA)
    return tmp_path


def holding(text, *places):
    files = (file for place in map(Path, places) for file in (place, *place.rglob("*")))
    return {file.name for file in files if file.is_file() and text.encode() in file.read_bytes()}


def tracked_by_dvc(repository):
    for stage in YAML().load(repository / "dvc.yaml")["stages"].values():
        for out in stage.get("do", stage)["outs"]:
            yield from (out.replace("${item}", item) for item in stage.get("foreach", [""]))


def share():
    edit(Path("params.yaml"), "gallery: true", "share_photos: true")


def test_mlflow_and_dvc_get_neither_and_the_local_report_keeps_its_photos(repository):
    repro()
    write(Path("outputs/gate/notes.txt"), f"Ask about {PATIENT}0")
    assert run("register").exit_code == 0
    assert holding(PHOTO, "outputs") == {"report.html"}
    sent = ("mlruns", "mlflow.db", *tracked_by_dvc(repository))
    for private in (PHOTO, PATIENT, "patient"):
        assert not holding(private, *sent)
    assert {"provenance.json", "manifest.json", "dataset.json"} <= holding(CAMERA, *sent)
    assert holding("20 of 60 answers flipped", "mlruns") == {"report.html"}
    verdict = current_verdict(Project())
    stored = {Results.load(folder).sha256 for folder in Path("mlruns").rglob("results")}
    assert stored == {verdict.candidate.results_sha256, verdict.baseline.results_sha256}


def test_no_hash_depends_on_a_column_that_is_left_out():
    before = check(Project(), OUT)
    edit(Path("labels.csv"), PATIENT, "P-000001")
    after = check(Project(), OUT)
    assert (before.candidate, before.data_sha256) == (after.candidate, after.data_sha256)
    assert not holding("P-000001", OUT)


def test_register_leaves_out_a_column_that_the_policy_no_longer_slices_by(project):
    write_policy(project, BY_PATIENT)
    repro()
    shutil.rmtree("mlruns")
    Path("mlflow.db").unlink()
    write_policy(project, CLEAN)
    assert "out of date" in run("register").output
    assert holding("predictions_sha256", "mlruns")
    assert not holding(PATIENT, "mlruns")


def test_gate_slices_the_pipelines_results_by_any_column_of_the_same_photos(project):
    repro()
    shifted = BY_PATIENT | {"metric": "dataset/night/top1"}
    policy = write_policy(project, BY_PATIENT, shifted)
    findings = robustgate.gate(*RESULTS, policy).findings
    patients = [(f"patient={PATIENT}{number}", 30) for number in (0, 1)]
    assert [(finding.slice, finding.images) for finding in findings] == patients * 2
    write_photos(Path("photos"), per_class=20, seed=1)
    with refused("'patient'", "the photos and labels that were measured"):
        robustgate.gate(*RESULTS, policy)


def test_a_misspelt_column_is_refused_with_the_one_that_was_meant(project):
    write_policy(project, CLEAN | {"slice": {"patent": "*"}})
    with refused("policy.yaml", "labels.csv", "Did you mean 'patient'?"):
        check(Project(), OUT)


def test_mlflow_gets_the_photos_once_they_are_shared():
    share()
    repro()
    assert holding(PHOTO, "mlruns") == {"report.html"}


@pytest.mark.parametrize(
    ("variable", "value", "shown"),
    [("CI", "true", False), ("TF_BUILD", "True", False), ("CI", "false", True)],
)
def test_a_report_made_in_ci_has_no_photos(monkeypatch, variable, value, shown):
    monkeypatch.setenv(variable, value)
    check(Project(), OUT)
    assert bool(holding(PHOTO, OUT)) == shown
    assert bool(holding("set share_photos", OUT)) != shown


def test_the_pipeline_and_gate_in_ci_need_the_choice_too(monkeypatch):
    monkeypatch.setenv("CI", "true")
    repro()
    command = ("gate", *RESULTS, "--policy", "policy.yaml", "--out", OUT)
    assert run(*command).exit_code == 1
    assert not holding(PHOTO, "outputs", OUT)
    assert run(*command, "--share-photos").exit_code == 1
    assert holding(PHOTO, OUT) == {"report.html"}


def test_a_pull_request_cannot_share_the_base_branchs_photos(project, monkeypatch):
    monkeypatch.setenv("CI", "true")
    git(project, "init", "--quiet")
    write_model(project, "new")
    private = commit(project)
    share()
    shared = commit(project)
    write_model(project, "new", blue=-1)
    verdict = check(Project(), OUT, base_ref=private)
    assert not holding(PHOTO, OUT)
    assert "sets share_photos to True in params.yaml" in verdict.base.ignored
    check(Project(), OUT, base_ref=shared)
    assert holding(PHOTO, OUT) == {"report.html"}
