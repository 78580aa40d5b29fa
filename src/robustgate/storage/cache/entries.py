"""What is in the cache."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

KINDS = {
    "shards": "predictions",
    "onnx": "exports",
    "descriptions": "facts about models",
    "weights": "downloaded weights",
    "data": "downloaded and unpacked photos",
    "revisions": "models from git",
    "versions": "models from MLflow",
}
# A hash, perhaps after a word; or a scratch folder. Nothing else is ours to count or to remove,
# which matters where the cache has been pointed at a folder that has a data/ of its own.
_OURS = re.compile(r"([0-9a-f]{64}|\w+-[0-9a-f]{16}|[0-9a-f]{32})(\..*)?|\w{8}\.partial")


@dataclass(frozen=True)
class CacheEntry:
    """A file or a folder, which is kept or removed whole."""

    kind: str
    path: Path
    size: int
    used: int  # nanoseconds

    @property
    def unfinished(self) -> bool:
        """Being written or removed, or left by a job that was killed while it did so."""
        return self.path.suffix == ".partial"


def list_entries(home: Path) -> list[CacheEntry]:
    """Least recently used first."""
    entries = []
    for kind in KINDS:
        folders = (home / kind).glob("[0-9a-f][0-9a-f]") if kind == "shards" else [home / kind]
        for found in (found for folder in folders for found in _children(folder)):
            if _OURS.fullmatch(found.name) and not found.name.endswith(".lock"):
                with suppress(FileNotFoundError):  # another job has renamed or removed it
                    used = found.stat(follow_symlinks=False).st_mtime_ns
                    entries.append(CacheEntry(kind, Path(found.path), _size(found), used))
    return sorted(entries, key=lambda entry: entry.used)


def _size(found: os.DirEntry[str]) -> int:
    with suppress(FileNotFoundError):
        if found.is_dir(follow_symlinks=False):
            return sum(map(_size, _children(found.path)))
        return found.stat(follow_symlinks=False).st_size
    return 0


def _children(folder: Path | str) -> Iterator[os.DirEntry[str]]:
    with (
        suppress(FileNotFoundError, NotADirectoryError, PermissionError),
        os.scandir(folder) as scan,
    ):
        yield from scan
