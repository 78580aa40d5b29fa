"""The photos that a suite reads besides the data: shifted sets, and released ImageNet-C and -P."""

from pathlib import Path
from typing import NamedTuple

from robustgate.data.manifest import (
    Manifest,
    Photo,
    pull_manifest,
    pull_photos,
    seeded_order,
    unusable,
)
from robustgate.data.published import PUBLISHED
from robustgate.data.sources import LabelledFile, Source, open_source
from robustgate.evaluation.rotation import conditions_for
from robustgate.results.provenance import DataSummary
from robustgate.spec.conditions import Condition, FamilyPlan
from robustgate.spec.records import Record
from robustgate.storage.files import digest


class Entry(Record):
    image: str  # the source photo, which has a file for each released condition
    condition: str
    photo: Photo


class PhotoSet(Record):
    name: str  # a data set's condition, or a released family
    summary: DataSummary
    labels: tuple[str, ...] = ()  # of the whole set
    classes: tuple[str, ...] | None = None  # the labels that logits are restricted to
    entries: tuple[Entry, ...]


class Pull(NamedTuple):
    images: int | None
    seed: int
    elsewhere: Path | None = None  # where else to look for a relative path
    decode: bool = True
    skip_unreadable: bool = False
    offline: bool = False

    def manifest(self, source: Source) -> Manifest:
        return pull_manifest(
            source, self.images, self.seed, decode=self.decode, skip_unreadable=self.skip_unreadable
        )


def pull_sets(plan: FamilyPlan, pull: Pull) -> tuple[PhotoSet, ...]:
    """Each set gives as many photos as were asked for, if it has them."""
    limits = [limit for limit in (pull.images, plan.images) if limit is not None]
    pull = pull._replace(images=min(limits, default=None))
    if plan.family == "dataset":
        return tuple(_shifted(condition, pull) for condition in plan.conditions)
    return (_released(plan, pull),) if any(c.source for c in plan.conditions) else ()


def _shifted(condition: Condition, pull: Pull) -> PhotoSet:
    source = open_source(str(condition.source), pull.elsewhere, offline=pull.offline)
    everything = source.everything
    images = min(pull.images or len(everything), len(everything))
    manifest = pull_manifest(
        source, images, pull.seed, decode=pull.decode, skip_unreadable=pull.skip_unreadable
    )
    summary, classes = manifest.summary(), None
    if source.name in PUBLISHED and PUBLISHED[source.name].restricted:
        # From the whole set: a subset's fewer classes would make the task easier.
        classes = manifest.labels
        restricted = {"classes": len(classes), "sha256": digest(summary.sha256, classes)}
        summary = summary.model_copy(update=restricted)
    entries = tuple(Entry(image=p.path, condition=condition.name, photo=p) for p in manifest.photos)
    return PhotoSet(
        name=condition.name,
        summary=summary,
        labels=manifest.labels,
        classes=classes,
        entries=entries,
    )


def _released(plan: FamilyPlan, pull: Pull) -> PhotoSet:
    """Every condition's folder has the same photos, so only the first is listed."""

    def folder(condition: Condition) -> str:
        return f"{condition.name.partition('/')[2]}/"

    source = open_source(str(plan.conditions[0].source), pull.elsewhere, offline=pull.offline)
    order = seeded_order(source.labelled(folder(plan.conditions[0])), pull.seed)
    wanted = {
        LabelledFile(folder(condition) + file.path, file.label): (file.path, condition.name)
        for position, file in enumerate(order[: pull.images])
        for condition in conditions_for(plan, position, pull.seed)
    }
    photos, skipped = pull_photos(
        source, list(wanted), decode=pull.decode, skip_unreadable=pull.skip_unreadable
    )
    places = {file.path: place for file, place in wanted.items()}
    # One bad file takes its photo's others with it, so that every photo has all its conditions.
    spoilt = {places[file.path][0] for file in skipped}
    entries = tuple(
        Entry(image=image, condition=condition, photo=photo)
        for photo in photos
        for image, condition in [places[photo.path]]
        if image not in spoilt
    )
    if not entries:
        raise unusable(source, skipped, "That leaves no photo whole. Restore them", len(wanted))
    summary = DataSummary(
        source=source.text,
        sha256=digest([(entry.photo.path, entry.photo.sha256) for entry in entries]),
        images=len(order[: pull.images]) - len(spoilt),
        available=len(order),
        duplicates=(),
        skipped=tuple(skipped),
    )
    labels = tuple(sorted({file.label for file in order}))
    return PhotoSet(name=plan.family, summary=summary, labels=labels, entries=entries)
