"""One worker process for each of this machine's GPUs."""

import os
from collections import deque
from collections.abc import Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait

from robustgate.evaluation.executors.local import LocalExecutor, Measured
from robustgate.evaluation.executors.worker import Rows, Worker
from robustgate.evaluation.shards import Shard, for_workers, shard_cost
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
        self._workers = [Worker(lambda: local, gpu, threads) for gpu in gpus]

    def run(self, shards: Sequence[Shard], advance: Advance) -> Measured:
        waiting, idle = deque(for_workers(shards)), deque(self._workers)
        running: dict[Future[Rows], tuple[Worker, Shard]] = {}
        errors = []
        try:
            while waiting or running:
                while waiting and idle:
                    worker, shard = idle.popleft(), waiting.popleft()
                    running[worker.submit(shard)] = worker, shard
                for done in wait(running, return_when=FIRST_COMPLETED).done:
                    worker, shard = running.pop(done)
                    idle.append(worker)
                    try:
                        rows = worker.rows(done)
                    except Exception as error:  # the other workers' shards are worth keeping
                        errors.append(error)
                        waiting.clear()
                    else:
                        yield from rows
                        advance(shard_cost(shard))
        finally:
            for worker in self._workers if running or errors else ():
                worker.stop()
        if errors:
            raise errors[0]
