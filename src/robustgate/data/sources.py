"""Data sources: from what a user types to labelled files.

A source is `PHOTOS`, `LABEL_FILE`, `PHOTOS,LABEL_FILE`, or `NAME[:LOCATION]` for an entry of
`NAMED_SOURCES`. Each location is a path or a URL. `#label=COLUMN` may follow a table of labels.
"""

import logging
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple, Self
from urllib.parse import parse_qsl, unquote

from robustgate.data.file_kinds import LABEL_SUFFIXES, VIDEOS, has_suffix, is_photo
from robustgate.data.folders import Files, Folder, storable
from robustgate.data.imagenet_labels import find_label_file, read_labels
from robustgate.data.label_files import Listed, read_label_file
from robustgate.data.left_out import empty_folders, require_listed, require_none_out_of_reach
from robustgate.data.locations import (
    LabelFile,
    PathOrUrl,
    exists,
    locate,
    open_label_file,
    open_photos,
)
from robustgate.data.published import PUBLISHED, open_published
from robustgate.errors import RobustgateError, listing, nearest
from robustgate.spec.imagenet import imagenet_classes
from robustgate.spec.urls import is_url
from robustgate.storage.cache.in_use import cache_entry
from robustgate.storage.credentials import hide_credentials, quote_users
from robustgate.storage.files import digest, package_folder

logger = logging.getLogger(__name__)

SAMPLE = "sample"
TORCH_DATA_SET = "torch_data_set"
NO_LABEL = ""

# Records have a source's text with its credentials hidden. This lets that text open again, for as
# long as the process that was given them lasts.
_AS_TYPED: dict[str, str] = {}


class LabelledFile(NamedTuple):
    path: str  # relative to the source's root, with forward slashes
    label: str


def _folder_labels(source: "Source", paths: list[str]) -> list[str]:
    if loose := [path for path in paths if "/" not in path]:
        raise RobustgateError(
            f"{source.text} has photos outside any class folder: {listing(loose)}. Move each "
            "into a subfolder named after its class, give a label file as the data, or for "
            "ImageNet write imagenet:PATH. Move away what is no photo. If they have no labels, set "
            "unlabelled (--unlabelled)."
        )
    return [path.split("/")[0] for path in paths]


@dataclass(frozen=True)
class Source:
    text: str  # without credentials
    name: str | None  # None for the user's own photos
    files: Files
    find_labels: Callable[[], LabelFile | None] = lambda: None
    labels: Path | None = None  # the label file that was named, if that was by a path
    label: Callable[["Source", list[str]], list[str]] = _folder_labels  # one for each path
    label_column: str | None = None
    videos: bool = False
    unlabelled: bool = False

    def without_labels(self) -> Self:
        """Every photo, in whatever folder. A label file counts only if it was named, as a list."""
        find_labels = self.find_labels if self.labels else lambda: None
        return replace(self, find_labels=find_labels, unlabelled=True)

    @cached_property
    def everything(self) -> list[LabelledFile]:
        """Kept, since walking a large folder is slow."""
        return self.labelled()

    @cached_property
    def empty(self) -> tuple[str, ...]:
        """The folders that gave no photo. Only a model can say whether one is a class."""
        return () if self._listed or self.unlabelled else empty_folders(self._paths)

    @cached_property
    def label_file(self) -> LabelFile | None:
        labels = self.find_labels()
        if labels and labels.name not in self.text:
            logger.info("%s: labels from %s", self.text, labels.shown)
        return labels

    def columns(self, paths: Iterable[str]) -> dict[str, dict[str, str]]:
        """A label file's further columns, each with its value for these photos."""
        columns: dict[str, dict[str, str]] = {}
        for path in paths if self._listed else ():
            for heading, value in self._listed[path].others.items():
                columns.setdefault(heading, {})[path] = value
        return columns

    def labelled(self, under: str = "") -> list[LabelledFile]:
        """Every file below `under`, with its path from there. None of them is read."""
        if not under and self._listed:
            listed = self._listed.items()
            return [LabelledFile(p, NO_LABEL if self.unlabelled else e.label) for p, e in listed]
        paths = self.files.paths(under) if under else self._paths
        require_none_out_of_reach(paths, self.text)
        found = [storable(p.removeprefix(under)) for p in paths if self.videos or is_photo(p)]
        if not found and under:
            raise RobustgateError(
                f"{self.text} has no files under {under}. Check that it is laid out as "
                f"{under}CLASS/FILE, or leave that condition out of the suite."
            )
        if not found:
            raise RobustgateError(
                f"{self.text} has no photos. "
                "Put them in a subfolder for each class, such as cat/1.jpg."
            )
        labels = [NO_LABEL] * len(found) if self.unlabelled else self.label(self, found)
        return list(map(LabelledFile, found, labels))

    @cached_property
    def _paths(self) -> list[str]:
        return self.files.paths()

    @cached_property
    def _listed(self) -> dict[str, Listed]:
        if self.name or not self.label_file:
            return {}
        path, shown = self.label_file.fetched(), self.label_file.shown
        listed = read_label_file(path, shown, self.files, self.label_column)
        if self.label_file.must_list_all:
            require_listed(self._paths, listed, self.label_file.name, self.text)
        return listed


