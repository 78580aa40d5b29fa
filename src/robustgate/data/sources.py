"""Data sources: from what a user types to labelled files.

A source is `sample`, `PHOTOS`, `LABEL_FILE`, `PHOTOS,LABEL_FILE`, or
`NAME[:LOCATION][#ARCHIVE=MD5]` for a published set. Each place is a path or a URL.
"""

import logging
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple
from urllib.parse import parse_qsl

from robustgate.data.folders import VIDEOS, Files, Folder, has_suffix
from robustgate.data.imagenet_labels import find_label_file, read_labels
from robustgate.data.label_files import LABEL_SUFFIXES, Listed, read_listing
from robustgate.data.listed_photos import locate_listed
from robustgate.data.places import (
    LabelFile,
    Location,
    is_missing,
    locate,
    open_label_file,
    open_place,
)
from robustgate.data.published import PUBLISHED, open_published
from robustgate.data.tables import read_table
from robustgate.errors import RobustgateError, listing, nearest
from robustgate.spec.imagenet import imagenet_classes
from robustgate.spec.urls import is_url
from robustgate.storage.credentials import hide_credentials, quote_users
from robustgate.storage.files import package_folder

logger = logging.getLogger(__name__)

SAMPLE = "sample"
_NAMES = (SAMPLE, "imagenet", "imagenet_p", *PUBLISHED)

# Records have a source's text with its credentials hidden. This lets that text open again, for as
# long as the process that was given them lasts.
_AS_TYPED: dict[str, str] = {}


class LabelledFile(NamedTuple):
    path: str  # relative to the source's root, with forward slashes
    label: str


@dataclass(frozen=True)
class Source:
    text: str  # without credentials
    name: str | None  # None for the user's own photos
    files: Files
    find_labels: Callable[[], LabelFile | None] = lambda: None
    labels: Path | None = None  # the label file that was named, if that was by a path

    @cached_property
    def everything(self) -> list[LabelledFile]:
        """Kept, since walking a large folder is slow."""
        return self.labelled()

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
        if self.name == SAMPLE:  # named imagenet_NUMBER_LABEL.jpg
            paths = sorted(self.files.root.glob("imagenet_*_*.jpg"))
            return [LabelledFile(p.name, imagenet_classes()[int(p.stem[12:])]) for p in paths]
        if not under and self._listed:
            return [LabelledFile(path, entry.label) for path, entry in self._listed.items()]
        found = [path.removeprefix(under) for path in self.files.paths(under)]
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
        if self.name == "imagenet" and (labels := self.label_file):
            wnids = read_labels(labels.fetched(), labels.shown, found)
            return list(map(LabelledFile, found, wnids))
        if loose := [path for path in found if "/" not in path]:
            raise RobustgateError(
                f"{self.text} has photos outside any class folder: {listing(loose)}. Move each "
                "into a subfolder named after its class, give a label file as the data, or for "
                "ImageNet write imagenet:PATH."
            )
        return [LabelledFile(path, path.split("/")[0]) for path in found]

    @cached_property
    def _listed(self) -> dict[str, Listed]:
        if self.name or not (labels := self.label_file):
            return {}
        listed = read_listing(read_table(labels.fetched(), labels.shown), labels.shown)
        return locate_listed(listed, self.files, labels.shown)


def source_name(text: str) -> str | None:
    name = re.split("[:#]", text)[0]
    return name if name in _NAMES else None


def open_source(
    text: str, elsewhere: Path | None = None, *, root: Path = Path(), offline: bool = False
) -> Source:
    """Nothing is downloaded or listed yet, and nothing later depends on the current folder.

    A relative path starts from `root`, or from `elsewhere` if it is missing there. With `offline`,
    the user's own URLs are answered from the cache alone.
    """
    find = partial(locate, root=root.absolute(), elsewhere=elsewhere, offline=offline)
    shown = hide_credentials(text)
    if shown != text:
        _AS_TYPED[shown] = text
    text = quote_users(_AS_TYPED.get(shown, text))
    if (name := source_name(text)) is None:
        return _own(shown, *_photos_and_labels(text, find))
    location = text.removeprefix(name).removeprefix(":")
    if text == name and isinstance(here := find(text), Path) and here.is_dir():
        raise RobustgateError(
            f"'{text}' is both a named source and a folder here. Write ./{text} for the folder, "
            "or rename it."
        )
    if text == SAMPLE:
        return Source(text, name, Folder(package_folder("foolbox") / "data"))
    if name in PUBLISHED:
        location, _, checksums = location.partition("#")
        found = _existing(find(location), shown) if location else None
        where = found if isinstance(found, Path) else location
        return Source(shown, name, open_published(name, where, dict(parse_qsl(checksums))))
    if not location or name == SAMPLE:
        raise RobustgateError(f"'{shown}' is not a source. Write sample, or {name}:PATH to a copy.")
    if name == "imagenet":
        return _imagenet(shown, *_photos_and_labels(location, find, any_suffix=True))
    if not isinstance(folder := _existing(find(location), shown), Path):
        raise RobustgateError(f"{shown} must be a folder on this machine. Download it first.")
    return Source(shown, name, Folder(folder, VIDEOS))


def _photos_and_labels(
    text: str, find: Callable[[str], Location], *, any_suffix: bool = False
) -> tuple[Location | None, Location | None]:
    """Split `PHOTOS,LABEL_FILE`, of which either may come alone. Paths can have commas too."""

    def is_label_file(part: str) -> bool:
        return has_suffix(part.partition("?")[0] if is_url(part) else part, LABEL_SUFFIXES)

    whole = find(text)
    if isinstance(whole, Path) and whole.is_dir():
        return whole, None
    if "," in text and not (isinstance(whole, Path) and whole.is_file()):
        pair = re.fullmatch(r"(.+?),\s*(\w+://.+)", text) or re.fullmatch(r"(.+),\s*(.+)", text)
        is_pair = pair and (is_label_file(pair[2]) or (any_suffix and "?" not in pair[1]))
        if pair and is_pair:
            return find(pair[1]), find(pair[2])
    return (None, whole) if is_label_file(text) else (whole, None)


def _own(text: str, photos: Location | None, labels: Location | None) -> Source:
    if labels is None:
        assert photos is not None
        return Source(text, None, *open_place(_existing(photos, text)))
    label_file = open_label_file(labels)
    files = label_file.files if photos is None else open_place(photos).files
    return Source(
        text, None, files, lambda: label_file, labels if isinstance(labels, Path) else None
    )


def _imagenet(text: str, photos: Location | None, labels: Location | None) -> Source:
    if photos is None:
        raise RobustgateError(f"{text} names no photos. Write imagenet:PHOTOS,LABEL_FILE.")
    files, own_labels = open_place(_existing(photos, text))

    def find_labels() -> LabelFile | None:
        if labels is not None:
            return open_label_file(labels)
        if re.match(r"n\d{8}/", files.paths()[0]):
            return None
        if packed := own_labels():
            return packed
        if not isinstance(photos, Path):
            raise RobustgateError(f"{text} has no class folders. Write {text},LABEL_FILE.")
        return open_label_file(find_label_file(photos))

    return Source(text, "imagenet", files, find_labels)


def _existing(location: Location, text: str) -> Location:
    if is_missing(location):
        name = nearest(text, _NAMES)
        hint = f" Did you mean '{name}'?" if name else ""
        raise RobustgateError(
            f"The data {text} does not exist (looked for {location}). Give a folder that has a "
            f"subfolder of photos for each class, an archive of one, or a label file.{hint}"
        )
    return location
