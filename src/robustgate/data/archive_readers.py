"""Opening an archive, on this machine or behind a URL."""

import hashlib
import io
import logging
from bisect import bisect_right
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import IO, cast

from filelock import FileLock

from robustgate.data import size_limits
from robustgate.data.archive_formats import is_zip
from robustgate.data.remote_folders import RemoteFolder
from robustgate.errors import RobustgateError
from robustgate.progress import show_progress
from robustgate.storage.cache.writing import is_intact, with_receipt
from robustgate.storage.files import digest

logger = logging.getLogger(__name__)

_MEMBERS_AHEAD = 32


@dataclass(frozen=True)
class LocalArchive:
    path: Path
    md5: str | None = None

    @property
    def name(self) -> str:
        return self.path.name

    @property
    def shown(self) -> str:
        return str(self.path)

    @property
    def stamp(self) -> str:
        """Changes when the file does, without reading gigabytes."""
        if not self.path.is_file():
            raise RobustgateError(f"{self.path} is missing. Put the archive there.")
        status = self.path.stat()
        times = status.st_mtime_ns, status.st_ctime_ns  # a copy can keep the first, not the second
        return digest(str(self.path.resolve()), status.st_size, *times)[:16]

    def verify(self) -> None:
        """Called once for each stamp."""
        if self.md5:
            _require_md5(self.path, self.md5, self.shown)

    def open(self) -> IO[bytes]:
        return self.path.open("rb")


@dataclass(frozen=True)
class RemoteArchive:
    """A zip is read in place where the server allows it. A tar has no index, so it is fetched."""

    remote: RemoteFolder
    name: str
    md5: str | None = None  # of a published archive, which therefore never changes
    path: Path | None = None  # for that one's download

    @property
    def shown(self) -> str:
        return self.remote.shown(self.name)

    @cached_property
    def stamp(self) -> str:
        if self.md5:
            return digest(self.md5)[:16]
        stamp = self.remote.remembered(self.name, lambda: self.remote.stamp(self.name))
        if stamp is None:
            raise RobustgateError(f"There is no archive at {self.shown}. Check it.")
        return stamp

    def verify(self) -> None:
        """A download is checked when it is opened."""

    def open(self) -> IO[bytes]:
        if self._copy:
            return self._copy.open("rb")
        return cast(IO[bytes], _RangeReader(self.remote, self.name, self._size))

    @cached_property
    def _copy(self) -> Path | None:
        """All of it, in the cache. None where it can be read in place."""
        path = self.path or self.remote.home(self.name) / f"{self.stamp}.whole"
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{self.path or path.with_name('whole')}.lock"):
            if path.exists() and (_md5(path) == self.md5 if self.md5 else is_intact(path)):
                return path
            if not self.md5 and is_zip(self.name) and self._size and self._serves_ranges():
                return None
            for outdated in path.parent.glob("*.whole*"):
                outdated.unlink()
            logger.info("Downloading all of %s", self.shown)
            self._download(path)
        return path

    @cached_property
    def _size(self) -> int:
        """0 if the server does not say."""
        try:
            return int(self.remote.request(self.name, self.remote.fs.info)["size"] or 0)
        except FileNotFoundError:
            raise RobustgateError(
                f"There is no archive at {self.shown} (404). Check the address, or point the "
                "source to a local copy or a mirror."
            ) from None

    def _download(self, path: Path) -> None:
        """It resumes only where a checksum will show that the parts belong together."""
        part = path.with_name(f"{path.name}.partial")
        have = part.stat().st_size if part.exists() else 0
        with show_progress(self.name, self._size - have) as advance:
            if not self.md5:
                limit = size_limits.MAX_TOTAL_BYTES
                with with_receipt(path) as part:
                    self.remote.download(part, self.name, limit=limit, advance=advance)
                return
            self.remote.download(part, self.name, advance=advance, resume=have < self._size)
        try:
            _require_md5(part, self.md5, self.shown)
            part.replace(path)
        finally:
            part.unlink(missing_ok=True)  # resuming from wrong bytes could never succeed

    def _serves_ranges(self) -> bool:
        def last_byte(address: str) -> bool:
            with self.remote.fs.open(address, size=self._size, cache_type="none") as file:
                file.seek(self._size - 1)
                try:
                    return len(file.read(1)) == 1
                except ValueError:  # how fsspec says that the server began sending it all
                    return False

        return not self.remote.is_web or self.remote.request(self.name, last_byte)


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


class _RangeReader(io.RawIOBase):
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
