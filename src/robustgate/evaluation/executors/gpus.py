"""One worker process for each of this machine's GPUs."""

import os
import threading
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from queue import SimpleQueue

import pyarrow as pa

from robustgate.evaluation.executors.local import LocalExecutor, Measured
from robustgate.evaluation.executors.worker import Worker
from robustgate.evaluation.shards import Shard, for_workers
from robustgate.models.devices import gpu_count, usable_cores
from robustgate.progress import Advance


def visible_gpus() -> list[str]:
    """As `CUDA_VISIBLE_DEVICES` names them. CUDA ignores all from the first name that is wrong."""
    named = os.environ.get("CUDA_VISIBLE_DEVICES")
    names = named.split(",") if named else map(str, range(gpu_count()))
    return [name.strip() for name in names][: gpu_count()]


class GpuExecutor:
    def __init__(self, local: LocalExecutor, gpus: Sequence[str]) -> None:
        threads = max(usable_cores() // len(gpus), 1)
        self._workers = [Worker(local, gpu, threads) for gpu in gpus]

    def run(self, shards: Sequence[Shard], advance: Advance) -> Measured:
        waiting = deque(for_workers(shards))
        news: SimpleQueue[int | tuple[str, pa.Table] | Exception | None] = SimpleQueue()

        def drive(worker: Worker) -> None:
            try:
                while shard := _take(waiting):
                    for rows in worker.measure(shard, news.put):
                        news.put(rows)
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
                    case (role, table):
                        yield role, table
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


def _take(waiting: deque[Shard]) -> Shard | None:
    with suppress(IndexError):
        return waiting.popleft()
    return None
