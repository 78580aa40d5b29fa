"""Savings that change the whole process, and so are for a command to make, not the library."""

import atexit
import gc
import sys
from functools import cache


@cache
def collect_less() -> None:
    """Imports make a million objects that never die, which the collector would keep walking."""
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)


def put_off_pandas() -> None:
    """pyarrow imports it to ask whether its first array is a Series: a third of a cached run.

    If that import fails, pyarrow tries again only once it is asked for a DataFrame.
    """
    if "pandas" in sys.modules:
        return
    import pyarrow

    sys.meta_path.insert(0, finder := _NoPandas())
    try:
        pyarrow.array([0])
    finally:
        sys.meta_path.remove(finder)


class _NoPandas:
    def find_spec(self, name: str, path: object, target: object = None, /) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name)
