"""Registration, against a real SQLite store and a real server."""

import os
import shutil
import socket
import subprocess
import sys
import time
from urllib.request import urlopen

import mlflow
import numpy as np
import pytest

from robustgate import Results
from robustgate.files import sha256_of
from robustgate.gates.decide import decide
from robustgate.gates.policy import Policy
from robustgate.registry.store import open_store
from robustgate.registry.versions import register, tag_verdict
from tests.support import make_results, refused, write, write_colour_onnx


@pytest.fixture(scope="module")
def empty_store(tmp_path_factory):
    home = tmp_path_factory.mktemp("store")
    with open_store(home):
        return home


@pytest.fixture
def home(empty_store, tmp_path):
    return shutil.copytree(empty_store, tmp_path / "my prøject")


@pytest.fixture
def record(home, tmp_path):
    def record(right=(1, 1, 0, 0), scale=1.0, home=home, minimum=None):
        onnx = tmp_path / "model.onnx"
        results = make_results({"clean": right}, write_colour_onnx(onnx, scale))
        with open_store(home) as store:
            entry = register(store, results, onnx, {"mlflow.source.git.commit": "abc"})
            if minimum is not None:
                policy = Policy(checks=[{"metric": "clean/top1", "min": minimum}])
                tag_verdict(store, entry, decide(results, None, policy, "policy.yaml"))
        return entry

    return record


def contents(home):
    with open_store(home) as store:
        runs = store.client.search_runs([store.experiment_id])
        return runs, sorted(store.client.search_model_versions(), key=lambda v: v.version)


def predict_green(home, version=1):
    green = np.zeros((2, 3, 32, 32), np.float32)
    green[:, 1] = 1
    with open_store(home):
        model = mlflow.pyfunc.load_model(f"models:/classifier/{version}")
    return model.predict(green)["logits"].tolist()


def test_a_version_carries_its_file_signature_and_evidence(home, record, tmp_path):
    entry = record()
    (run,), (version,) = contents(home)
    assert (entry.version, version.run_id, run.info.status) == (1, run.info.run_id, "FINISHED")
    assert run.data.metrics == {"clean/top1": 0.5, "clean/top5": 0.5}
    assert (run.data.params["data_sha256"], run.data.params["images"]) == ("data4", "4")
    assert run.data.tags["mlflow.source.git.commit"] == "abc"
    assert version.tags["clean/top1"] == "0.5000"
    assert predict_green(home) == [[0, 1, 0]] * 2
    with open_store(home) as store:
        mlflow.artifacts.download_artifacts("models:/classifier/1", dst_path=tmp_path / "m")
        signature = mlflow.models.get_model_info("models:/classifier/1").signature
        evidence = store.client.download_artifacts(entry.run_id, "results")
    assert sha256_of(tmp_path / "m/model.onnx") == sha256_of(tmp_path / "model.onnx")
    assert signature.inputs.inputs[0].shape == (-1, 3, 32, 32)
    assert Results.load(evidence).sha256 == entry.results_sha256


def test_a_repeat_adds_nothing(home, record):
    assert record(minimum=0.1) == record(minimum=0.1)
    (run,), (_,) = contents(home)
    with open_store(home) as store:
        assert len(store.client.get_metric_history(run.info.run_id, "clean/top1")) == 1
        assert len(store.client.search_logged_models([store.experiment_id])) == 1


def test_new_results_are_a_new_run_and_a_new_model_is_a_new_version(home, record):
    record(minimum=0.1)
    assert record(right=[1, 1, 1, 1]).version == 1
    assert record(scale=2.0).version == 2
    runs, (first, _) = contents(home)
    assert len(runs) == 3
    assert first.tags["clean/top1"] == "1.0000"
    assert not [key for key in first.tags if "verdict" in key]


def test_the_latest_verdict_is_the_tag(home, record):
    for minimum, outcome in [(0.1, "pass"), (0.9, "regressed")]:
        record(minimum=minimum)
        tags = contents(home)[1][0].tags
        assert tags["robustgate.verdict"] == outcome
    with open_store(home):
        report = mlflow.artifacts.load_text(tags["robustgate.verdict.reports"] + "/report.md")
    assert report.startswith("## FAIL")


