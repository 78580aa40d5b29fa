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


def prefetch(make: Callable[[T], U], jobs: Iterable[T], workers: int) -> Generator[U, None, None]:
    """`map`, in order, run only a little ahead of its consumer so that memory stays flat."""
    pending: deque[Future[U]] = deque()
    pool = ThreadPoolExecutor(workers, thread_name_prefix="robustgate")
    try:
        for job in jobs:
            pending.append(pool.submit(make, job))
            if len(pending) > 2 * workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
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
