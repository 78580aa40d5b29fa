"""Which cache entries running jobs may need, so that pruning leaves those alone.

Using an entry sets its time of modification. Each running job keeps a marker: an empty file that
dates its start, and a lock that the system drops if the job is killed. Pruning skips the entries
that were used since the oldest running job began.
"""

import atexit
import logging
import os
import shutil
import threading
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

from robustgate.storage.cache.ledger import record
from robustgate.storage.files import cache_home

logger = logging.getLogger(__name__)

_MARKERS = "leases"  # the folder, which every release that shares the cache must agree on


@dataclass
class _Marker:
    start: Path
    lock: BaseFileLock
    entries: set[Path] = field(default_factory=set)


_markers: dict[Path, _Marker] = {}
_inherited: list[_Marker] = []
_unwritable: set[Path] = set()
_jobs: list[object] = []
_threads = threading.RLock()


def cache_entry(kind: str, name: str, home: Path | None = None) -> Path:
    """Where an entry is or will be. No one prunes it until this job, or this process, ends."""
    home = (home or cache_home()).absolute()
    path = home / kind / name
    with _threads:
        marker = _marker(home)
        if marker and path not in marker.entries:
            with suppress(OSError), entries_lock(home):  # it may be another account's
                if os.path.lexists(path):
                    os.utime(path)
                else:
                    record(path, home)
            marker.entries.add(path)
    return path


@contextmanager
def cache_scratch(kind: str) -> Iterator[Path]:
    """A folder for work towards an entry whose name is not yet known. That is spared too."""
    folder = cache_entry(kind, f"{uuid.uuid4().hex}.partial")
    folder.mkdir(parents=True)
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def job() -> Iterator[None]:
    """For a process that outlives its work, such as a notebook: give up the markers afterwards."""
    with _threads:
        _jobs.append(token := object())
    try:
        yield
    finally:
        with _threads:
            _jobs.remove(token)
            if not _jobs:
                _release()


def entries_lock(home: Path) -> BaseFileLock:
    """Held for a moment to claim an entry or to remove one, so that the two never cross."""
    return FileLock(home / _MARKERS / "turn.lock")


def in_use_since(home: Path) -> int | None:
    """When the oldest running job began, in the file system's nanoseconds. Clears dead markers."""
    starts = []
    with entries_lock(home):
        for start in (home / _MARKERS).glob(f"{'[0-9a-f]' * 32}.start"):
            try:
                with FileLock(start.with_suffix(".lock"), timeout=0):
                    pass
            except (Timeout, PermissionError):
                with suppress(FileNotFoundError):  # it has just ended
                    starts.append(start.stat().st_mtime_ns)
            else:
                _remove(start)
    return min(starts, default=None)


def _marker(home: Path) -> _Marker | None:
    if home in _unwritable:
        return None
    if home not in _markers or not _markers[home].start.exists():
        start = home / _MARKERS / f"{uuid.uuid4().hex}.start"
        lock = FileLock(start.with_suffix(".lock"), thread_local=False)
        try:
            start.parent.mkdir(parents=True, exist_ok=True)
            lock.acquire()
            start.touch()
        except OSError as error:  # reading needs no marker, and a write will raise for itself
            logger.warning("The cache at %s cannot be written to (%s).", home, error.strerror)
            _unwritable.add(home)
            return None
        _markers[home] = _Marker(start, lock)
    return _markers[home]


@atexit.register
def _release() -> None:
    _unwritable.clear()
    while _markers:
        _, marker = _markers.popitem()
        marker.lock.release()
        _remove(marker.start)


def _remove(start: Path) -> None:
    for path in (start, start.with_suffix(".lock")):
        with suppress(OSError):
            path.unlink()


def _disown() -> None:
    """A forked child shares its parent's locks, and must neither release nor drop them."""
    _inherited.extend(_markers.values())
    _markers.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown)
