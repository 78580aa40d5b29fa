"""Photos in tar archives. Only the files asked for are unpacked, and only into the cache."""

import json
import shutil
import tarfile
import zlib
from collections import defaultdict
from collections.abc import Callable, Collection, Generator
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath, PureWindowsPath

from filelock import FileLock

from robustgate.data.downloads import check_md5, download
from robustgate.data.folders import PHOTOS, has_suffix, is_hidden, storable
from robustgate.errors import RobustgateError, gist
from robustgate.files import digest, replacing, write_json
from robustgate.progress import show_progress

TAR_SUFFIXES = (".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz")
MAX_FILE_BYTES = 1 << 30

# From the names of an archive's photos to {path in the source: name in the archive}.
Layout = Callable[[list[str]], dict[str, str]]


def stamp_of(path: Path) -> str:
    """Changes when the file does, without reading gigabytes."""
    status = path.stat()
    return digest(str(path.resolve()), status.st_size, status.st_mtime_ns)[:16]


@dataclass(frozen=True)
class Archive:
    name: str
    location: Path | str  # a local file, or a URL
    md5: str | None
    home: Path  # its download and its index are kept here
    layout: Layout

    @cached_property
    def members(self) -> dict[str, str]:
        """The archive is read through once, on first use, and its names are kept."""
        path = self._file
        index = self.home / f"{self.name}.{stamp_of(path)}.json"
        if not index.exists():
            if self.md5 and isinstance(self.location, Path):
                check_md5(path, self.md5, str(path))
            write_json(index, [member.name for _, member in self._photos()])
        return self.layout(json.loads(index.read_bytes()))

    def unpack(self, paths: Collection[str], root: Path) -> None:
        """Paths that the archive lacks stay missing, for the caller to report."""
        if outside := [path for path in paths if not (root / path).is_relative_to(root)]:
            raise RobustgateError(f"In {self.location}, {outside[0]!r} names a drive. Rename it.")
        wanted = {self.members[path]: root / path for path in paths if path in self.members}
        if not wanted:
            return
        with (
            show_progress(f"Unpacking {self.name}", len(wanted)) as advance,
            closing(self._photos()) as photos,
        ):
            for archive, member in photos:
                if target := wanted.pop(member.name, None):
                    content = archive.extractfile(member)
                    assert content is not None
                    with replacing(target) as partial, partial.open("wb") as file:
                        shutil.copyfileobj(content, file)
                    advance(1)
                if not wanted:
                    return

    @cached_property
    def _file(self) -> Path:
        if isinstance(self.location, Path):
            if not self.location.is_file():
                raise RobustgateError(f"{self.location} is missing. Put the archive there.")
            return self.location
        path = self.home / self.name
        self.home.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{path}.lock"):
            if not path.exists():
                download(self.location, path, str(self.md5))
        return path

    def _photos(self) -> Generator[tuple[tarfile.TarFile, tarfile.TarInfo], None, None]:
        try:
            with tarfile.open(self._file) as archive:
                for member in archive:
                    if self._is_photo(member):
                        yield archive, member
                # tarfile takes a file that stops between two members for one that has ended.
                if archive.fileobj.tell() < archive.offset + tarfile.BLOCKSIZE:
                    raise EOFError("it has no end marker")
        except (tarfile.TarError, EOFError, zlib.error) as error:
            raise RobustgateError(
                f"{self.location} is not a whole tar archive ({gist(error)}). Fetch it again."
            ) from None

    def _is_photo(self, member: tarfile.TarInfo) -> bool:
        path = PurePosixPath(storable(member.name))
        fault = None
        if any(p.anchor or ".." in p.parts for p in (path, PureWindowsPath(member.name))):
            fault = "could lead outside its folder"
        elif member.isdir() or any(map(is_hidden, path.parts)) or not has_suffix(path.name, PHOTOS):
            return False
        elif not member.isfile():
            fault = "is a link or a device, not a file"
        elif member.size > MAX_FILE_BYTES:
            fault = "is over 1 GiB"
        if fault:
            raise RobustgateError(f"In {self.location}, {member.name!r} {fault}. Pack it again.")
        return True


@dataclass(frozen=True)
class Archives:
    """One or more archives, seen as a folder. `holding` says which has a given path."""

    root: Path
    holding: Callable[[str], Archive]

    def paths(self, under: str = "") -> list[str]:
        return sorted(path for path in self.holding(under).members if path.startswith(under))

    def fetch(self, paths: Collection[str]) -> None:
        missing: defaultdict[Archive, list[str]] = defaultdict(list)
        for path in paths:
            if not (self.root / path).exists():
                missing[self.holding(path)].append(path)
        for archive, wanted in missing.items():
            archive.unpack(wanted, self.root)


def without_top_folders(names: list[str]) -> dict[str, str]:
    """Leave out the folders that wrap everything, as in `tar cf photos.tar data/photos`."""
    split = [PurePosixPath(name).parts for name in names]
    while split and len({parts[0] for parts in split}) == 1 and min(map(len, split)) > 2:
        split = [parts[1:] for parts in split]
    return {"/".join(parts): name for parts, name in zip(split, names, strict=True)}
