"""A process that measures on one device. CUDA binds a process to its GPUs once and for all."""

import os
import pickle
import sys
import threading
import weakref
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from subprocess import PIPE, Popen

import pyarrow as pa

from robustgate.errors import RobustgateError
from robustgate.evaluation.executors.orders import Order
from robustgate.models.devices import THREADS
from robustgate.progress import Advance

_MAIN = "from robustgate.evaluation.executors.serving import serve; serve()"


class WorkerLostError(RobustgateError):
    """The process ended without an answer. The same order may succeed in another."""


class Worker:
    """It starts with its first order, keeps its models loaded, and ends with this object.

    `multiprocessing` would run the user's script again in it, or fork a process that has CUDA.
    """

    def __init__(self, gpu: str, threads: int) -> None:
        self.gpu, self.threads = gpu, threads
        self._process: Popen[bytes] | None = None
        self._busy = threading.Lock()

    def measure(self, order: Order, advance: Advance) -> Iterator[tuple[int, pa.Table]]:
        """Yield each shard's position in the order, with its rows."""
        with self._busy:
            if self._process is None or self._process.poll() is not None:
                self._process = self._start()
            process, finished = self._process, False
            try:
                for answer in self._answers(process, order):
                    if isinstance(answer, Exception):
                        raise answer
                    if isinstance(answer, tuple):
                        yield answer
                    else:
                        advance(answer)
                finished = True
            finally:
                if not finished:  # it may be half-way through an answer, or its GPU out of order
                    _end(process)

    def stop(self) -> None:
        """From any thread. An order in hand is lost, and a later one starts a new process."""
        if process := self._process:
            process.kill()
            process.wait()

    def _start(self) -> Popen[bytes]:
        own = {
            "CUDA_VISIBLE_DEVICES": self.gpu,
            "PYTHONPATH": os.pathsep.join(str(Path(place).absolute()) for place in sys.path),
            "OMP_NUM_THREADS": str(self.threads),
            THREADS: str(self.threads),
        }
        command = [sys.executable, "-P", "-c", _MAIN]
        process = Popen(command, stdin=PIPE, stdout=PIPE, env=os.environ | own)
        weakref.finalize(self, _end, process)
        return process

    def _answers(
        self, process: Popen[bytes], order: Order
    ) -> Iterator[int | tuple[int, pa.Table] | Exception]:
        assert process.stdin is not None
        assert process.stdout is not None
        try:
            process.stdin.write(pickle.dumps(order))
            process.stdin.flush()
            while (answer := pickle.load(process.stdout)) is not None:
                yield answer
        except (EOFError, OSError, pickle.UnpicklingError):
            _end(process)
            which = f"The worker for GPU {self.gpu}" if self.gpu else "A worker"
            raise WorkerLostError(
                f"{which} ended with code {process.returncode}. If memory ran out, lower the "
                "batch size. The same command will resume from what the cache holds."
            ) from None


def _end(process: Popen[bytes]) -> None:
    process.kill()
    process.wait()
    for pipe in filter(None, (process.stdin, process.stdout)):
        with suppress(OSError):
            pipe.close()
