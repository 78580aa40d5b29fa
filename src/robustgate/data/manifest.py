"""The manifest: a seeded subset of a source, with the hash of every photo."""

import hashlib
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from robustgate import files
from robustgate.data.decoding import UnreadableImageError, decode_video, verify
from robustgate.data.folders import VIDEOS, has_suffix
from robustgate.data.sources import LabelledFile, Source
from robustgate.errors import RobustgateError, counted
from robustgate.results.provenance import DataSummary, Duplicate
from robustgate.spec.records import Document, Record

_MOST_FAULTS_SHOWN = 1000


class Photo(Record):
    path: str
    label: str
    sha256: str

    def read(self, root: Path) -> bytes:
        content = (root / self.path).read_bytes()
        if hashlib.sha256(content).hexdigest() != self.sha256:
            raise RobustgateError(
                f"{root / self.path} has changed since the manifest was made. Run again."
            )
        return content


class Manifest(Document):
    source: str
    available: int
    duplicates: tuple[Duplicate, ...]
    photos: tuple[Photo, ...]

    def summary(self) -> DataSummary:
        return DataSummary(
            source=self.source,
            sha256=files.digest([(p.path, p.label, p.sha256) for p in self.photos]),
            images=len(self.photos),
            available=self.available,
            duplicates=self.duplicates,
        )


def pull_manifest(
    source: Source, images: int | None, seed: int, *, decode: bool = True
) -> Manifest:
    """Hash the first `images` distinct photos in seeded order, and read no others."""
    waiting = seeded_order(source.everything, seed)
    available = len(waiting)
    wanted = available if images is None else images
    if not 1 <= wanted <= available:
        raise RobustgateError(
            f"images is {wanted:,}, but {source.text} has {counted(available, 'photo')}. "
            f"Ask for 1 to {available:,}, or for all."
        )
    by_hash: dict[str, Photo] = {}
    duplicates: list[Duplicate] = []
    while waiting and (short := wanted - len(by_hash)):
        taken, waiting = waiting[:short], waiting[short:]
        for photo in pull_photos(source, taken, decode=decode):
            if (first := by_hash.setdefault(photo.sha256, photo)) is not photo:
                duplicates.append(Duplicate(path=photo.path, of=first.path))
    return Manifest(
        source=source.text,
        available=available,
        duplicates=tuple(duplicates),
        photos=tuple(by_hash.values()),
    )


def pull_photos(source: Source, wanted: Sequence[LabelledFile], *, decode: bool) -> list[Photo]:
    """With `decode`, each file is also tried, to list all bad ones before a model runs."""
    source.files.fetch([file.path for file in wanted])
    with ThreadPoolExecutor() as pool:
        found = list(pool.map(partial(_inspect, root=source.files.root, decode=decode), wanted))
    if faults := sorted(fault for fault in found if isinstance(fault, str)):
        raise RobustgateError(
            f"{counted(len(faults), 'file')} in {source.text} cannot be used. Restore or remove:"
            + "".join(f"\n  {fault}" for fault in faults[:_MOST_FAULTS_SHOWN])
        )
    return [photo for photo in found if isinstance(photo, Photo)]


def seeded_order(labelled: Sequence[LabelledFile], seed: int) -> list[LabelledFile]:
    """Shuffle so that every prefix holds each class in proportion, give or take a photo or two.

    Each class is shuffled by a hash of its paths, then spaced evenly along [0, 1) from a random
    offset. Hashing paths, not content, means that a subset is chosen without reading the rest.
    """
    by_class: defaultdict[str, list[LabelledFile]] = defaultdict(list)
    for file in labelled:
        by_class[file.label].append(file)
    placed = []
    for label, members in by_class.items():
        offset = int(files.digest(seed, "class", label)[:12], 16) / 16**12
        members.sort(key=lambda file: files.digest(seed, file.path))
        placed += [((rank + offset) / len(members), file) for rank, file in enumerate(members)]
    return [file for _, file in sorted(placed)]


def _inspect(file: LabelledFile, root: Path, decode: bool) -> Photo | str:
    """The photo, or what is wrong with it."""
    try:
        if decode and has_suffix(file.path, VIDEOS):
            decode_video((root / file.path).read_bytes())
        elif decode:
            verify(root / file.path)
        return Photo(path=file.path, label=file.label, sha256=files.sha256_of(root / file.path))
    except UnreadableImageError as error:
        return f"{file.path}: {error}"
    except OSError as error:
        return f"{file.path}: {error.strerror}"
