"""Sending a folder to a Ray node, which shares no disk with this machine, and keeping it there."""

import hashlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from robustgate.storage.cache.in_use import cache_entry
from robustgate.storage.cache.writing import writing_to
from robustgate.storage.files import cache_home, digest, replacing, sha256_of

Contents = Mapping[str, bytes]  # by path within the folder

_verified: set[Path] = set()


@dataclass(frozen=True)
class SentFolder:
    title: str
    hashes: Mapping[str, str]

    @property
    def name(self) -> str:
        return digest(self.hashes)

    def receive(self, fetch: Callable[[], Contents]) -> Path:
        """Its folder in this machine's cache. `fetch` is called only if it is not there, whole."""
        folder = cache_entry("parcels", self.name)
        if folder in _verified and all((folder / path).is_file() for path in self.hashes):
            return folder
        with writing_to(cache_home()):
            folder.mkdir(parents=True, exist_ok=True)
            with FileLock(f"{folder}.lock"):
                if wanting := [path for path in self.hashes if not self._is_intact(folder, path)]:
                    contents = fetch()
                    for path in wanting:
                        with replacing(folder / path) as partial:
                            partial.write_bytes(contents[path])
        _verified.add(folder)
        return folder

    def _is_intact(self, folder: Path, path: str) -> bool:
        return (folder / path).is_file() and sha256_of(folder / path) == self.hashes[path]


def describe_folder(title: str, contents: Contents) -> SentFolder:
    return SentFolder(
        title, {path: hashlib.sha256(data).hexdigest() for path, data in contents.items()}
    )


def contents_of(folder: Path) -> Contents:
    files = (path for path in folder.rglob("*") if path.is_file() and path.suffix != ".pyc")
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}
