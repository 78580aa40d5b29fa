"""Which entries robustgate made. The cache may share its folder with the user's files.

A path is recorded before anything is written there, and only if nothing is there yet. A record is
an empty file that is named after the path, so that jobs need not take turns to write one.
"""

import os
import re
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote, unquote

_FOLDER, _SUFFIX = "robustgate-ledger", ".entry"
_BEING_WRITTEN = re.compile(r"(\.([0-9a-f]{32}|\w{8})\.partial)+$")  # ours, or tempfile's


def record_name(path: Path, home: Path) -> str:
    """An entry shares its record with the partial files that are written in its place."""
    return quote(_BEING_WRITTEN.sub("", path.relative_to(home).as_posix()), safe="") + _SUFFIX


def record(path: Path, home: Path) -> None:
    with suppress(OSError):  # on a disk that is full, what follows will raise for itself
        (home / _FOLDER).mkdir(exist_ok=True)
        (home / _FOLDER / record_name(path, home)).touch()


def records(home: Path) -> set[str]:
    return {path.name for path in (home / _FOLDER).glob(f"*{_SUFFIX}")}


def forget(names: Collection[str], home: Path, before: int) -> None:
    """Those made before that time whose entries are gone, since the user may yet use the paths."""
    for name in names:
        path, entry = home / _FOLDER / name, home / unquote(name.removesuffix(_SUFFIX))
        with suppress(OSError):
            if path.stat().st_mtime_ns < before and not os.path.lexists(entry):
                path.unlink()
