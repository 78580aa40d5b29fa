"""From a path or a URL to the files there: a folder, an archive, or something inside one."""

import posixpath
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote
from urllib.request import url2pathname

from robustgate.data.archive_formats import ARCHIVE_SUFFIXES
from robustgate.data.archive_layouts import own_label_file, part_of_archive, whole_archive
from robustgate.data.archive_readers import LocalArchive, RemoteArchive
from robustgate.data.archives import Archive, Archives
from robustgate.data.folders import Files, Folder
from robustgate.data.parquet import LABELS, PARQUET, ParquetPhotos, parquet_files
from robustgate.data.remote_folders import RemoteFolder
from robustgate.errors import RobustgateError
from robustgate.spec.config import as_path
from robustgate.spec.urls import is_url
from robustgate.storage.cache.in_use import cache_entry
from robustgate.storage.credentials import hide_credentials
from robustgate.storage.files import digest

_SUFFIX = "|".join(map(re.escape, ARCHIVE_SUFFIXES))
_ARCHIVE_URL = re.compile(rf"(.*?://.*?)/?([^/]+?(?:{_SUFFIX}))(?:/(.*))?", re.IGNORECASE)


class Url(NamedTuple):
    address: str
    query: str  # with its question mark
    offline: bool

    def __str__(self) -> str:
        return hide_credentials(self.address + self.query)

    def unquoted(self, part: str) -> str:
        return unquote(part) if self.address.lower().startswith("http") else part


PathOrUrl = Path | Url


@dataclass(frozen=True)
class LabelFile:
    files: Files  # the folder that it is in
    name: str
    shown: str
    must_list_all: bool = False  # it was found, not named, so nobody chose to leave photos out

    def fetched(self) -> Path:
        self.files.refresh([self.name])
        path = self.files.root / self.name
        if not (isinstance(self.files, Folder) or path.exists()):
            raise RobustgateError(f"There is no label file at {self.shown}. Check the address.")
        return path


# Files, and a function that finds the label file among them, which an archive may have.
FilesAndLabels = tuple[Files, Callable[[], LabelFile | None]]


def locate(text: str, root: Path, elsewhere: Path | None, offline: bool) -> PathOrUrl:
    """A relative path starts from `root`, or from `elsewhere` if it is missing there."""
    if text.lower().startswith("file://"):
        literal = Path(re.sub("(?i)^file://(localhost)?", "", text))
        return root / (literal if exists(root / literal) else url2pathname(literal.as_posix()))
    if is_url(text):
        if "::" in text.partition("://")[0] or re.search(r"::\w+://", text):
            raise RobustgateError(
                f"{hide_credentials(text)} chains protocols. Give the plain URL; archives are "
                "opened, and copies kept, without being asked for."
            )
        address, mark, query = text.partition("?")
        return Url(address, mark + query, offline)
    path = as_path(text)
    if not exists(root / path) and elsewhere and exists(elsewhere / path):
        return elsewhere.absolute() / path
    return root / path


def exists(location: PathOrUrl) -> bool:
    """A URL is only tried when it is needed."""
    if isinstance(location, Url) or location.exists():
        return True
    return _packed(location) is not None or bool(parquet_files(location))


def open_photos(location: PathOrUrl) -> FilesAndLabels:
    if packed := _packed(location):
        return _open_archive(*packed)
    if isinstance(location, Url) and location.address.lower().endswith(PARQUET):
        return _open_parquet(lambda: [open_label_file(location).fetched()], str(location))
    if isinstance(location, Url):
        return RemoteFolder(*location), lambda: None
    if shards := parquet_files(location):
        return _open_parquet(lambda: shards, str(location))
    if location.is_file():
        raise RobustgateError(
            f"{location} is not a folder, a zip or tar archive, a Parquet file, or a label file "
            "(.csv, .tsv or .txt). Give one of those."
        )
    return Folder(location), lambda: None


def open_label_file(location: PathOrUrl) -> LabelFile:
    packed = _packed(location)
    if packed and packed[1]:
        return LabelFile(_open_archive(*packed)[0], posixpath.basename(packed[1]), str(location))
    if isinstance(location, Path):
        return LabelFile(Folder(location.parent), location.name, str(location))
    address, _, name = location.address.rpartition("/")
    folder = RemoteFolder(f"{address}/", location.query, location.offline)
    return LabelFile(folder, location.unquoted(name), str(location))


def _open_parquet(find_shards: Callable[[], list[Path]], shown: str) -> FilesAndLabels:
    files = ParquetPhotos(find_shards, shown)
    return files, lambda: LabelFile(files, LABELS, shown)


def _packed(location: PathOrUrl) -> tuple[LocalArchive | RemoteArchive, str] | None:
    """The archive that the location is or leads into, and the path inside it."""
    if isinstance(location, Url):
        match = _ARCHIVE_URL.fullmatch(location.address)
        if not match:
            return None
        folder = RemoteFolder(match[1], location.query, location.offline)
        name, inner = location.unquoted(match[2]), location.unquoted(match[3] or "")
        return RemoteArchive(folder, name), inner.strip("/")
    for path in (location, *location.parents):
        if path.name.lower().endswith(ARCHIVE_SUFFIXES) and path.is_file():
            return LocalArchive(path), "/".join(location.relative_to(path).parts)
    return None


def _open_archive(file: LocalArchive | RemoteArchive, inner: str) -> FilesAndLabels:
    remote = file.remote if isinstance(file, RemoteArchive) else None
    home = remote.home(file.name) if remote else cache_entry("data", f"archive-{file.stamp}")
    layout = partial(part_of_archive, inner=inner) if inner else whole_archive
    archive = Archive(file, home, partial(layout, shown=file.shown))
    root, offline = home / f"files-{digest(inner)[:8]}", bool(remote and remote.offline)
    files = Archives(root, lambda _: archive, can_change=remote is not None, offline=offline)

    def own_labels() -> LabelFile | None:
        name = own_label_file(archive.members, file.shown)
        if name is None or "/" in name:
            return None
        return LabelFile(files, name, f"{name} in {file.shown}", "val" not in name.lower())

    return files, own_labels
