"""The inside of a worker process: orders on standard input, and answers on standard output."""

import os
import pickle
import signal
import sys
import threading
import traceback
from contextlib import chdir, suppress
from functools import lru_cache

from robustgate.errors import RobustgateError
from robustgate.evaluation.executors.local import LocalExecutor
from robustgate.evaluation.executors.orders import Order, Recipe
from robustgate.evaluation.settings import Settings


def serve() -> None:
    """Each order is answered with costs, (position, rows) pairs, and then None or an error."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent to act on
    answers, lock = os.fdopen(os.dup(1), "wb"), threading.Lock()
    os.dup2(2, 1)  # whatever a model prints must stay out of the answers

    def send(answer: object) -> None:
        try:
            with lock:
                answers.write(pickle.dumps(answer))
                answers.flush()
        except BrokenPipeError:  # the parent was killed
            os._exit(1)

    with suppress(EOFError):
        while True:
            order: Order = pickle.load(sys.stdin.buffer)
            positions = {id(shard): position for position, shard in enumerate(order.shards)}
            try:
                with chdir(order.folder):
                    executor = _executor(order.recipe, order.settings)
                    for shard, table in executor.run(order.shards, order.roots, send):
                        send((positions[id(shard)], table))
            except Exception as error:
                send(_portable(error))
            else:
                send(None)


@lru_cache(maxsize=3)  # a candidate, its baseline and its anchor take turns
def _executor(recipe: Recipe, settings: Settings) -> LocalExecutor:
    return LocalExecutor(recipe.files(), settings)


def _portable(error: Exception) -> Exception:
    """Another library's error may not survive pickling."""
    if isinstance(error, RobustgateError):
        return RobustgateError(str(error))
    is_plain = type(error).__module__ == "builtins"
    plain = error if is_plain else RuntimeError(f"{type(error).__name__}: {error}")
    plain.add_note("In the worker:\n" + "".join(traceback.format_exception(error)))
    return plain