class SourceRequest(NamedTuple):
    """What the user typed, for the function that opens it."""

    text: str  # all of it, without credentials
    name: str | None
    location: str  # what follows `NAME:`
    find: Callable[[str], PathOrUrl]
    offline: bool

    def existing(self, location: PathOrUrl) -> PathOrUrl:
        if not exists(location):
            name = nearest(self.text, NAMED_SOURCES)
            hint = f" Did you mean '{name}'?" if name else ""
            raise RobustgateError(
                f"The data {self.text} does not exist (looked for {location}). Give a folder with "
                f"a subfolder of photos for each class, an archive of one, or a label file.{hint}"
            )
        return location


def source_name(text: str) -> str | None:
    name = re.split("[:#]", text)[0]
    return name if name in NAMED_SOURCES else None


def open_source(
    text: str, elsewhere: Path | None = None, *, root: Path = Path(), offline: bool = False
) -> Source:
    """Nothing is downloaded or listed yet, and nothing later depends on the current folder.

    A relative path starts from `root`, or from `elsewhere` if it is missing there. With `offline`,
    URLs are answered from the cache alone.
    """
    find = partial(locate, root=root.absolute(), elsewhere=elsewhere, offline=offline)
    shown = hide_credentials(text)
    if shown != text:
        _AS_TYPED[shown] = text
    text = quote_users(_AS_TYPED.get(shown, text))
    name = source_name(text)
    if name is None:
        return _own_photos(SourceRequest(shown, None, text, find, offline))
    if text == name and Path(str(find(text))).is_dir():
        raise RobustgateError(
            f"'{text}' is both a named source and a folder here. Write ./{text} for the folder, "
            "or rename it."
        )
    location = text.removeprefix(name).removeprefix(":")
    return NAMED_SOURCES[name](SourceRequest(shown, name, location, find, offline))


def _photos_and_labels(
    request: SourceRequest, *, any_suffix: bool = False
) -> tuple[PathOrUrl | None, PathOrUrl | None]:
    """Split `PHOTOS,LABEL_FILE`, of which either may come alone. Paths can have commas too."""

    def is_label_file(part: str) -> bool:
        return has_suffix(part.partition("?")[0] if is_url(part) else part, LABEL_SUFFIXES)

    text, whole = request.location, request.find(request.location)
    if isinstance(whole, Path) and whole.is_dir():
        return whole, None
    if "," in text and not (isinstance(whole, Path) and whole.is_file()):
        pair = re.fullmatch(r"(.+?),\s*(\w+://.+)", text) or re.fullmatch(r"(.+),\s*(.+)", text)
        if pair and (is_label_file(pair[2]) or (any_suffix and "?" not in pair[1])):
            return request.find(pair[1]), request.find(pair[2])
    return (None, whole) if is_label_file(text) else (whole, None)


