"""Every command that has an --out replaces its own earlier files, and nobody else's."""

import shutil
import tarfile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import robustgate
from robustgate.project.check import check
from robustgate.project.pipeline.outputs import remove_family_results, require_own_outputs
from robustgate.project.project import Project
from robustgate.reports import read_error
from robustgate.reports.study import Findings, study_files, write_study
from robustgate.storage.ownership import is_signed
from tests.project.support import run
from tests.support import make_results, refused, write

RESULTS = make_results({"clean": [1] * 90 + [0] * 10})
THEIRS = {
    ".json": '{"format_version": 1, "val_loss": 0.31}',
    ".md": "## PASS\n\nOur robustgate report\n",
    ".html": '<!doctype html><meta name="generator" content="pytest-html">',
    ".xml": '<testsuites><testsuite name="robustgate"><testcase/></testsuite></testsuites>',
    ".csv": "format_version,model\n",
    ".txt": "Traceback",
}


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "policy.yaml", "checks: [{metric: clean/top1, min: 50%}]")


def theirs(name):
    """Writes a file of the user's, and gives a function that says whether it is unchanged."""
    path = write(Path(name), THEIRS.get(Path(name).suffix, "mine"))
    if path.suffix == ".parquet":
        pq.write_table(pa.table({"image": ["1.jpg"], "prediction": [0]}), path)
    content = path.read_bytes()
    return lambda: path.read_bytes() == content


@pytest.mark.parametrize("name", ["metrics.json", "provenance.json", "predictions.parquet"])
def test_results_never_replace_a_file_of_the_same_name(name):
    RESULTS.save("out")
    is_kept = theirs(f"out/{name}")
    with refused(f"out/{name}", "another --out"):
        RESULTS.save("out")
    with refused(f"out/{name}"):  # before the card or the data is looked for
        robustgate.evaluate("missing.yaml", "missing", out="out")
    assert is_kept()
    assert [path.name for path in Path("out").iterdir()] == [name]


def test_earlier_results_and_what_a_killed_run_left_are_replaced(repository):
    shutil.copytree(repository / "tests/fixtures/format-1/candidate", "out")
    is_kept = theirs("out/notes.txt")
    for lost in ("provenance.json", "predictions.parquet"):
        Path("out", lost).unlink()
        RESULTS.save("out")
        assert robustgate.Results.load("out") == RESULTS
    assert is_kept()


def test_a_bad_cache_limit_leaves_no_earlier_results(monkeypatch):
    RESULTS.save("out")
    monkeypatch.setenv("ROBUSTGATE_CACHE_LIMIT", "lots")
    with refused("ROBUSTGATE_CACHE_LIMIT"):
        robustgate.evaluate("missing.yaml", "missing", out="out")
    assert not list(Path("out").iterdir())


@pytest.mark.parametrize("name", ["verdict.json", "report.md", "report.html", "junit.xml"])
def test_a_gate_keeps_the_users_report_and_leaves_no_earlier_pass(name):
    for _ in range(2):
        assert robustgate.gate(RESULTS, None, "policy.yaml", out="out").passed
    is_kept = theirs(f"out/{name}")
    with refused(f"out/{name}"):
        robustgate.gate(RESULTS, None, "policy.yaml", out="out")
    assert is_kept()
    assert [path.name for path in Path("out").iterdir()] == [name]


def test_a_check_looks_at_every_models_folder_before_it_starts():
    robustgate.gate(RESULTS, None, "policy.yaml", out="out")
    RESULTS.save("out/baseline")
    is_kept = theirs("out/candidate/metrics.json")
    with refused("out/candidate/metrics.json"):
        check(Project(), Path("out"))
    assert is_kept()
    assert [path.name for path in Path("out").rglob("*.*")] == ["metrics.json"]


def test_only_our_own_error_is_replaced_removed_or_announced():
    with refused("params.yaml"):
        check(Project(), Path("out"))
    assert "params.yaml" in read_error(Path("out"))
    robustgate.gate(RESULTS, None, "policy.yaml", out="out")
    assert not Path("out/error.txt").exists()
    is_kept = theirs("out/error.txt")
    assert robustgate.gate(RESULTS, None, "policy.yaml", out="out").passed
    with refused("params.yaml"):
        check(Project(), Path("out"))
    assert is_kept()
    assert read_error(Path("out")) is None


@pytest.mark.parametrize("name", ["leaderboard.md", "leaderboard.csv", "leaderboard.html"])
def test_a_leaderboard(name):
    RESULTS.save("results")
    for _ in range(2):
        assert run("leaderboard", "results", "--out", "out").exit_code == 0
    is_kept = theirs(f"out/{name}")
    assert f"out/{name} would be lost" in run("leaderboard", "results", "--out", "out").stderr
    assert is_kept()


def test_a_studys_tables_are_signed():
    write_study(Findings(2, {}, (), (), ()), Path("out"))
    assert all(map(is_signed, study_files(Path("out"))))


@pytest.fixture
def pipeline(repository):
    with tarfile.open(repository / "tests/fixtures/format-1/project.tar.gz") as archive:
        archive.extractall(filter="data")
    return Project()


@pytest.mark.parametrize(
    "name",
    [
        *("plots/loss.png", "gate/notes.md", "metrics/baseline.json", "anchor/weights.pt"),
        *("baseline/checkpoint/epoch-9.pt", "candidate/results/metrics.json"),
    ],
)
def test_the_pipeline_stops_before_dvc_would_delete_a_file_of_the_users(pipeline, name):
    theirs("outputs/2025-01-01/train.txt")
    theirs("outputs/metrics/train.json")
    require_own_outputs(pipeline)
    theirs(f"outputs/{name}")
    with refused(f"outputs/{name}", "Move it away"):
        require_own_outputs(pipeline)


def test_a_familys_folder_loses_only_its_results(pipeline):
    is_kept = theirs("outputs/baseline/dataset/train.csv")
    remove_family_results(pipeline)
    assert is_kept()
    left = {path.name for path in Path("outputs/baseline").iterdir()}
    assert left == {"checkpoint", "export", "results", "dataset"}
