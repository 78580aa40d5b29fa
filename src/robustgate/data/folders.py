"""Finding the photos and videos in a folder."""

import os
import posixpath
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from robustgate.errors import RobustgateError

# HEIC is listed so that it is reported as unreadable, not passed over as if it were a README.
PHOTOS = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".bmp", ".gif"}
    | {".tif", ".tiff", ".ppm", ".pgm", ".avif", ".heic", ".heif"}
)
VIDEOS = frozenset({".mp4"})


def is_hidden(name: str) -> bool:
    return name.startswith((".", "__MACOSX"))


def has_suffix(path: str, suffixes: Collection[str]) -> bool:
    return posixpath.splitext(path)[1].lower() in suffixes


class Files(Protocol):
    """Anything that can be seen as a folder. Paths are relative, with forward slashes."""

    @property
    def root(self) -> Path:
        """Where the files are on this machine, once fetched."""

    def paths(self, under: str = "") -> list[str]:
        """The photos, in order. `under` is empty or ends with a slash."""

    def fetch(self, paths: Collection[str]) -> None:
        """Put these below the root. Any that do not exist stay missing, for the caller to see."""

    def refresh(self, paths: Collection[str]) -> None:
        """Fetch these, and also replace copies whose originals have changed."""


@dataclass(frozen=True)
class Folder:
    root: Path
    suffixes: Collection[str] = PHOTOS

    def paths(self, under: str = "") -> list[str]:
        folder = self.root / under
        return sorted(self._walk(folder, under, frozenset())) if folder.is_dir() else []

    def fetch(self, paths: Collection[str]) -> None:
        """They are here already."""

    refresh = fetch

    def _walk(self, folder: Path, prefix: str, ancestors: frozenset[Path]) -> Iterator[str]:
        real = folder.resolve()
        if real in ancestors:  # a link back to a folder above
            return
        with os.scandir(folder) as entries:
            visible = [entry for entry in entries if not is_hidden(entry.name)]
        for entry in visible:
            if entry.is_dir():
                yield from self._walk(Path(entry), f"{prefix}{entry.name}/", ancestors | {real})
            elif has_suffix(entry.name, self.suffixes):
                yield storable(prefix + entry.name)
            elif entry.is_symlink() and not Path(entry).exists():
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
