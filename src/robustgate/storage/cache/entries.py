"""What is in the cache."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from robustgate.storage.cache.ledger import record_name, records
from robustgate.storage.files import default_cache_home
from robustgate.storage.ownership import is_signed, starts_with

KINDS = {
    "shards": "predictions",
    "onnx": "exports",
    "descriptions": "facts about models",
    "weights": "downloaded weights",
    "data": "downloaded and unpacked photos",
    "revisions": "models from git",
    "versions": "models from MLflow",
}
_HASH = r"[0-9a-f]{64}"
_SOURCE = r"(archive|remote|imagenet\w+)-[0-9a-f]{16}"
_SOURCE_FILES = ("*.json.sha256", "*.stamps.json", "answer-*.json", "*.t*.lock")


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
    """Least recently used first. Only what robustgate is known to have made is an entry."""
    entries, recorded = [], records(home)
    for kind in KINDS:
        folders = (home / kind).glob("[0-9a-f][0-9a-f]") if kind == "shards" else [home / kind]
        children = [found for folder in folders for found in _children(folder)]
        exports = _exports(children) if kind == "onnx" else set()
        for found in (found for found in children if not found.is_symlink()):
            path = Path(found.path)
            if record_name(path, home) in recorded or path.name in exports or _is_own(kind, path):
                with suppress(FileNotFoundError):  # another job has renamed or removed it
                    used = found.stat(follow_symlinks=False).st_mtime_ns
                    entries.append(CacheEntry(kind, path, _size(found), used))
    return sorted(entries, key=lambda entry: entry.used)


def _is_own(kind: str, path: Path) -> bool:
    """By its content, for an entry that came without the ledger, as shards do in CI."""
    if kind == "data":
        named = re.fullmatch(_SOURCE, path.name)
        return bool(named) and any(any(path.glob(pattern)) for pattern in _SOURCE_FILES)
    if not re.match(_HASH, path.name):
        return False
    if kind == "weights":  # a download has no signature, but this folder is robustgate's alone
        return path.is_file() and path.resolve().parents[1] == _default_home()
    if kind in ("revisions", "versions"):
        return (path / "card.yaml").is_file() and (path / "model.onnx").is_file()
    if kind == "descriptions":
        return starts_with(path, rb'\{\s*"fields": \{.*"seal": "[0-9a-f]{64}"')
    return kind == "shards" and is_signed(path)


def _default_home() -> Path:
    """Without following a link from there, which could lead among the user's files."""
    return default_cache_home().parent.resolve() / default_cache_home().name


def _exports(children: list[os.DirEntry[str]]) -> set[str]:
    """The exports and the receipts that name them. A receipt's own name is another hash."""
    names, paired = {found.name for found in children}, set()
    for receipt in map(Path, children):
        if re.fullmatch(rf"{_HASH}\.sha256", receipt.name):
            with suppress(OSError):
                export = receipt.read_bytes().decode(errors="replace")
                if export != receipt.stem and f"{export}.onnx" in names:
                    paired |= {receipt.name, f"{export}.onnx"}
    return paired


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
