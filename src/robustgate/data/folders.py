"""Finding the photos and videos in a folder."""

import os
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from robustgate.data.file_kinds import PHOTOS, VIDEOS, has_suffix, is_hidden, read_head, sift
from robustgate.errors import RobustgateError


class Files(Protocol):
    """Anything that can be seen as a folder. Paths are relative, with forward slashes."""

    @property
    def root(self) -> Path:
        """Where the files are on this machine, once fetched."""

    def paths(self, under: str = "") -> list[str]:
        """What `sift` keeps of all that is there. `under` is empty or ends with a slash."""

    def fetch(self, paths: Collection[str]) -> None:
        """Put these below the root. Any that do not exist stay missing, for the caller to see."""

    def refresh(self, paths: Collection[str]) -> None:
        """Fetch these, and also replace copies whose originals have changed."""


@dataclass(frozen=True)
class Folder:
    root: Path
    only: Collection[str] = ()  # suffixes, for a published set whose other files are known

    def paths(self, under: str = "") -> list[str]:
        folder = self.root / under
        found = self._walk(folder, under, frozenset()) if folder.is_dir() else ()
        if self.only:
            return sorted(p for p in found if has_suffix(p, self.only) and "/." not in f"/{p}")
        return sift(found, lambda paths: (read_head(self.root / path) for path in paths))

    def fetch(self, paths: Collection[str]) -> None:
        """They are here already."""

    refresh = fetch

    def _walk(self, folder: Path, prefix: str, ancestors: frozenset[Path]) -> Iterator[str]:
        real = folder.resolve()
        if real in ancestors:  # a link back to a folder above
            return
        with os.scandir(folder) as scan:
            entries = list(scan)
        for entry in entries:
            path, hidden = prefix + entry.name, is_hidden(entry.name)
            if entry.is_dir():
                yield f"{path}/"
                if not hidden:
                    yield from self._walk(Path(entry), f"{path}/", ancestors | {real})
            elif entry.is_file() or (has_suffix(path, PHOTOS | VIDEOS) and not hidden):
                yield path
            elif entry.is_symlink() and not (hidden or Path(entry).exists()):
                raise RobustgateError(
                    f"{entry.path} links to something that is missing, perhaps a folder of "
                    "photos. Restore its target, or remove the link."
                )


def storable(path: str) -> str:
    try:
        path.encode()
    except UnicodeEncodeError:
        raise RobustgateError(f"The file name {path!a} is not UTF-8. Rename the file.") from None
    return path
