"""Data sources: from what a user types to labelled files.

A source is `sample`, a folder or tar, a label file, `PHOTOS,LABEL_FILE`, or
`NAME[:LOCATION][#ARCHIVE=MD5]` for a published set.
"""

import logging
import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple
from urllib.parse import parse_qsl

from robustgate.data.archives import TAR_SUFFIXES, Archive, Archives, stamp_of, without_top_folders
from robustgate.data.folders import VIDEOS, Files, Folder, has_suffix
from robustgate.data.imagenet_labels import find_label_file, read_labels
from robustgate.data.label_files import LABEL_SUFFIXES, Listed, read_listing
from robustgate.data.listed_photos import locate_listed
from robustgate.data.published import PUBLISHED, open_published
from robustgate.data.tables import read_table
from robustgate.errors import RobustgateError, listing, nearest
from robustgate.files import cache_home, package_folder
from robustgate.spec.config import as_path
from robustgate.spec.imagenet import imagenet_classes

logger = logging.getLogger(__name__)

SAMPLE = "sample"
_NAMES = (SAMPLE, "imagenet", "imagenet_p", *PUBLISHED)


class LabelledFile(NamedTuple):
    path: str  # relative to the source's root, with forward slashes
    label: str


@dataclass(frozen=True)
class Source:
    text: str
    name: str | None  # None for the user's own folder or tar
    files: Files
    place: Path | None = None  # of ImageNet's photos
    labels: Path | None = None  # the label file, where one was named

    @cached_property
    def everything(self) -> list[LabelledFile]:
        """Kept, since walking a large folder is slow."""
        return self.labelled()

    def columns(self, paths: Iterable[str]) -> dict[str, dict[str, str]]:
        """A label file's further columns, each with its value for these photos."""
        columns: dict[str, dict[str, str]] = {}
        for path in paths if self._listed else ():
            for heading, value in self._listed[path].others.items():
                columns.setdefault(heading, {})[path] = value
        return columns

    @cached_property
    def _listed(self) -> dict[str, Listed]:
        if self.name or not self.labels:
            return {}
        origin = str(self.labels)
        listed = read_listing(read_table(self.labels, origin), origin)
        return locate_listed(listed, self.files, origin)

    def labelled(self, under: str = "") -> list[LabelledFile]:
        """Every file below `under`, with its path from there. None of them is read."""
        if self.name == SAMPLE:  # named imagenet_NUMBER_LABEL.jpg
            paths = sorted(self.files.root.glob("imagenet_*_*.jpg"))
            return [LabelledFile(p.name, imagenet_classes()[int(p.stem[12:])]) for p in paths]
        if self._listed and not under:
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
        if self.place and (self.labels or not re.match(r"n\d{8}/", found[0])):
            labels = self.labels or find_label_file(self.place)
            logger.info("%s: labels from %s", self.text, labels)
            return list(map(LabelledFile, found, read_labels(labels, found)))
        if loose := [path for path in found if "/" not in path]:
            raise RobustgateError(
                f"{self.text} has photos outside any class folder: {listing(loose)}. Move each "
                "into a subfolder named after its class, or for ImageNet write imagenet:PATH."
            )
        return [LabelledFile(path, path.split("/")[0]) for path in found]


def source_name(text: str) -> str | None:
    name = re.split("[:#]", text)[0]
    return name if name in _NAMES else None


def open_source(text: str, elsewhere: Path | None = None) -> Source:
    """Nothing is downloaded or listed yet. A missing path is also tried from `elsewhere`."""

    def locate(location: str) -> Path:
        path = as_path(location)
        if not path.exists() and elsewhere and (elsewhere / path).exists():
            return elsewhere / path
        return path

    if (name := source_name(text)) is None:
        if has_suffix(text, LABEL_SUFFIXES) and not locate(text).is_dir():
            photos, _, labels = ("", "", text) if locate(text).exists() else text.rpartition(",")
            files = _local(locate(photos), photos) if photos else Folder(locate(labels).parent)
            return Source(text, None, files, labels=locate(labels))
        return Source(text, None, _local(locate(text), text))
    location = text.removeprefix(name).removeprefix(":")
    if text == name and locate(text).is_dir():
        raise RobustgateError(
            f"'{text}' is both a named source and a folder here. Write ./{text} for the folder, "
            "or rename it."
        )
    if text == SAMPLE:
        return Source(text, name, Folder(package_folder("foolbox") / "data"))
    if name in PUBLISHED:
        location, _, checksums = location.partition("#")
        remote = "://" in location or not location
        where = location if remote else _existing(locate(location), location)
        return Source(text, name, open_published(name, where, dict(parse_qsl(checksums))))
    if not location or name == SAMPLE:
        raise RobustgateError(f"'{text}' is not a source. Write sample, or {name}:PATH to a copy.")
    if name == "imagenet_p":
        return Source(text, name, Folder(_existing(locate(location), location), VIDEOS))
    photos, _, labels = (location, "", "") if locate(location).exists() else location.partition(",")
    place = locate(photos)
    return Source(text, name, _local(place, photos), place, locate(labels) if labels else None)


def _existing(path: Path, text: str) -> Path:
    if not path.exists():
        name = nearest(text, _NAMES)
        hint = f" Did you mean '{name}'?" if name else ""
        raise RobustgateError(
            f"The data folder {text} does not exist. Give a folder that has a subfolder of photos "
            f"for each class.{hint}"
        )
    return path


def _local(path: Path, text: str) -> Folder | Archives:
    if _existing(path, text).is_dir():
        return Folder(path)
    if not path.name.lower().endswith(TAR_SUFFIXES):
        raise RobustgateError(f"{text} is not a folder or a tar archive. Give one of those.")
    home = cache_home() / "data" / f"tar-{stamp_of(path)}"
    archive = Archive(path.name, path, None, home, without_top_folders)
    return Archives(home / "files", lambda _: archive)
