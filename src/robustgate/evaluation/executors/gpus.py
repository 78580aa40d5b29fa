"""One worker process for each of this machine's GPUs."""

import os
import threading
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from queue import SimpleQueue
from tempfile import TemporaryDirectory
from weakref import WeakValueDictionary

import pyarrow as pa

from robustgate.evaluation.executors import Measured
from robustgate.evaluation.executors.orders import Order, Recipe, dump_module
from robustgate.evaluation.executors.portions import Portion, portions
from robustgate.evaluation.executors.worker import Worker
from robustgate.evaluation.measure import cost
from robustgate.evaluation.settings import Settings
from robustgate.evaluation.shards import Shard
from robustgate.models.devices import gpu_count, usable_cores
from robustgate.models.model import Model
from robustgate.progress import Advance

# A candidate and its baseline share them, and they end with the last executor.
_workers: WeakValueDictionary[str, Worker] = WeakValueDictionary()


def visible_gpus() -> list[str]:
    """As `CUDA_VISIBLE_DEVICES` names them. CUDA ignores all from the first name that is wrong."""
    named = os.environ.get("CUDA_VISIBLE_DEVICES")
    names = named.split(",") if named else map(str, range(gpu_count()))
    return [name.strip() for name in names][: gpu_count()]


class GpuExecutor:
    def __init__(self, files: Model, settings: Settings, gpus: Sequence[str]) -> None:
        self._files, self._settings = files, settings
        threads = max(usable_cores() // len(gpus), 1)
        self._workers = [_workers.setdefault(gpu, Worker(gpu, threads)) for gpu in gpus]

    def run(self, shards: Sequence[Shard], roots: Mapping[str, Path], advance: Advance) -> Measured:
        waiting, recipe, folder = deque(portions(shards)), self._recipe, Path.cwd()
        news: SimpleQueue[int | tuple[Shard, pa.Table] | Exception | None] = SimpleQueue()

        def measure(worker: Worker, portion: Portion) -> None:
            order = Order(recipe, self._settings, portion.shards, roots, folder)
            repeated = cost(portion.shards) - portion.cost  # an attack's own clean passes

            def counted(amount: int) -> None:
                nonlocal repeated
                news.put(max(amount - repeated, 0))
                repeated = max(repeated - amount, 0)

            for position, table in worker.measure(order, counted):
                news.put((portion.shards[position], table))

        def drive(worker: Worker) -> None:
            try:
                while portion := _take(waiting):
                    measure(worker, portion)
            except Exception as error:
                waiting.clear()
                news.put(error)
            news.put(None)

        workers = self._workers[: len(waiting)]
        threads = [threading.Thread(target=drive, args=[w], daemon=True) for w in workers]
        for thread in threads:
            thread.start()
        running, errors = len(threads), []
        try:
            while running:  # after an error too, since the other workers' shards are worth keeping
                match news.get():
                    case None:
                        running -= 1
                    case int(amount):
                        advance(amount)
                    case Exception() as error:
                        errors.append(error)
                    case (shard, table):
                        yield shard, table
        finally:
            waiting.clear()
            for worker, thread in zip(workers, threads, strict=True):
                while (running or errors) and thread.is_alive():
                    worker.stop()
                    thread.join(0.1)
                if running or errors:
                    worker.stop()
        if errors:
            raise errors[0]

    @cached_property
    def _recipe(self) -> Recipe:
        model, onnx, weights = (
            self._files.info,
            self._files.onnx,
            self._files.torch.weights if self._files.torch else None,
        )
        if weights is None or isinstance(weights, Path):
            return Recipe(model.model_dump_json(), onnx, weights)
        self._scratch = TemporaryDirectory()
        dump_module(weights, module := Path(self._scratch.name, "module.pickle"), model.title)
        return Recipe(model.model_dump_json(), onnx, module=module)


def _take(waiting: deque[Portion]) -> Portion | None:
    with suppress(IndexError):
        return waiting.popleft()
    return None
