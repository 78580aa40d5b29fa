"""Preparing inputs on threads, either while the model runs or between its batches."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

import cv2
from threadpoolctl import threadpool_limits

T = TypeVar("T")
U = TypeVar("U")

MOST_BYTES = 900 * 2**20  # for all the jobs that are running or waiting to be used


def prefetch(
    make: Callable[[T], U], jobs: Iterable[T], workers: int, size: Callable[[T], int] = lambda _: 0
) -> Generator[U, None, None]:
    """`map`, in order, run only a little ahead of its consumer so that memory stays flat.

    `size` is the bytes that a job may need. One that is over the limit by itself runs alone.
    """
    pending: deque[tuple[Future[U], int]] = deque()
    pool = ThreadPoolExecutor(workers, thread_name_prefix="robustgate")
    try:
        for job in jobs:
            needed = size(job)
            while pending and needed + sum(held for _, held in pending) > MOST_BYTES:
                yield pending.popleft()[0].result()
            pending.append((pool.submit(make, job), needed))
            if len(pending) > 2 * workers:
                yield pending.popleft()[0].result()
        while pending:
            yield pending.popleft()[0].result()
    finally:
        pool.shutdown(cancel_futures=True)


def in_turns(
    make: Callable[[T], U], jobs: Iterable[T], workers: int, size: Callable[[T], int] = lambda _: 0
) -> Generator[U, None, None]:
    """As `prefetch`, but the workers and the consumer never run at the same time.

    A model on the CPU divides each layer among all the cores. A worker that takes one of them
    makes the model's other threads wait too.
    """
    with ThreadPoolExecutor(workers, thread_name_prefix="robustgate") as pool:
        for turn in _turns(jobs, 4 * workers, size):
            yield from list(pool.map(make, turn))


def _turns(jobs: Iterable[T], most: int, size: Callable[[T], int]) -> Iterator[list[T]]:
    turn, held = list[T](), 0
    for job in jobs:
        needed = size(job)
        if turn and (len(turn) == most or held + needed > MOST_BYTES):
            yield turn
            turn, held = [], 0
        turn.append(job)
        held += needed
    yield turn


@contextmanager
def single_threaded_libraries() -> Iterator[None]:
    """Our workers are the parallelism. OpenCV's and NumPy's own pools would fight the model's."""
    before = cv2.getNumThreads()
    cv2.setNumThreads(1)
    try:
        with threadpool_limits({"libscipy_openblas": 1, "libopenblas": 1}):
            yield
    finally:
        cv2.setNumThreads(before)
