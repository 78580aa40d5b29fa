"""The published data sets: where each is, its checksums, and how its archives are laid out."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

from robustgate.data.archive_formats import ARCHIVE_SUFFIXES
from robustgate.data.archive_readers import LocalArchive, RemoteArchive
from robustgate.data.archives import Archive, Archives
from robustgate.data.file_kinds import is_photo
from robustgate.data.folders import Folder
from robustgate.data.remote_folders import RemoteFolder
from robustgate.errors import RobustgateError, suggest
from robustgate.storage.cache.in_use import cache_entry
from robustgate.storage.files import digest

_MIRROR = re.compile(r"https?://([\w.-]+|\[[\w:]+\])(:\d{1,5})?(/[^?]*)?")


@dataclass(frozen=True)
class PublishedSet:
    url: str  # of the folder that has the archives
    md5s: Mapping[str, str]  # by archive name
    folder: str  # what the archive unpacks to
    depth: int = 2  # the segments of a path that count: class/file
    split: str | None = None  # the folder just above the classes, where there are several
    restricted: bool = False  # logits are restricted to the classes that it has folders for
    outliers: bool = False  # its photos belong to none of those classes
    archives: Mapping[str, str] = field(default_factory=dict)  # by a path's first segment

    def layout(self, names: list[str]) -> dict[str, str]:
        split = {name: PurePosixPath(name).parts for name in names if is_photo(name)}
        return {
            "/".join(parts[-self.depth :]): name
            for name, parts in split.items()
            if self.split is None or self.split in parts[-self.depth - 1 : -self.depth]
        }


_BERKELEY = "https://people.eecs.berkeley.edu/~hendrycks/"
_CORRUPTIONS = {
    "noise.tar": "gaussian_noise shot_noise impulse_noise",
    "blur.tar": "defocus_blur glass_blur motion_blur zoom_blur",
    "weather.tar": "snow frost fog brightness",
    "digital.tar": "contrast elastic_transform pixelate jpeg_compression",
    "extra.tar": "speckle_noise gaussian_blur spatter saturate",
}

PUBLISHED = {
    "imagenette": PublishedSet(
        "https://s3.amazonaws.com/fast-ai-imageclas/",
        {"imagenette2-320.tgz": "3df6f0d01a2c9592104656642f5e78a3"},
        "imagenette2-320",
        split="val",
    ),
    "imagenet_a": PublishedSet(
        _BERKELEY,
        {"imagenet-a.tar": "c3e55429088dc681f30d81f4726b6595"},
        "imagenet-a",
        restricted=True,
    ),
    "imagenet_o": PublishedSet(
        _BERKELEY,
        {"imagenet-o.tar": "86bd7a50c1c4074fb18fc5f219d6d50b"},
        "imagenet-o",
        restricted=True,
        outliers=True,
    ),
    "imagenet_r": PublishedSet(
        _BERKELEY,
        {"imagenet-r.tar": "a61312130a589d0ca1a8fca1f2bd3337"},
        "imagenet-r",
        restricted=True,
    ),
    "imagenet_c": PublishedSet(
        "https://zenodo.org/record/2235448/files/",
        {
            "blur.tar": "2d8e81fdd8e07fef67b9334fa635e45c",
            "digital.tar": "89157860d7b10d5797849337ca2e5c03",
            "extra.tar": "d492dfba5fc162d8ec2c3cd8ee672984",
            "noise.tar": "e80562d7f6c3f8834afb1ecf27252745",
            "weather.tar": "33ffea4db4d93fe4a428c40a6ce0c25d",
        },
        "imagenet-c",
        depth=4,  # corruption/severity/class/file
        archives={name: tar for tar, names in _CORRUPTIONS.items() for name in names.split()},
    ),
}


def open_published(
    name: str, where: Path | str, checksums: dict[str, str], offline: bool
) -> Folder | Archives:
    """`where` is a local copy, a mirror, or empty for the publisher. `checksums` replace ours."""
    known = PUBLISHED[name]
    if isinstance(where, Path):
        if where.is_dir() and not any((where / archive).is_file() for archive in known.md5s):
            return Folder(_unpacked(where, known))
    elif where and not _MIRROR.fullmatch(where):
        raise RobustgateError(
            f"The mirror of {name} must be an http or https address with no password or query, "
            "since the source is written into results. Or download it, and give its path."
        )
    first = next(iter(known.md5s))
    place, names = where or known.url, {archive: archive for archive in known.md5s}
    if str(where).lower().endswith(ARCHIVE_SUFFIXES):
        if len(names) > 1:
            raise RobustgateError(f"{name} has several archives. Give the folder that holds them.")
        names[first] = Path(where).name
        place = where.parent if isinstance(where, Path) else where.rpartition("/")[0]
        checksums = {first if tar == names[first] else tar: md5 for tar, md5 in checksums.items()}
    if unknown := sorted(checksums.keys() - known.md5s.keys()):
        raise RobustgateError(f"{name} has no '{unknown[0]}'. {suggest(unknown[0], known.md5s)}")
    md5s = {archive: checksums.get(archive, md5).lower() for archive, md5 in known.md5s.items()}
    home = cache_entry("data", f"{name}-{digest(md5s)[:16]}")

    def file(tar: str) -> LocalArchive | RemoteArchive:
        if isinstance(place, Path):
            return LocalArchive(place / names[tar], md5s[tar])
        folder = RemoteFolder(place, "", offline)
        return RemoteArchive(folder, unquote(names[tar]), md5s[tar], home / tar)

    archives = {tar: Archive(file(tar), home, known.layout) for tar in names}
    return Archives(home / "files", lambda p: archives[known.archives.get(p.split("/")[0], first)])


def _unpacked(folder: Path, known: PublishedSet) -> Path:
    """The user may give the set's own folder, or the one that they unpacked it in."""
    for step in (known.folder, known.split):
        if step and (folder / step).is_dir():
            folder /= step
    return folder
