"""Keeping the cache within its limit. The least recently used entries go first."""

import logging
import shutil
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from robustgate.storage.cache import ledger
from robustgate.storage.cache.entries import CacheEntry, list_entries
from robustgate.storage.cache.in_use import entries_lock, in_use_since, job
from robustgate.storage.cache.sizes import LIMIT, cache_limit, show_size
from robustgate.storage.files import cache_home

logger = logging.getLogger(__name__)


class Pruned(NamedTuple):
    entries: int
    freed: int
    left: int  # over the limit only if running jobs need that much


def prune(home: Path, limit: int | None) -> Pruned:
    """What has been used since the oldest running job began is spared."""
    recorded, entries = ledger.records(home), list_entries(home)
    if not (entries or recorded):
        return Pruned(0, 0, 0)
    for entry in entries:  # what shows that one is ours, such as its receipt, may go before it
        if (name := ledger.record_name(entry.path, home)) not in recorded:
            ledger.record(entry.path, home)
            recorded.add(name)
    now = time.time_ns()
    since = in_use_since(home)  # after the listing: a later job's claim shows as a change of time
    left = total = sum(entry.size for entry in entries)
    removed, kept = 0, set()
    for entry in sorted(entries, key=lambda entry: not entry.unfinished):
        wanted = entry.unfinished or (limit is not None and left > limit)
        spared = since is not None and entry.used >= since
        if wanted and not spared and _remove(entry, home):
            removed, left = removed + 1, left - entry.size
        else:
            kept.add(ledger.record_name(entry.path, home))
    with entries_lock(home):
        ledger.forget(recorded - kept, home, before=min(now, since or now))
    return Pruned(removed, total - left, left)


@contextmanager
def within_limit() -> Iterator[None]:
    """Run a job that fills the cache, then prune what neither it nor any other is using."""
    home, limit = cache_home().absolute(), cache_limit()
    with job():
        yield
        try:
            pruned = prune(home, limit)
        except OSError as error:  # the job's results are sound all the same
            logger.warning("The cache at %s could not be pruned (%s).", home, error.strerror)
            return
    if pruned.freed:
        logger.info("Pruned %s from the cache", show_size(pruned.freed))
    if limit is not None and pruned.left > limit:
        logger.warning(
            "Running jobs need %s of cache, and its limit is %s. Raise %s, or the next job will "
            "remove their work.",
            *(show_size(pruned.left), show_size(limit), LIMIT),
        )


def _remove(entry: CacheEntry, home: Path) -> bool:
    """A folder is moved aside first, so that half of one is never taken for an entry."""
    aside = entry.path.with_name(f"{entry.path.name}.{uuid.uuid4().hex}.partial")
    with entries_lock(home):
        try:
            if entry.path.lstat().st_mtime_ns != entry.used:
                return False
        except FileNotFoundError:  # another prune was quicker
            return True
        if not entry.path.is_dir():
            entry.path.unlink(missing_ok=True)
            return True
        entry.path.rename(aside)
    shutil.rmtree(aside, ignore_errors=True)  # what is left is unfinished, and goes next time
    return True
