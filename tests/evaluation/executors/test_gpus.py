"""The pool of one process for each GPU. But for the last test, the workers measure on the CPU."""

import gc
import os
from contextlib import contextmanager

import psutil
import pytest
import torch

import robustgate
from robustgate.evaluation import evaluator, executors, shards
from robustgate.evaluation.executors import gpus
from robustgate.evaluation.executors.gpus import GpuExecutor
from robustgate.evaluation.executors.local import LocalExecutor
from robustgate.evaluation.executors.worker import Worker
from robustgate.models.devices import gpu_count
from robustgate.models.model import Model
from robustgate.spec.run_config import RunConfig
from tests.evaluation.processes import colour_project
from tests.support import COLOURS, describe_model, refused, write, write_colour_onnx


@pytest.fixture
def evaluate(tmp_path, monkeypatch):
    monkeypatch.setattr(shards, "SHARD_IMAGES", 4)
    monkeypatch.setenv("ROBUSTGATE_CACHE", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    colour_project(tmp_path)

    def evaluate(model="card.yaml", pool=None, **options):
        with monkeypatch.context() as patch:
            if pool:
                patch.setattr(
                    evaluator,
                    "choose_executor",
                    lambda *given: GpuExecutor(LocalExecutor(*given), pool),
                )
            options = {"suite": "suite.yaml", "device": "cpu"} | options
            return robustgate.evaluate(model, "photos", **options).predictions

    return evaluate


@pytest.fixture
def started(monkeypatch):
    """The workers' processes."""
    processes, submit = set(), Worker.submit

    def watched(worker, shard):
        future = submit(worker, shard)
        processes.update(map(psutil.Process, worker._pool._processes))
        return future

    monkeypatch.setattr(Worker, "submit", watched)
    return processes


@pytest.mark.slow
def test_two_workers_give_the_local_table(evaluate, started, tmp_path, monkeypatch):
    class Colour(torch.nn.Module):  # defined here, so that no worker could import it
        def forward(self, images):
            if not torch.compiler.is_compiling():
                print("what a model prints must not be taken for an answer")
                (tmp_path / f"saw-{os.environ.get('CUDA_VISIBLE_DEVICES')}").touch()
            return images.mean(dim=(2, 3)) * 10

    amounts = []

    @contextmanager
    def progress(title, total, transient):
        amounts.append(-total)
        yield amounts.append

    suite = (tmp_path / "suite.yaml").read_text()
    attack = "attack: {names: [pgd_linf], budgets: {large: {linf: 16/255}}, steps: 3}"
    write(tmp_path / "suite.yaml", f"{suite}\n{attack}")
    preprocess = {"size": 32, "crop": 1, "interpolation": "bilinear"}
    options = {"classes": COLOURS, "preprocess": preprocess, "cache": False}
    expected = evaluate(Colour(), **options)
    monkeypatch.setattr(evaluator, "show_progress", progress)
    assert evaluate(Colour(), ["6", "7"], **options).equals(expected)
    assert sum(amounts) == 0
    assert {"saw-6", "saw-7"} <= {path.name for path in tmp_path.iterdir()}
    gc.collect()
    assert [process.is_running() for process in started] == [False, False]


def test_a_lost_worker_is_named_and_the_rest_is_kept(evaluate, started, tmp_path, monkeypatch):
    submit = Worker.submit

    class Fatal:
        def __reduce__(self):  # ends the process that reads it, with no chance to answer
            return os._exit, (9,)

    def dying(worker, shard):
        return submit(worker, shard._replace(root=Fatal()) if worker.gpu == "1" else shard)

    with (
        monkeypatch.context() as patch,
        refused("The worker for GPU 1 ended without an answer", "will resume"),
    ):
        patch.setattr(Worker, "submit", dying)
        evaluate(pool=["0", "1"])
    assert 1 <= len(list(tmp_path.glob("cache/shards/*/*"))) < 3
    assert started
    assert not any(process.is_running() for process in started)
    assert evaluate().equals(evaluate(cache=False))


def test_a_workers_error_reaches_the_user(evaluate, tmp_path):
    write_colour_onnx(tmp_path / "model.onnx", "nan")
    with refused("NaN"):
        evaluate(pool=["0"])


@pytest.mark.parametrize(
    ("named", "count", "expected"),
    [(None, 3, ["0", "1", "2"]), ("GPU-a, 5", 2, ["GPU-a", "5"]), ("2,-1,0", 1, ["2"])],
)
def test_each_visible_gpu_gets_a_worker(monkeypatch, tmp_path, named, count, expected):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    if named:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", named)
    monkeypatch.setattr(gpus, "gpu_count", lambda: count)
    assert gpus.visible_gpus() == expected
    models = {"model": Model(describe_model(), tmp_path, None)}
    on_cuda, on_cpu = (
        executors.choose_executor(models, {}, RunConfig(device=d), {}) for d in ("cuda", "cpu")
    )
    assert type(on_cuda) is (GpuExecutor, LocalExecutor)[count == 1]
    assert type(on_cpu) is LocalExecutor


@pytest.mark.gpu
@pytest.mark.skipif(gpu_count() < 2, reason="needs two CUDA GPUs")
def test_several_gpus_agree_with_the_cpu(evaluate, started):
    assert evaluate(device="cuda")["prediction"] == evaluate()["prediction"]
    assert len(started) == min(gpu_count(), 3)
