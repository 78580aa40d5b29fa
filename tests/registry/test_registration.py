"""Registration, against a real SQLite store and a real server."""

import shutil
from dataclasses import replace

import mlflow
import pytest

from robustgate import Results
from robustgate.registry.mlflow_helpers import all_pages
from robustgate.registry.registration import register
from robustgate.registry.store import open_store
from robustgate.registry.verdicts import tag_verdict
from robustgate.reports import VERDICT
from robustgate.storage.files import sha256_of
from tests.registry.support import NAME, measured
from tests.support import refused, write, write_colour_onnx


def test_a_version_carries_its_file_metadata_and_evidence(team, tmp_path):
    entry = team.register()
    (run,), (version,) = team.runs_and_versions()
    assert (entry.version, version.run_id, run.info.status) == (1, run.info.run_id, "FINISHED")
    assert run.data.metrics == pytest.approx(
        {
            "clean/top1": 0.5,
            "clean/top5": 0.5,
            "clean/balanced_accuracy": 0.5,
            "clean/macro_f1": 1 / 3,
        }
    )
    assert (run.data.params["data_sha256"], run.data.params["images"]) == ("data60", "60")
    assert run.data.tags["mlflow.source.git.commit"] == "abc"
    assert version.tags["clean/top1"] == "0.5000"
    assert team.served("/1") == 1
    with team.client() as client:
        metadata = mlflow.models.get_model_info("models:/classifier/1").metadata
        evidence = client.download_artifacts(entry.run_id, "results")
    assert sha256_of(team.stored(1, "*.onnx")) == write_colour_onnx(tmp_path / "m.onnx").onnx_sha256
    assert (metadata["preprocess"]["size"], metadata["classes"]) == (
        [32, 32],
        ["red", "green", "blue"],
    )
    assert Results.load(evidence).sha256 == entry.results_sha256


def test_a_repeat_adds_nothing(team):
    team.gate()
    model = team.stored(1, "model.onnx").stat()
    team.gate()
    (run,), (version,) = team.runs_and_versions()
    assert version.tags["robustgate.verdict"] == "pass"
    assert team.stored(1, "model.onnx").stat().st_ino == model.st_ino
    with team.client() as client:
        assert len(client.get_metric_history(run.info.run_id, "clean/top1")) == 1
        assert len(client.search_logged_models([run.info.experiment_id])) == 1


def test_new_results_are_a_new_run_and_a_new_model_is_a_new_version(local):
    local.gate()
    assert local.register(right=[1, 1, 1, 1]).version == 1
    assert local.register(2).version == 2
    runs, (first, _) = local.runs_and_versions()
    assert len(runs) == 3
    assert first.tags["clean/top1"] == "1.0000"
    assert not [key for key in first.tags if "verdict" in key]


@pytest.mark.parametrize(
    ("purpose", "right", "top1", "verdict"),
    [
        ("trial", [1, 1, 1, 1], 0.5, "pass"),
        ("baseline", [0, 0, 1, 1] * 15, 0.5, "pass"),
        ("baseline", [1, 1, 1, 1], 1, None),
    ],
)
def test_a_verdict_stays_unless_the_figures_beside_it_change(local, purpose, right, top1, verdict):
    local.gate()
    local.register(right=right, purpose=purpose)
    (version,) = local.history().versions
    assert (version.metrics["clean/top1"], version.verdict) == (top1, verdict)


def test_the_latest_verdict_is_the_tag(local):
    for minimum, outcome in [(0.1, "pass"), (0.9, "regressed")]:
        local.gate(min=minimum)
        tags = local.runs_and_versions()[1][0].tags
        assert tags["robustgate.verdict"] == outcome
    with local.client():
        report = mlflow.artifacts.load_text(tags["robustgate.verdict.reports"] + "/report.md")
    assert report.startswith("## FAIL")


def test_the_reports_are_the_ones_that_the_gate_wrote(local, tmp_path):
    local.gate().write(tmp_path / "gate" / VERDICT)
    write(tmp_path / "gate/report.html", "with a gallery")
    entry = local.register()
    with open_store(local.home) as store:
        tag_verdict(store, entry, tmp_path / "gate")
    (report,) = local.artifacts.glob("**/report.html")
    assert report.read_text() == "with a gallery"


def test_deleted_files_are_filled_again(team):
    entry = team.register()
    shutil.rmtree(team.artifacts)
    assert team.register() == entry
    assert team.served("/1") == 1
    assert list(team.artifacts.glob("**/results/predictions.parquet"))


@pytest.mark.parametrize("name", ["model.onnx", "MLmodel", "model.json"])
def test_a_file_that_was_cut_short_is_stored_again(local, name):
    local.gate()
    write(local.stored(1, name), "")
    local.register()
    assert local.promote(1, first=True, reason="Whole again")


def test_a_deleted_logged_model_names_its_version(local):
    local.register()
    with local.client() as client:
        client.delete_logged_model(client.get_model_version(NAME, "1").source[len("models:/") :])
    with refused("models:/classifier/1", "Delete that version"):
        local.register()
    with local.client() as client:
        client.delete_model_version(NAME, "1")
    assert local.served(f"/{local.register().version}") == 1


def test_an_edited_fingerprint_does_not_lend_a_version_to_another_model(local):
    local.register(1)
    with measured(2) as (files, _), local.client() as client:
        client.set_model_version_tag(NAME, "1", "robustgate.fingerprint", files.info.fingerprint)
    assert local.register(2).version == 2


def test_only_the_evaluated_file_is_registered(local):
    with measured(1) as (files, results), measured(2) as (other, _):
        for wrong in (other, replace(files, onnx=other.onnx)):
            with refused("not the file that was evaluated"), open_store(local.home) as store:
                register(store, results, wrong, {})
    assert (local.runs_and_versions()[1], local.logged_models()) == ([], [])


def test_searches_read_every_page(team):
    with team.client() as client:
        for name in "abc":
            client.create_registered_model(name)
        found = all_pages(client.search_registered_models, max_results=2)
        assert [model.name for model in found] == ["a", "b", "c"]
