"""Exit codes, assigned here and nowhere else."""

import logging
import os
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

from robustgate.cli.startup import collect_less
from robustgate.errors import RobustgateError, gist, is_out_of_memory, what_to_install
from robustgate.safe_text import SafeStream, safe_message

if TYPE_CHECKING:
    from robustgate.gates.verdict import Verdict

COULD_NOT_JUDGE = 2
OUTCOMES = {"pass": 0, "regressed": 1, "inconclusive": 3}


class _LogFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        """`extra={"annotation": "warning"}` is the one way to write a command for GitHub."""
        annotation = getattr(record, "annotation", None)
        return (f"::{annotation}::" if annotation else "") + safe_message(super().format(record))


@contextmanager
def command() -> Iterator[None]:
    """Show the library's log, make all output safe for CI, and turn any error into exit code 2.

    Python's own code for a crash is 1, which here means that the model regressed.
    """
    collect_less()
    logger, handler = logging.getLogger("robustgate"), logging.StreamHandler()
    handler.setFormatter(_LogFormatter())
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        with redirect_stdout(SafeStream(sys.stdout)), redirect_stderr(SafeStream(sys.stderr)):
            yield
    except Exception as error:
        if os.environ.get("ROBUSTGATE_DEBUG"):
            print(safe_message(traceback.format_exc().rstrip()), file=sys.stderr)
        print(safe_message(f"Error: {_message(error)}"), file=sys.stderr)
        sys.exit(COULD_NOT_JUDGE)
    finally:
        logger.removeHandler(handler)


def conclude(verdict: "Verdict", folder: Path | None = None) -> NoReturn:
    from robustgate.reports.terminal import print_verdict

    # rich exits with 1 if the reader has gone, as under `| head`. The verdict still stands.
    with suppress(SystemExit):
        print_verdict(verdict, folder)
    sys.exit(OUTCOMES[verdict.outcome])


def _message(error: Exception) -> str:
    if isinstance(error, RobustgateError):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        where = f"{error.filename}: " if error.filename else ""
        return f"{where}{error.strerror}. Check the path, its permissions and the free space."
    if missing := what_to_install(error):
        return missing
    if is_out_of_memory(error):
        return f"Out of memory ({gist(error)}). Lower the batch_size param, or --batch-size."
    return (
        f"robustgate crashed ({type(error).__name__}: {gist(error)}). "
        "Set ROBUSTGATE_DEBUG=1 to see where."
    )
