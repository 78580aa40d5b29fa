"""The manifest: a seeded subset of a source, with the hash of every photo."""

import hashlib
import logging
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from pydantic import Field

from robustgate.data.decoding import UnreadableImageError, decode_video, verify
from robustgate.data.file_kinds import LFS_POINTER, RAW, has_suffix, read_head
from robustgate.data.groups import GROUP, Likeness, groups_by_column, likeness, near_duplicates
from robustgate.data.sources import NO_LABEL, LabelledFile, Source
from robustgate.errors import RobustgateError, counted, listing
from robustgate.results.provenance import DataSummary, Duplicate, Skipped
from robustgate.spec.records import Document, Record
from robustgate.storage import files

logger = logging.getLogger(__name__)

_MOST_FAULTS_SHOWN = 1000
_MORE_TRIED = 10  # of a class that has lost every photo that was drawn


class Photo(Record):
    path: str
    label: str
    sha256: str
    is_transparent: bool = False  # known only if it was decoded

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
    labels: tuple[str, ...] = ()  # of the whole source, which the subset may not all have
    empty: tuple[str, ...] = ()  # its folders that gave no photo
    duplicates: tuple[Duplicate, ...]
    skipped: tuple[Skipped, ...] = ()
    columns: dict[str, dict[str, str]] = Field(default_factory=dict)
    groups: dict[str, str] = Field(default_factory=dict)
    has_group_column: bool = False
    photos: tuple[Photo, ...]

    def summary(self) -> DataSummary:
        return DataSummary(
            source=self.source,
            sha256=files.digest([(p.path, p.label, p.sha256) for p in self.photos]),
            images=len(self.photos),
            available=self.available,
            duplicates=self.duplicates,
            skipped=self.skipped,
            columns=self.columns,
            groups=self.groups,
            has_group_column=self.has_group_column,
            has_transparency=any(photo.is_transparent for photo in self.photos),
            unlabelled=self.labels == (NO_LABEL,),
        )


