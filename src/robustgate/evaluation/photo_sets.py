"""All the photos of an evaluation: the data, shifted sets, and released ImageNet-C and -P."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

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
from robustgate.results.provenance import DataSummary
from robustgate.spec.conditions import Condition, FamilyPlan
from robustgate.spec.records import Record
from robustgate.spec.rotation import conditions_for
from robustgate.spec.run_config import RunConfig
from robustgate.storage.files import digest

OpenSource = Callable[[str], Source]


class SetFile(Record):
    image: str  # the source photo, which has a file for each released condition
    condition: str
    photo: Photo


class PhotoSet(Record):
    name: str  # a data set's condition, or a released family
    summary: DataSummary
    labels: tuple[str, ...] = ()  # of the whole set
    empty: tuple[str, ...] = ()  # its folders that gave no photo
    classes: tuple[str, ...] | None = None  # the labels that logits are restricted to
    entries: tuple[SetFile, ...]


@dataclass(frozen=True)
class EvaluationData:
    manifest: Manifest
    sets: Mapping[str, Sequence[PhotoSet]]  # for the families that have photos of their own
    open: OpenSource = open_source  # knows the folder that a source's path starts from


def pull_data(
    source: str, plans: Sequence[FamilyPlan], config: RunConfig, opener: OpenSource = open_source
) -> EvaluationData:
    opened = opener(source).without_labels() if config.unlabelled else opener(source)
    manifest = pull_manifest(
        opened, config.images, config.seed, skip_unreadable=config.skip_unreadable
    )
    sets = {plan.family: pull_sets(plan, config, opener) for plan in plans}
    return EvaluationData(manifest, {family: own for family, own in sets.items() if own}, opener)


def pull_sets(
    plan: FamilyPlan, config: RunConfig, opener: OpenSource = open_source, *, decode: bool = True
) -> tuple[PhotoSet, ...]:
    """Each set gives as many photos as were asked for, if it has them."""
    limits = [limit for limit in (config.images, plan.images) if limit is not None]
    config = config.model_copy(update={"images": min(limits, default=None)})
    if plan.family == "dataset":
        return tuple(_shifted(c, opener(str(c.source)), config, decode) for c in plan.conditions)
    released = next((c.source for c in plan.conditions if c.source), None)
    return (_released(plan, opener(released), config, decode),) if released else ()


def _shifted(condition: Condition, source: Source, config: RunConfig, decode: bool) -> PhotoSet:
    available = len(source.everything)
    images = min(config.images or available, available)
    manifest = pull_manifest(
        source, images, config.seed, decode=decode, skip_unreadable=config.skip_unreadable
    )
    summary, classes = manifest.summary(), None
    if source.name in PUBLISHED and PUBLISHED[source.name].restricted:
        # From the whole set: a subset's fewer classes would make the task easier.
        classes = manifest.labels
        restricted = {"classes": len(classes), "sha256": digest(summary.sha256, classes)}
        summary = summary.model_copy(update=restricted)
    entries = tuple(
        SetFile(image=p.path, condition=condition.name, photo=p) for p in manifest.photos
    )
    return PhotoSet(
        name=condition.name,
        summary=summary,
        labels=manifest.labels,
        empty=manifest.empty,
        classes=classes,
        entries=entries,
    )


def _released(plan: FamilyPlan, source: Source, config: RunConfig, decode: bool) -> PhotoSet:
    """Every condition's folder has the same photos, so only the first is listed."""

    def folder(condition: Condition) -> str:
        return f"{condition.name.partition('/')[2]}/"

    order = seeded_order(source.labelled(folder(plan.conditions[0])), config.seed)
    wanted = {
        LabelledFile(folder(condition) + file.path, file.label): (file.path, condition.name)
        for position, file in enumerate(order[: config.images])
        for condition in conditions_for(plan, position, config.seed)
    }
    photos, skipped = pull_photos(
        source, list(wanted), decode=decode, skip_unreadable=config.skip_unreadable
    )
    places = {file.path: place for file, place in wanted.items()}
    # One bad file takes its photo's others with it, so that every photo has all its conditions.
    spoilt = {places[file.path][0] for file in skipped}
    entries = tuple(
        SetFile(image=image, condition=condition, photo=photo)
        for photo in photos
        for image, condition in [places[photo.path]]
        if image not in spoilt
    )
    if not entries:
        raise unusable(source, skipped, "That leaves no photo whole. Restore them", len(wanted))
    summary = DataSummary(
        source=source.text,
        sha256=digest([(entry.photo.path, entry.photo.sha256) for entry in entries]),
        images=len(order[: config.images]) - len(spoilt),
        available=len(order),
        duplicates=(),
        skipped=tuple(skipped),
    )
    labels = tuple(sorted({file.label for file in order}))
    return PhotoSet(name=plan.family, summary=summary, labels=labels, entries=entries)
