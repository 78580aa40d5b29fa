"""Inside the process of a `python:` model: build it, then answer the parent's requests."""

import gc
import os
import pickle
import signal
import socket
import sys
import traceback
from collections import OrderedDict
from collections.abc import Callable
from contextlib import ExitStack, suppress
from importlib import import_module
from typing import IO, Any

from torch import nn

from robustgate.errors import RobustgateError, gist, is_out_of_memory
from robustgate.models.classifier import wrap
from robustgate.models.isolation.file_access import FileWatcher, changed_files
from robustgate.models.isolation.imports import own_modules, project_imports
from robustgate.models.isolation.process import Build
from robustgate.models.isolation.relocation import UnprovenError
from robustgate.models.network import behaviour_hash, build_body, full_precision
from robustgate.models.torch_model import TorchModel
from robustgate.models.weights import state_hash

# What an export would import, in each process anew. Their names may change with a release.
_EXPORTER = (
    *("robustgate.models.export", "torch._dynamo"),
    *("torch.export._trace", "onnxscript.function_libs.torch_lib.ops"),
)


def fork_on_request() -> None:
    """The server. It runs none of the user's code and computes nothing, so it can be forked."""
    parent = socket.socket(fileno=os.dup(0))
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    gc.disable()
    for name in _EXPORTER:
        with suppress(ImportError):
            import_module(name)
    gc.freeze()
    gc.enable()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # the system then reaps the children
    while streams := socket.recv_fds(parent, 1, 3)[1]:
        is_child = os.fork() == 0
        for number, stream in enumerate(streams):
            if is_child:
                os.dup2(stream, number)
            os.close(stream)
        if is_child:
            parent.close()
            signal.signal(signal.SIGINT, signal.SIG_DFL)
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            serve()
    os._exit(0)


def serve() -> None:
    """Requests come on standard input and answers go to standard output, until the first closes."""
    requests, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    try:
        with suppress(EOFError, BrokenPipeError), ExitStack() as stack:
            model, environment, sys.path[:] = pickle.load(requests)
            os.environ.clear()
            os.environ.update(environment)
            watcher = FileWatcher(model.checkpoint, model.home, model.weights, model.relocate)
            _answer(answers, watcher, _build, model, watcher, stack)
            while True:
                function, arguments = pickle.load(requests)
                with full_precision():
                    _answer(answers, watcher, function, model, *arguments)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(0)  # without waiting for the model's threads


def _build(model: TorchModel, watcher: FileWatcher, stack: ExitStack) -> Build:
    checkpoint = model.checkpoint
    changed = changed_files(checkpoint, model.home)
    if changed:
        raise RobustgateError(
            f"{changed[0]} has changed since {checkpoint.source} was pulled. Run again."
        )
    os.chdir(model.home)  # a forked process cannot be started in a folder
    if model.relocate:
        for path in own_modules().values():  # such as a sitecustomize
            model.relocate.require_own(path, contents=path.is_file())
        model.relocate.enter()
    stack.enter_context(project_imports(checkpoint, model.root))
    stack.enter_context(watcher.watching())
    body = build_body(model)
    state_sha256 = None if model.weights else state_hash(body)
    if checkpoint.weights_sha256 and state_sha256 not in (None, checkpoint.weights_sha256):
        raise RobustgateError(
            f"{checkpoint.source} gives other weights than when it was pulled. "
            "Name the weights file in the card, so that a change to it is seen."
        )
    # The ONNX file's tensors are named after this path, so registered fingerprints depend on it.
    named = nn.Sequential(OrderedDict(module=body))
    vars(model)["classifier"] = wrap(named, checkpoint.preprocess, checkpoint.title)
    behaviour = behaviour_hash(model.classifier, checkpoint)  # a pass may import and read too
    return Build(*watcher.finish(), state_sha256, behaviour, watcher.downloads.unfixed)


def _answer(
    answers: IO[bytes],
    watcher: FileWatcher,
    function: Callable[..., object],
    model: TorchModel,
    *arguments: Any,
) -> None:
    try:
        answer = function(model, *arguments)
    except (Exception, SystemExit) as error:  # the user's code, which may raise anything
        answer = _plain(error, model.checkpoint.source)
        answer.add_note(traceback.format_exc())
    sys.stdout.flush()
    sys.stderr.flush()
    pickle.dump(watcher.refusal or answer, answers, pickle.HIGHEST_PROTOCOL)
    answers.flush()


def _plain(error: BaseException, source: str) -> Exception:
    """An error that the parent can unpickle without the user's modules."""
    if isinstance(error, RobustgateError):
        return (UnprovenError if isinstance(error, UnprovenError) else RobustgateError)(str(error))
    if is_out_of_memory(error):
        return MemoryError(gist(error))
    if isinstance(error, OSError) and error.errno:
        return OSError(error.errno, error.strerror, error.filename and str(error.filename))
    return RobustgateError(
        f"{source} failed ({type(error).__name__}: {gist(error)}). "
        "Set ROBUSTGATE_DEBUG=1 to see where."
    )
