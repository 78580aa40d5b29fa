"""Where an archive's bytes come from: this machine, a publisher, or the user's own URL."""

import io
import logging
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import IO, Protocol, cast

from filelock import FileLock

from robustgate.data import limits
from robustgate.data.downloads import check_md5, download
from robustgate.data.packing import Tar, Zip, is_zip, open_packed
from robustgate.data.remotes import Remote
from robustgate.errors import RobustgateError
from robustgate.progress import show_progress
from robustgate.storage.cache.writing import is_intact
from robustgate.storage.files import digest

logger = logging.getLogger(__name__)

Opened = tuple[Tar | Zip, int]  # and the archive's size in bytes

_MEMBERS_AHEAD = 32


class ArchiveFile(Protocol):
    @property
    def shown(self) -> str: ...

    @property
    def stamp(self) -> str:
        """Changes when the file does, without reading gigabytes."""

    def verify(self) -> None:
        """Called once for each stamp."""

    def open(self) -> AbstractContextManager[Opened]: ...


@dataclass(frozen=True)
class LocalFile:
    path: Path
    md5: str | None = None

    @property
    def shown(self) -> str:
        return str(self.path)

    @property
    def stamp(self) -> str:
        if not self.path.is_file():
            raise RobustgateError(f"{self.path} is missing. Put the archive there.")
        status = self.path.stat()
        return digest(str(self.path.resolve()), status.st_size, status.st_mtime_ns)[:16]

    def verify(self) -> None:
        if self.md5:
            check_md5(self.path, self.md5, self.shown)

    def open(self) -> AbstractContextManager[Opened]:
        return _open_local(self.path, self.path.name, self.shown)


@dataclass(frozen=True)
class PublishedFile:
    shown: str  # its URL
    md5: str
    path: Path  # of the download

    @cached_property
    def stamp(self) -> str:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{self.path}.lock"):
            if not self.path.exists():
                download(self.shown, self.path, self.md5)
        return LocalFile(self.path).stamp

    def verify(self) -> None:
        """The download is checked when it is opened."""

    def open(self) -> AbstractContextManager[Opened]:
        return _open_local(self._intact, self.shown, self.shown)

    @cached_property
    def _intact(self) -> Path:
        with FileLock(f"{self.path}.lock"):
            try:
                check_md5(self.path, self.md5, self.shown)
            except (RobustgateError, FileNotFoundError):
                logger.warning("The cache entry %s is damaged. Fetching it again.", self.path)
                download(self.shown, self.path, self.md5)
        return self.path


@dataclass(frozen=True)
class RemoteFile:
    """A zip is read in place where the server allows it. A tar has no index, so it is fetched."""

    remote: Remote
    name: str

    @property
    def shown(self) -> str:
        return self.remote.shown(self.name)

    @cached_property
    def stamp(self) -> str:
        try:
            return self.remote.remembered(self.name, lambda: self.remote.stamp(self.name))
        except FileNotFoundError:
            raise RobustgateError(f"There is no archive at {self.shown}. Check it.") from None

    def verify(self) -> None:
        """No checksum is known."""

    def open(self) -> AbstractContextManager[Opened]:
        whole = self.remote.home(self.name) / f"{self.stamp}.whole"
        if not is_intact(whole):
            size = self.remote.size(self.name)
            if size and is_zip(self.name) and self.remote.serves_ranges(self.name, size):
                return self._open_in_place(size)
            self._download(whole, size)
        return _open_local(whole, self.name, self.shown)

    @contextmanager
    def _open_in_place(self, size: int) -> Iterator[Opened]:
        file = _Ranges(self.remote, self.name, size)
        with open_packed(cast(IO[bytes], file), self.name, self.shown, file.expect) as packed:
            yield packed, size

    def _download(self, whole: Path, size: int | None) -> None:
        whole.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(whole.with_name("whole.lock")):
            if is_intact(whole):
                return
            for earlier in whole.parent.glob("*.whole*"):
                earlier.unlink()
            logger.info("Downloading all of %s, which cannot be read in parts", self.shown)
            with show_progress(self.name, size or 0) as advance:
                self.remote.copy(self.name, whole, limits.MAX_TOTAL_BYTES, advance)


@contextmanager
def _open_local(path: Path, name: str, shown: str) -> Iterator[Opened]:
    with path.open("rb") as file, open_packed(file, name, shown) as packed:
        yield packed, path.stat().st_size


class _Ranges(io.RawIOBase):
    """A remote file that fetches expected spans many at a time, and nothing between them."""

    def __init__(self, remote: Remote, name: str, size: int) -> None:
        self._remote, self._name, self._size, self._position = remote, name, size, 0
        self._expected: list[range] = []
        self._held: dict[range, bytes] = {}

    def expect(self, spans: list[range]) -> None:
        """`spans` are in ascending order."""
        self._expected = spans

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = (0, self._position, self._size)[whence] + offset
        if position < 0:
            raise OSError("before the start of the file")
        self._position = position
        return position

    def read(self, size: int = -1) -> bytes:
        start = self._position
        self._position = end = self._size if size < 0 else min(start + size, self._size)
        index = bisect_right(self._expected, start, key=lambda span: span.start) - 1
        if index < 0 or end > (span := self._expected[index]).stop:
            return self._fetch(range(start, end))
        if span not in self._held:
            ahead = self._expected[index : index + _MEMBERS_AHEAD]
            self._held = dict(zip(ahead, self._remote.each(self._fetch, ahead), strict=True))
        return self._held[span][start - span.start : end - span.start]

    def _fetch(self, span: range) -> bytes:
        return self._remote.read_range(self._name, span.start, span.stop) if span else b""
