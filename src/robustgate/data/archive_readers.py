"""Opening an archive, whether it is on this machine, at its publisher's, or behind a user's URL."""

import hashlib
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

from robustgate.data import size_limits
from robustgate.data.archive_formats import Tar, Zip, is_zip, open_packed
from robustgate.data.remote_folders import RemoteFolder
from robustgate.errors import RobustgateError
from robustgate.progress import show_progress
from robustgate.storage.cache.writing import is_intact, with_receipt
from robustgate.storage.downloads import Remote
from robustgate.storage.files import digest

logger = logging.getLogger(__name__)

Opened = tuple[Tar | Zip, int]  # and the archive's size in bytes

_MEMBERS_AHEAD = 32


class ArchiveReader(Protocol):
    @property
    def shown(self) -> str: ...

    @property
    def stamp(self) -> str:
        """Changes when the file does, without reading gigabytes."""

    def verify(self) -> None:
        """Called once for each stamp."""

    def open(self) -> AbstractContextManager[Opened]: ...


@dataclass(frozen=True)
class LocalArchive:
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
            _require_md5(self.path, self.md5, self.shown)

    def open(self) -> AbstractContextManager[Opened]:
        return _open_local(self.path, self.path.name, self.shown)


@dataclass(frozen=True)
class PublishedArchive:
    shown: str  # its URL
    md5: str
    path: Path  # of the download
    offline: bool

    @property
    def stamp(self) -> str:
        return digest(self.md5)[:16]

    def verify(self) -> None:
        """The download is checked when it is opened."""

    def open(self) -> AbstractContextManager[Opened]:
        return _open_local(self._downloaded, self.shown, self.shown)

    @cached_property
    def _downloaded(self) -> Path:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{self.path}.lock"):
            if self.path.exists() and _md5(self.path) == self.md5:
                return self.path
            if self.offline:
                raise RobustgateError(f"{self.shown} is not in the cache. Evaluate it here first.")
            logger.info("Downloading %s", self.shown)
            partial = self.path.with_name(f"{self.path.name}.partial")
            partial.touch()
            try:
                self._complete(partial)
            except FileNotFoundError:
                raise RobustgateError(
                    f"There is nothing at {self.shown} (HTTP 404). Check the address, or point "
                    "the source to a local copy or a mirror."
                ) from None
            try:
                _require_md5(partial, self.md5, self.shown)
                return partial.replace(self.path)
            finally:
                partial.unlink(missing_ok=True)  # resuming from wrong bytes could never succeed

    def _complete(self, partial: Path) -> None:
        """Resumes after every cut, for as long as each attempt gets further."""
        remote = Remote(self.shown)
        size = remote.size()
        with show_progress(self.path.name, (size or 0) - partial.stat().st_size) as advance:
            while size is None or partial.stat().st_size < size:
                before = partial.stat().st_size
                try:
                    remote.download(partial, advance=advance, resume=size is not None)
                    return
                except RobustgateError as error:
                    if partial.stat().st_size <= before:
                        raise RobustgateError(
                            f"{error} It will resume from {partial.stat().st_size:,} bytes."
                        ) from None


@dataclass(frozen=True)
class RemoteArchive:
    """A zip is read in place where the server allows it. A tar has no index, so it is fetched."""

    remote: RemoteFolder
    name: str

    @property
    def shown(self) -> str:
        return self.remote.shown(self.name)

    @cached_property
    def stamp(self) -> str:
        stamp = self.remote.remembered(self.name, lambda: self.remote.stamp(self.name))
        if stamp is None:
            raise RobustgateError(f"There is no archive at {self.shown}. Check it.")
        return stamp

    def verify(self) -> None:
        """No checksum is known."""

    def open(self) -> AbstractContextManager[Opened]:
        whole = self.remote.home(self.name) / f"{self.stamp}.whole"
        if not is_intact(whole):
            size = self.remote.size(self.name)
            if size and is_zip(self.name) and self._serves_ranges(size):
                return self._open_in_place(size)
            self._download(whole, size)
        return _open_local(whole, self.name, self.shown)

    def _serves_ranges(self, size: int) -> bool:
        def last_byte(address: str) -> bool:
            with self.remote.fs.open(address, size=size, cache_type="none") as file:
                file.seek(size - 1)
                try:
                    return len(file.read(1)) == 1
                except ValueError:  # how fsspec says that the server began sending it all
                    return False

        return not self.remote.is_web or self.remote.request(self.name, last_byte)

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
            limit = size_limits.MAX_TOTAL_BYTES
            with show_progress(self.name, size or 0) as advance, with_receipt(whole) as partial:
                self.remote.download(partial, self.name, limit=limit, advance=advance)


def _md5(path: Path) -> str:
    """MD5, because that is what these archives' publishers and loaders give."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()


def _require_md5(path: Path, expected: str, origin: str) -> None:
    actual = _md5(path)
    if actual != expected:
        raise RobustgateError(
            f"{origin} has the checksum {actual}, not {expected}. Fetch it again; or, if it was "
            f"repacked on purpose, add #{Path(origin).name}={actual} to the source."
        )


@contextmanager
def _open_local(path: Path, name: str, shown: str) -> Iterator[Opened]:
    with path.open("rb") as file, open_packed(file, name, shown) as packed:
        yield packed, path.stat().st_size


class _Ranges(io.RawIOBase):
    """A remote file that fetches expected spans many at a time, and nothing between them."""

    def __init__(self, remote: RemoteFolder, name: str, size: int) -> None:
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
        if index < 0 or end > self._expected[index].stop:
            return self._fetch(range(start, end))
        span = self._expected[index]
        if span not in self._held:
            ahead = self._expected[index : index + _MEMBERS_AHEAD]
            self._held = dict(zip(ahead, self._remote.each(self._fetch, ahead), strict=True))
        return self._held[span][start - span.start : end - span.start]

    def _fetch(self, span: range) -> bytes:
        def read(address: str) -> bytes:  # by name, since s3fs takes a version first
            return bytes(self._remote.fs.cat_file(address, start=span.start, end=span.stop))

        return self._remote.request(self._name, read) if span else b""
