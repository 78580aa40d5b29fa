"""The process that one `python:` model lives in, as its parent sees it."""

import logging
import os
import pickle
import socket
import sys
import threading
import weakref
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from subprocess import DEVNULL, Popen
from tempfile import TemporaryFile
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from robustgate.errors import RobustgateError
from robustgate.models.devices import gpu_count
from robustgate.spec.models import Code

if TYPE_CHECKING:
    from robustgate.models.torch_model import TorchModel

logger = logging.getLogger(__name__)

T = TypeVar("T")


class Build(NamedTuple):
    """What running a factory showed."""

    code: Code  # with the files that it read
    sources: dict[str, bytes]  # the user's modules that it loaded, by their import paths
    state_sha256: str | None  # of the weights, if the factory makes them
    behaviour: str  # a hash of one output and its gradient
    download: str | None  # for another revision's model: one that it made and nothing fixes


class FactoryProcess:
    """It starts when it is first needed, and ends with this object."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._build: Build | None = None

    def build(self, model: "TorchModel") -> Build:
        with self._lock:
            if self._build is None:
                self._start(model.checkpoint.source)
                try:
                    self._build = self._ask((model, dict(os.environ), _import_path()))
                except Exception:
                    self._stop()
                    raise
            return self._build

    def call(self, model: "TorchModel", function: Callable[..., T], *arguments: object) -> T:
        """`function(model, *arguments)`, in the process."""
        with self._lock:
            self.build(model)
            result: T = self._ask((function, arguments))
            return result

    def _start(self, source: str) -> None:
        (their_input, requests), (answers, their_output) = os.pipe(), os.pipe()
        with ExitStack() as stack:
            self._requests = stack.enter_context(os.fdopen(requests, "wb"))
            self._answers = stack.enter_context(os.fdopen(answers, "rb"))
            self._printed = stack.enter_context(TemporaryFile())
            try:
                _launch(their_input, their_output, self._printed.fileno())
            finally:
                os.close(their_input)
                os.close(their_output)
            self._source, self._stop = source, weakref.finalize(self, _close, stack.pop_all())

    def _ask(self, request: object) -> Any:
        content, answered = pickle.dumps(request, pickle.HIGHEST_PROTOCOL), False
        try:
            self._requests.write(content)
            self._requests.flush()
            answer, answered = pickle.load(self._answers), True
        except (EOFError, OSError, pickle.UnpicklingError):
            raise RobustgateError(
                f"The process of {self._source} ended without an answer. Look for a crash in its "
                "code. If memory ran out, lower the batch size."
            ) from None
        finally:
            self._log_output()
            if not answered:  # after an interrupt too, or the next request would get this answer
                self._build = None
                self._stop()
        if isinstance(answer, Exception):
            raise answer
        return answer

    def _log_output(self) -> None:
        """With a prefix, since a CI runner obeys lines that start in a certain way."""
        self._printed.seek(0)
        for line in self._printed.read().decode(errors="replace").splitlines():
            logger.info("%s printed: %s", self._source, line)
        self._printed.seek(0)
        self._printed.truncate()


def _import_path() -> list[str]:
    return [str(Path(place).absolute()) for place in sys.path]


def _close(files: ExitStack) -> None:
    with suppress(OSError):  # it has gone already
        files.close()


_servers: dict[int, tuple[Popen[bytes], socket.socket]] = {}  # by the process that started it


def _launch(stdin: int, stdout: int, stderr: int) -> None:
    """Importing torch and its exporter takes seconds, so one server does, and forks for each model.

    This process cannot be forked once it has used OpenMP or CUDA, and `multiprocessing` would run
    the user's script again.
    """
    if sys.platform != "linux" or gpu_count():  # a mere import may start CUDA, or macOS's threads
        _python("serve", stdin=stdin, stdout=stdout, stderr=stderr)
        return
    if os.getpid() not in _servers or _servers[os.getpid()][0].poll() is not None:
        ours, theirs = socket.socketpair()
        with theirs:  # it outlives the current folder, which may be deleted
            server = _python("fork_on_request", stdin=theirs, stdout=DEVNULL, cwd="/")
        _servers[os.getpid()] = server, ours
    socket.send_fds(_servers[os.getpid()][1], [b"."], [stdin, stdout, stderr])


def _python(function: str, **streams: Any) -> Popen[bytes]:
    code = f"from robustgate.models.isolation import child; child.{function}()"
    paths = os.pathsep.join(_import_path())
    return Popen(
        [sys.executable, "-P", "-c", code], env=os.environ | {"PYTHONPATH": paths}, **streams
    )
