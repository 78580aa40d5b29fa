"""What every caller of MLflow has to handle: paging, expected errors, and writes that collide."""

import random
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any, ParamSpec, TypeVar

from mlflow.exceptions import MlflowException
from mlflow.store.entities import PagedList

T = TypeVar("T")
P = ParamSpec("P")

DENIED = "PERMISSION_DENIED"
MISSING = "RESOURCE_DOES_NOT_EXIST"
TAKEN = "RESOURCE_ALREADY_EXISTS"

_ATTEMPTS = 8
# MLflow has no error code for a collision; it passes on the database's words.
_COLLISION = re.compile(
    "unique constraint|duplicate (key|entry)|deadlock|were matched|Giving up after", re.IGNORECASE
)


@contextmanager
def ignoring(*codes: str) -> Iterator[None]:
    try:
        yield
    except MlflowException as error:
        if error.error_code not in codes:
            raise


def all_pages(search: Callable[..., PagedList[T]], *arguments: Any, **options: Any) -> Iterator[T]:
    """What a search finds, on all its pages."""
    page = search(*arguments, **options)
    yield from page
    while page.token:
        page = search(*arguments, **options, page_token=page.token)
        yield from page


def repeated_on_collision(step: Callable[P, T]) -> Callable[P, T]:
    """For a step that is safe to repeat.

    MLflow reads a row and then inserts it, so of two machines that set one new tag at the same
    moment, one gets the database's error.
    """

    @wraps(step)
    def repeating(*arguments: P.args, **options: P.kwargs) -> T:
        for attempt in range(1, _ATTEMPTS):
            try:
                return step(*arguments, **options)
            except MlflowException as error:
                if not _COLLISION.search(str(error)):
                    raise
            time.sleep(random.SystemRandom().uniform(0, 0.1 * attempt))
        return step(*arguments, **options)

    return repeating