@pytest.mark.parametrize(
    "step", ["log_model_artifacts", "create_model_version", "log_outputs", "set_terminated"]
)
def test_the_next_run_finishes_an_interrupted_one(home, record, monkeypatch, step):
    def interrupt(*arguments, **options):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(mlflow.MlflowClient, step, interrupt)
        with pytest.raises(KeyboardInterrupt):
            record()
    record()
    (run,), (_,) = contents(home)
    assert (run.info.status, run.data.metrics["clean/top1"]) == ("FINISHED", 0.5)
    assert predict_green(home) == [[0, 1, 0]] * 2


def test_deleted_files_are_filled_again(home, record):
    entry = record()
    shutil.rmtree(home / "mlruns")
    assert record() == entry
    assert predict_green(home) == [[0, 1, 0]] * 2
    assert list(home.glob("mlruns/*/artifacts/results/predictions.parquet"))


def test_an_empty_database_is_made_again(home, record):
    write(home / "mlflow.db", "")
    assert record().version == 1


def test_a_deleted_logged_model_names_its_version(home, record):
    record()
    model_id = contents(home)[1][0].tags["robustgate.logged_model"]
    with open_store(home) as store:
        store.client.delete_logged_model(model_id)
    with refused("models:/classifier/1", "Delete that version"):
        record()
    with open_store(home) as store:
        store.client.delete_model_version("classifier", "1")
    assert predict_green(home, record().version) == [[0, 1, 0]] * 2


def test_the_store_follows_a_moved_project(home, record, tmp_path):
    record()
    moved = home.rename(tmp_path / "moved")
    record(scale=2.0, home=moved)
    assert not home.exists()
    assert [predict_green(moved, version)[0][1] for version in (1, 2)] == [1, 2]


def test_only_the_evaluated_file_is_registered(home, tmp_path):
    results = make_results({"clean": [1]}, write_colour_onnx(tmp_path / "model.onnx"))
    write_colour_onnx(tmp_path / "model.onnx", scale=2.0)
    with refused("not the file that was evaluated"), open_store(home) as store:
        register(store, results, tmp_path / "model.onnx", {})
    assert contents(home)[1] == []


def test_processes_that_create_the_store_at_once_all_succeed(tmp_path):
    code = (
        "import pathlib, robustgate.registry.store as s\n"
        "with s.open_store(pathlib.Path()) as store: print(store.experiment_id)"
    )
    command = [sys.executable, "-c", code]
    racers = [subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE) for _ in range(3)]
    assert [racer.communicate()[0].strip() for racer in racers] == [b"1"] * 3


def test_a_damaged_store_is_named_and_left_alone(tmp_path):
    write(tmp_path / "mlflow.db", "not a database" * 100)
    with refused("mlflow.db", "damaged"), open_store(tmp_path):
        pass
    assert (tmp_path / "mlflow.db").read_text() == "not a database" * 100


def test_a_server_that_is_down_is_an_error_without_the_password(tmp_path, monkeypatch):
    with socket.socket() as reserved:  # bound, so that nothing else has the port, but not listening
        reserved.bind(("127.0.0.1", 0))
        port = reserved.getsockname()[1]
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://ann:hunter2@127.0.0.1:{port}")
        with refused(f"127.0.0.1:{port}", "server is up") as caught, open_store(tmp_path):
            pass
    assert "hunter2" not in str(caught.value)
    assert not (tmp_path / "mlflow.db").exists()


@pytest.fixture
def server(tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    (folder := tmp_path / "server").mkdir()
    process = subprocess.Popen(
        [
            sys.executable,
            "-m",
            "mlflow",
            "server",
            "--host=127.0.0.1",
            f"--port={port}",
            "--workers=1",
        ],
        cwd=folder,
        env=os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"},
        start_new_session=True,
    )
    try:
        for _ in range(240):
            try:
                urlopen(f"http://127.0.0.1:{port}/health", timeout=5).close()
                break
            except OSError:
                time.sleep(0.5)
        yield f"http://127.0.0.1:{port}"
    finally:
        os.killpg(process.pid, 15)
        process.wait()


def test_a_server_is_used_when_one_is_named(server, record, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", server)
    (project := tmp_path / "project").mkdir()
    assert record(home=project, minimum=0.1) == record(home=project, minimum=0.1)
    (_,), (version,) = contents(project)
    assert version.tags["robustgate.verdict"] == "pass"
    assert predict_green(project) == [[0, 1, 0]] * 2
    assert not (project / "mlflow.db").exists()
