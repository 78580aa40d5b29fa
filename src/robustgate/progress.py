"""Progress and time left, on standard error: a bar at a terminal, plain lines in a CI log."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

from robustgate.safe_text import printable

Advance = Callable[[int], None]

_SECONDS_BETWEEN_LINES = 15


@contextmanager
def show_progress(title: str, total: int, *, transient: bool = False) -> Iterator[Advance]:
    title = printable(title)
    if not sys.stderr.isatty():
        yield progress_lines(title, total)
        return
    with Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TimeRemainingColumn(elapsed_when_finished=True),
        console=Console(stderr=True),
        transient=transient,
        speed_estimate_period=600,  # attacks settle their photos in bursts
    ) as bar:
        task = bar.add_task(title, total=total)
        yield lambda amount: bar.advance(task, amount)


def progress_lines(title: str, total: int, clock: Callable[[], float] = time.monotonic) -> Advance:
    started = last_line = clock()
    done = 0

    def advance(amount: int) -> None:
        nonlocal done, last_line
        done += amount
        now = clock()
        if 0 < done < total and now - last_line >= _SECONDS_BETWEEN_LINES:
            last_line = now
            left = duration((now - started) * (total - done) / done)
            print(f"{title}: {done / total:.0%}, about {left} left", file=sys.stderr, flush=True)

    return advance


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"
