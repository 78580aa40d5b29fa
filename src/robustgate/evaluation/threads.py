"""Preparing inputs on threads while the model runs."""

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
