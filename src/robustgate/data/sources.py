"""Data sources: from what a user types to labelled files.

A source is `sample`, a folder or tar, or `NAME[:LOCATION][#ARCHIVE=MD5]` for a published set.
"""

import logging
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple
from urllib.parse import parse_qsl

from robustgate.data.archives import TAR_SUFFIXES, Archive, Archives, stamp_of, without_top_folders
from robustgate.data.folders import VIDEOS, Folder
from robustgate.data.imagenet_labels import find_label_file, read_labels
from robustgate.data.published import PUBLISHED, open_published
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
    files: Folder | Archives
    place: Path | None = None  # of ImageNet's photos
    labels: Path | None = None  # their label file, where one was named

    @cached_property
    def everything(self) -> list[LabelledFile]:
        """Kept, since walking a large folder is slow."""
        return self.labelled()

    def labelled(self, under: str = "") -> list[LabelledFile]:
        """Every file below `under`, with its path from there. None of them is read."""
        if self.name == SAMPLE:  # named imagenet_NUMBER_LABEL.jpg
            paths = sorted(self.files.root.glob("imagenet_*_*.jpg"))
            return [LabelledFile(p.name, imagenet_classes()[int(p.stem[12:])]) for p in paths]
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
