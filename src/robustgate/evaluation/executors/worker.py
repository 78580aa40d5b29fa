"""A process that measures on one device. CUDA binds a process to its GPUs once and for all.

It reads an executor and then shards from its standard input. It answers each shard on its standard
output with costs and rows, and then None or an error.
"""

import os
import pickle
import signal
import sys
import traceback
import weakref
from contextlib import suppress
from pathlib import Path
from subprocess import PIPE, Popen

from robustgate.errors import RobustgateError
from robustgate.evaluation.executors.local import LocalExecutor, Measured
from robustgate.evaluation.shards import Shard
from robustgate.models.devices import THREADS
from robustgate.progress import Advance


class WorkerLostError(RobustgateError):
    """The process ended without an answer. The same shard may succeed in another."""


class Worker:
    """It starts with its first shard, keeps its models loaded, and ends with this object.

    `multiprocessing` would run the user's script again in it, or fork a process that has CUDA.
    """

    def __init__(self, executor: LocalExecutor, gpu: str, threads: int) -> None:
        self._executor, self.gpu, self._threads = executor, gpu, threads
        self._process: Popen[bytes] | None = None

    def measure(self, shard: Shard, advance: Advance) -> Measured:
        message = pickle.dumps(shard)
        if self._process is None or self._process.poll() is not None:
            message = pickle.dumps(pickle.dumps(self._executor)) + message
            self._process = self._start()
        process, finished = self._process, False
        assert process.stdin is not None
        assert process.stdout is not None
        try:
            process.stdin.write(message)
            process.stdin.flush()
            while isinstance(answer := pickle.load(process.stdout), int | tuple):
                if isinstance(answer, int):
                    advance(answer)
                else:
                    yield answer
            finished = answer is None
        except (EOFError, OSError, pickle.UnpicklingError):
            _end(process)
            which = f"The worker for GPU {self.gpu}" if self.gpu else "A worker"
            raise WorkerLostError(
                f"{which} ended with code {process.returncode}. If memory ran out, lower the "
                "batch size. The same command will resume from what the cache holds."
            ) from None
        finally:
            if not finished:  # it may be half-way through an answer, or its GPU out of order
                _end(process)
        if not finished:
            raise answer

    def stop(self) -> None:
        """From any thread. A shard in hand is lost, and a later one starts a new process."""
        if process := self._process:
            process.kill()
            process.wait()

    def _start(self) -> Popen[bytes]:
        own = {
            "CUDA_VISIBLE_DEVICES": self.gpu,
            "PYTHONPATH": os.pathsep.join(str(Path(place).absolute()) for place in sys.path),
            "OMP_NUM_THREADS": str(self._threads),
            THREADS: str(self._threads),
        }
        command = [sys.executable, "-P", "-c", f"from {__name__} import serve; serve()"]
        process = Popen(command, stdin=PIPE, stdout=PIPE, env=os.environ | own)
        weakref.finalize(self, _end, process)
        return process


def serve() -> None:
    """What runs inside the process."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent to act on
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever a model prints must stay out of the answers

    def send(answer: object) -> None:
        try:
            answers.write(pickle.dumps(answer))
            answers.flush()
        except BrokenPipeError:  # the parent was killed
            os._exit(1)

    with suppress(EOFError):
        pickled, executor = pickle.load(sys.stdin.buffer), None
        while True:
            shard: Shard = pickle.load(sys.stdin.buffer)
            try:
                executor = executor or pickle.loads(pickled)  # here, so that its error is sent too
                for rows in executor.run([shard], send):
                    send(rows)
            except Exception as error:
                send(_portable(error))
            else:
                send(None)


def _portable(error: Exception) -> Exception:
    """Another library's error may not survive pickling."""
    if isinstance(error, RobustgateError):
        return RobustgateError(str(error))
    is_plain = type(error).__module__ == "builtins"
    plain = error if is_plain else RuntimeError(f"{type(error).__name__}: {error}")
    plain.add_note("In the worker:\n" + "".join(traceback.format_exception(error)))
    return plain


def _end(process: Popen[bytes]) -> None:
    process.kill()
    process.wait()
    for pipe in filter(None, (process.stdin, process.stdout)):
        with suppress(OSError):
            pipe.close()
