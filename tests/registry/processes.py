"""Real processes that race, or are killed. They are forked from one that has imported MLflow."""

import multiprocessing
import os
import re
import signal
import traceback
from contextlib import nullcontext
from importlib import import_module
from itertools import count

from mlflow import MlflowClient
from mlflow.store.artifact.http_artifact_repo import HttpArtifactRepository
from mlflow.store.artifact.local_artifact_repo import LocalArtifactRepository
from sqlalchemy import Engine, event
from sqlalchemy.orm import configure_mappers

from robustgate import RobustgateError
from robustgate.registry import champion, sqlite

# Not plain fork: the tests' own process has threads, whose locks a child would inherit.
_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["pytest", __name__, "tests.registry.support"])

# Done once, this saves each child a second.
for _module in (
    *("mlflow.onnx", "onnx", "robustgate.models.sources.onnx_files"),
    *("mlflow.store.tracking.sqlalchemy_store", "mlflow.store.model_registry.sqlalchemy_store"),
):
    import_module(_module)
configure_mappers()


def race(calls, *, locked=True):
    """Start every call at one moment. Returns the result, or our error, of each.

    Unless `locked`, they share an SQLite store as if from different machines, and all read the
    ledger before any writes to it, which is the worst order that there is.
    """
    barrier = _CONTEXT.Barrier(len(calls))
    started = [_start(_racer, call, barrier, locked) for call in calls]
    return [_finish(*each) for each in started]


def killed_before_write(number, call):
    """Whether `call` had that many writes to make. The first is number 0."""
    return _finish(*_start(_until_write, call, number)) == -signal.SIGKILL


def killed_before_statement(number, call):
    return _finish(*_start(_until_statement, call, number)) == -signal.SIGKILL


def _racer(call, barrier, locked):
    if not locked:
        make_change = champion.make_change

        def change_together(*arguments):
            barrier.wait(300)
            return make_change(*arguments)

        champion.make_change, sqlite.FileLock = change_together, lambda path: nullcontext()
    barrier.wait(300)
    return call()


def _until_write(call, number):
    fuse = _fuse(number)

    def fused(write):
        return lambda *arguments, **options: fuse() or write(*arguments, **options)

    for owner in (MlflowClient, LocalArtifactRepository, HttpArtifactRepository):
        for name in filter(re.compile("(create|delete|finalize|log|set)_").match, dir(owner)):
            setattr(owner, name, fused(getattr(owner, name)))
    call()


def _until_statement(call, number):
    event.listen(Engine, "before_cursor_execute", _fuse(number))
    call()


def _fuse(number):
    ticks = count()

    def tick(*_):
        if next(ticks) == number:
            os.kill(os.getpid(), signal.SIGKILL)

    return tick


def _start(function, *arguments):
    receiver, sender = _CONTEXT.Pipe(duplex=False)
    process = _CONTEXT.Process(target=_main, args=(sender, dict(os.environ), function, arguments))
    process.start()
    sender.close()
    return process, receiver


def _main(sender, environment, function, arguments):
    os.environ.clear()
    os.environ.update(environment)
    try:
        sender.send(function(*arguments))
    except RobustgateError as error:
        sender.send(error)
    except Exception:
        sender.send(AssertionError(traceback.format_exc()))


def _finish(process, receiver):
    """What the process sent, else its exit code."""
    try:
        result = receiver.recv()
    except EOFError:
        process.join()
        return process.exitcode
    process.join()
    if isinstance(result, AssertionError):
        raise result
    return result
