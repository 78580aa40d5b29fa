"""The tar and zip formats: what an archive holds, and the content of chosen members."""

import lzma
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import IO, NamedTuple

from robustgate.errors import RobustgateError, gist

ARCHIVE_SUFFIXES = (".zip", ".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz")

_ZIP_ENCRYPTED = 0x1
_ZIP_UTF8 = 0x800


class Member(NamedTuple):
    name: str
    offset: int  # of its header
    size: int  # unpacked
    kind: str  # file, folder, or what else it is, in words


class Tar:
    def __init__(self, archive: tarfile.TarFile) -> None:
        self._archive = archive

    def members(self) -> Iterator[Member]:
        archive = self._archive
        while info := archive.next():
            archive.members.clear()  # type: ignore[attr-defined]  # a million would take 0.5 GB
            kind = "folder" if info.isdir() else "file" if info.isfile() else "a link or a device"
            yield Member(info.name, info.offset, info.size, kind)
        # tarfile takes a file that stops between two members for one that has ended.
        if archive.fileobj.tell() < archive.offset + tarfile.BLOCKSIZE:
            raise EOFError("it has no end marker")

    def contents(self, offsets: Sequence[int]) -> Iterator[IO[bytes]]:
        for offset in offsets:
            self._archive.fileobj.seek(offset)
            content = self._archive.extractfile(tarfile.TarInfo.fromtarfile(self._archive))
            assert content is not None
            yield content


class Zip:
    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive = archive

    def members(self) -> Iterator[Member]:
        for info in self._archive.infolist():
            name, kind = _zip_name(info), "file"
            if name.endswith("/"):
                kind = "folder"
            elif stat.S_ISLNK(info.external_attr >> 16):
                kind = "a link"
            elif info.flag_bits & _ZIP_ENCRYPTED:
                kind = "encrypted"
            yield Member(name, info.header_offset, info.file_size, kind)

    def contents(self, offsets: Sequence[int]) -> Iterator[IO[bytes]]:
        by_offset = {info.header_offset: info for info in self._archive.infolist()}
        starts = sorted(by_offset)
        ends = dict(zip(starts, [*starts[1:], self._archive.start_dir], strict=True))
        if expect := getattr(self._archive.fp, "expect", None):  # a remote file fetches ahead
            expect([range(offset, ends[offset]) for offset in offsets])
        for offset in offsets:
            with self._archive.open(by_offset[offset]) as content:
                yield content


def is_zip(name: str) -> bool:
    return name.lower().endswith(".zip")


@contextmanager
def open_packed(file: IO[bytes], name: str, shown: str) -> Iterator[Tar | Zip]:
    try:
        if is_zip(name):
            with zipfile.ZipFile(file) as zipped:
                yield Zip(zipped)
        else:
            with tarfile.open(fileobj=file) as tarred:
                yield Tar(tarred)
    except NotImplementedError as error:  # such as Deflate64, which Windows uses from 2 GB
        raise RobustgateError(
            f"Python cannot unpack {shown} ({gist(error)}). Unpack it yourself, or use a tar."
        ) from None
    except (
        tarfile.TarError,
        zipfile.BadZipFile,
        EOFError,
        UnicodeDecodeError,
        zlib.error,
        lzma.LZMAError,
    ) as error:
        raise RobustgateError(
            f"{shown} is not a whole {'zip' if is_zip(name) else 'tar'} archive ({gist(error)}). "
            "Fetch it again."
        ) from None


def _zip_name(info: zipfile.ZipInfo) -> str:
    """macOS writes UTF-8 without saying so, and Windows PowerShell writes backslashes."""
    name = info.filename
    if not info.flag_bits & _ZIP_UTF8:
        with suppress(UnicodeError):
            name = name.encode("cp437").decode()
    return name.replace("\\", "/")
