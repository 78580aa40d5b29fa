"""A process that measures on one device. CUDA binds a process to its GPUs once and for all."""

import pickle
import signal
import weakref
from collections.abc import Callable
from concurrent.futures import Future
from functools import cache

import cloudpickle
import loky
import pyarrow as pa

from robustgate.errors import RobustgateError
from robustgate.evaluation.executors.local import LocalExecutor
from robustgate.evaluation.shards import Shard
from robustgate.models.devices import THREADS

Rows = list[tuple[str, pa.Table]]

_IDLE_SECONDS = 120  # it then ends, and gives the GPU's memory back


class WorkerLostError(RobustgateError):
    """The process ended without an answer. The same shard may succeed in another."""


class Worker:
    """It starts with its first shard, keeps its models loaded, and ends with this object.

    Unlike `multiprocessing`, loky neither runs the user's script again nor forks a process that
    has CUDA.
    """

    def __init__(self, make_executor: Callable[[], LocalExecutor], gpu: str, threads: int) -> None:
        self.gpu = gpu
        self._pool = loky.ProcessPoolExecutor(
            max_workers=1,
            timeout=_IDLE_SECONDS,
            env={
                "CUDA_VISIBLE_DEVICES": gpu,
                "OMP_NUM_THREADS": str(threads),
                THREADS: str(threads),
            },
            initializer=_begin,
            initargs=(cloudpickle.dumps(make_executor),),
        )
        self.stop = weakref.finalize(self, self._pool.shutdown, kill_workers=True)

    def submit(self, shard: Shard) -> Future[Rows]:
        future: Future[Rows] = self._pool.submit(_measure, shard)
        return future

    def rows(self, future: Future[Rows]) -> Rows:
        try:
            return future.result()
        except loky.BrokenProcessPool as error:
            which = f"The worker for GPU {self.gpu}" if self.gpu else "A worker"
            raise WorkerLostError(
                f"{which} ended without an answer. If memory ran out, lower the batch size. "
                "The same command will resume from what the cache holds."
            ) from error


_pickled: list[bytes] = []  # in the worker's process: what makes its executor


def _begin(make_executor: bytes) -> None:
    """The models are loaded with the first shard, so that an error in that reaches the user."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent to act on
    _pickled.append(make_executor)


@cache
def _executor() -> LocalExecutor:
    executor: LocalExecutor = pickle.loads(_pickled[0])()
    return executor


def _measure(shard: Shard) -> Rows:
    return list(_executor().run([shard], lambda cost: None))