def pull_manifest(
    source: Source,
    images: int | None,
    seed: int,
    *,
    decode: bool = True,
    skip_unreadable: bool = False,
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
    skipped: list[Skipped] = []
    likenesses: dict[str, Likeness] = {}
    while waiting and len(by_hash) < wanted:
        short = wanted - len(by_hash)
        taken, waiting = waiting[:short], waiting[short:]
        photos, bad = pull_photos(
            source, taken, decode=decode, skip_unreadable=skip_unreadable, likenesses=likenesses
        )
        skipped += bad
        for photo in photos:
            first = by_hash.setdefault(photo.sha256, photo)
            if first is not photo:
                duplicates.append(Duplicate(path=photo.path, of=first.path))
    if not by_hash:
        raise unusable(source, skipped, "That leaves none. Restore them", of=len(skipped))
    labels = sorted({file.label for file in source.everything})
    absent = sorted(set(labels) - {photo.label for photo in by_hash.values()})
    if absent and (skipped or duplicates):
        _require_usable(source, absent, waiting, by_hash, skipped, duplicates)
    if absent and decode:
        logger.warning(
            "%s: a subset of %s has none labelled %s. Raise images to measure every class.",
            *(source.text, counted(len(by_hash), "photo"), listing(absent)),
        )
    columns = source.columns(photo.path for photo in by_hash.values())
    groups = groups_by_column(columns.get(GROUP, {}))
    if decode and GROUP not in columns:
        groups = _near_duplicates(by_hash.values(), likenesses)
    return Manifest(
        source=source.text,
        available=available,
        labels=tuple(labels),
        empty=source.empty,
        duplicates=tuple(duplicates),
        skipped=tuple(skipped),
        columns=columns,
        groups=groups,
        has_group_column=GROUP in columns,
        photos=tuple(by_hash.values()),
    )


def _near_duplicates(photos: Iterable[Photo], likenesses: Mapping[str, Likeness]) -> dict[str, str]:
    """Photos that look alike and have different labels are what a classifier must tell apart."""
    by_label: defaultdict[str, dict[str, Likeness]] = defaultdict(dict)
    for photo in photos:
        if photo.path in likenesses:
            by_label[photo.label][photo.path] = likenesses[photo.path]
    found = (near_duplicates(own) for own in by_label.values() if len(own) > 1)
    return {path: group for groups in found for path, group in groups.items()}


def _require_usable(
    source: Source,
    absent: Collection[str],
    waiting: Sequence[LabelledFile],
    hashes: Collection[str],
    skipped: Sequence[Skipped],
    duplicates: Sequence[Duplicate],
) -> None:
    """A small subset may miss a class by bad luck, but skipping must not take a whole one away."""
    faults = {file.path: file.fault for file in skipped}
    faults |= {file.path: f"it has the same bytes as {file.of}" for file in duplicates}
    lost = {file.label: file.path for file in source.everything if file.path in faults}
    for label in sorted(lost.keys() & set(absent)):
        more = [file for file in waiting if file.label == label][:_MORE_TRIED]
        photos, _ = pull_photos(source, more, decode=bool(skipped), skip_unreadable=bool(skipped))
        if all(photo.sha256 in hashes for photo in photos):
            raise RobustgateError(
                f"{source.text} gives no usable photo labelled '{label}', so that class would go "
                f"unmeasured ({lost[label]}: {faults[lost[label]]}). Restore or convert its "
                "photos, or remove them to do without the class."
            )


def pull_photos(
    source: Source,
    wanted: Sequence[LabelledFile],
    *,
    decode: bool,
    skip_unreadable: bool = False,
    likenesses: dict[str, Likeness] | None = None,
) -> tuple[list[Photo], list[Skipped]]:
    """With `decode`, each file is also tried, to list all bad ones before a model runs.

    Skipping always decodes, since which files are bad then decides the subset. Each photo that is
    decoded is added to `likenesses`, by its path.
    """
    source.files.refresh([file.path for file in wanted])
    inspect = partial(
        _inspect, source=source, decode=decode or skip_unreadable, likenesses=likenesses
    )
    with ThreadPoolExecutor() as pool:
        found = list(pool.map(inspect, wanted))
    bad = [file for file in found if isinstance(file, Skipped)]
    if bad and not skip_unreadable:
        remedy = "Restore, convert or remove them, or set skip_unreadable (--skip-unreadable)"
        raise unusable(source, bad, remedy, of=len(wanted))
    return [photo for photo in found if isinstance(photo, Photo)], bad


def unusable(source: Source, bad: Sequence[Skipped], remedy: str, of: int) -> RobustgateError:
    """`of` is the number of files that were tried."""
    is_absent = len(bad) == of and not any((source.files.root / f.path).exists() for f in bad)
    if is_absent and source.label_file:
        return RobustgateError(
            f"The photos that {source.label_file.shown} lists are not there, such as "
            f"{bad[0].path}. Paths start from its own folder; to name another, or an archive, "
            "write PHOTOS,LABEL_FILE."
        )
    faults = sorted(f"\n{file.path}: {file.fault}" for file in bad)
    return RobustgateError(
        f"{counted(len(bad), 'file')} in {source.text} cannot be used. {remedy}:"
        + "".join(faults[:_MOST_FAULTS_SHOWN])
    )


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


def _inspect(
    file: LabelledFile, source: Source, decode: bool, likenesses: dict[str, Likeness] | None
) -> Photo | Skipped:
    """The photo, or what is wrong with it."""
    root, is_transparent = source.files.root, False
    try:
        if decode and source.videos:
            decode_video((root / file.path).read_bytes())
        elif decode and has_suffix(file.path, RAW):  # Pillow would read the thumbnail of many
            raise UnreadableImageError("it is a camera's raw file; convert it")
        elif decode:
            preview, is_transparent = verify(root / file.path)
            if likenesses is not None:
                likenesses[file.path] = likeness(preview)
        sha256 = files.sha256_of(root / file.path)
        return Photo(path=file.path, label=file.label, sha256=sha256, is_transparent=is_transparent)
    except UnreadableImageError as error:
        if (read_head(root / file.path) or b"").startswith(LFS_POINTER):  # never one to skip
            raise RobustgateError(
                f"In {source.text}, {file.path} is a Git LFS pointer, not the photo. Run git lfs "
                "pull; in GitHub Actions, give the checkout lfs: true."
            ) from None
        return Skipped(path=file.path, fault=str(error))
    except OSError as error:
        return Skipped(path=file.path, fault=str(error.strerror))