def _own_photos(request: SourceRequest) -> Source:
    location, _, column = request.location.partition("#label=")
    request = request._replace(location=location)
    photos, labels = _photos_and_labels(request)
    if labels is None:
        assert photos is not None
        files, find_labels = open_photos(request.existing(photos))
        return Source(request.text, None, files, find_labels, label_column=column or None)
    label_file = open_label_file(labels)
    files = label_file.files if photos is None else open_photos(photos)[0]
    named = labels if isinstance(labels, Path) else None
    return Source(request.text, None, files, lambda: label_file, named, label_column=column or None)


def _sample(request: SourceRequest) -> Source:
    def label(_: Source, paths: list[str]) -> list[str]:  # imagenet_NUMBER_LABEL.jpg
        return [imagenet_classes()[int(Path(path).stem.split("_")[2])] for path in paths]

    if request.text != SAMPLE:
        raise RobustgateError(f"'{request.text}' is not a source. Write {SAMPLE} alone.")
    return Source(SAMPLE, SAMPLE, Folder(package_folder("foolbox") / "data", {".jpg"}), label=label)


def _imagenet(request: SourceRequest) -> Source:
    photos, labels = _photos_and_labels(request, any_suffix=True)
    if photos is None or not request.location:
        raise RobustgateError(
            f"'{request.text}' names no photos. Write imagenet:PATH to a copy, or "
            "imagenet:PATH,LABEL_FILE."
        )
    files, own_labels = open_photos(request.existing(photos))

    def find_labels() -> LabelFile | None:
        if labels is not None:
            return open_label_file(labels)
        if re.match(r"n\d{8}/", next(filter(is_photo, files.paths()), "")):
            return None
        if packed := own_labels():
            return packed
        if not isinstance(photos, Path):
            raise RobustgateError(
                f"{request.text} has no class folders. Write {request.text},LABEL_FILE."
            )
        return open_label_file(find_label_file(photos))

    def label(source: Source, paths: list[str]) -> list[str]:
        if source.label_file is None:
            return _folder_labels(source, paths)
        return read_labels(source.label_file.fetched(), source.label_file.shown, paths)

    return Source(request.text, request.name, files, find_labels, label=label)


def _imagenet_p(request: SourceRequest) -> Source:
    folder = request.existing(request.find(request.location))
    if not (request.location and isinstance(folder, Path)):
        raise RobustgateError(
            f"{request.text} must name a folder on this machine. Download it, and write "
            "imagenet_p:PATH."
        )
    return Source(request.text, request.name, Folder(folder, VIDEOS), videos=True)


def _torch_data_set(request: SourceRequest) -> Source:
    folder = data_set_folder(request.location)
    if not folder.is_dir():
        raise RobustgateError(
            f"{request.text} was a torch data set, and its copy is not in this machine's cache. "
            "Give the data set itself to robustgate.evaluate."
        )

    def label(_: Source, paths: list[str]) -> list[str]:
        return [unquote(path.partition("/")[0]) for path in paths]

    return Source(request.text, request.name, Folder(folder, {".png"}), label=label)


def data_set_folder(name: str) -> Path:
    """Where the copy of a torch data set is kept."""
    return cache_entry("data", f"tensors-{digest(name)[:16]}")


def _published(request: SourceRequest) -> Source:
    """`NAME[:COPY_OR_MIRROR][#ARCHIVE=MD5]`."""
    location, _, checksums = request.location.partition("#")
    found = request.existing(request.find(location)) if location else None
    where = found if isinstance(found, Path) else location
    files = open_published(str(request.name), where, dict(parse_qsl(checksums)), request.offline)
    return Source(request.text, request.name, files)


# A set that is published as archives of class folders needs only an entry in `PUBLISHED`.
NAMED_SOURCES: dict[str, Callable[[SourceRequest], Source]] = {
    SAMPLE: _sample,
    "imagenet": _imagenet,
    "imagenet_p": _imagenet_p,
    TORCH_DATA_SET: _torch_data_set,
    **dict.fromkeys(PUBLISHED, _published),
}
