"""From conditions and photos to shards: the unit that is run and cached."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from robustgate.data.labels import match_labels
from robustgate.data.manifest import Manifest, Photo
from robustgate.errors import RobustgateError
from robustgate.evaluation.rotation import conditions_for
from robustgate.evaluation.sets import PhotoSet
from robustgate.spec.conditions import Condition, Family, FamilyPlan

# Shards are cut at multiples of this, so a larger run finds a smaller one's whole shards cached.
SHARD_IMAGES = 50


@dataclass(frozen=True)
class Task:
    image: str
    source: str
    photo: Photo
    label: int | None  # None for an outlier
    conditions: tuple[Condition, ...]


@dataclass(frozen=True)
class Shard:
    """One family's work on one block of photos."""

    family: Family
    block: tuple[str, int]  # shards of one block have the same photos, and are run together
    tasks: tuple[Task, ...]
    classes: tuple[int, ...] | None = None  # the outputs that logits are restricted to


def cut_shards(
    plan: FamilyPlan,
    manifest: Manifest,
    sets: Sequence[PhotoSet],
    classes: Sequence[str],
    seed: int,
) -> Iterator[Shard]:
    """`sets` are this family's own photos, if it has any; `classes` are the model's."""
    named = manifest.labels or [photo.label for photo in manifest.photos]
    labels = match_labels(named, classes, manifest.source)

    def on_data(photo: Photo, conditions: tuple[Condition, ...]) -> Task:
        return Task(photo.path, manifest.source, photo, labels[photo.label], conditions)

    if not sets and plan.conditions:
        photos = enumerate(manifest.photos[: plan.images])
        tasks = [on_data(photo, conditions_for(plan, at, seed)) for at, photo in photos]
        yield from _cut(plan.family, "", tasks)
    for photo_set in sets:
        tasks, kept = _own_tasks(photo_set, plan.conditions, classes)
        yield from _cut(plan.family, photo_set.name, tasks, kept)
        if tasks[0].label is None:
            inliers = [p for p in manifest.photos if labels[p.label] in (kept or ())]
            if not inliers:
                raise RobustgateError(
                    f"{photo_set.name} is scored against clean photos of its own classes, and "
                    f"those from {manifest.source} have none. Use more photos, or other data."
                )
            tasks = [on_data(photo, tasks[0].conditions) for photo in inliers]
            yield from _cut(plan.family, f"{photo_set.name}, clean", tasks, kept)


def _own_tasks(
    photo_set: PhotoSet, conditions: Iterable[Condition], classes: Sequence[str]
) -> tuple[list[Task], tuple[int, ...] | None]:
    source, by_name = photo_set.summary.source, {c.name: c for c in conditions}
    named = (
        photo_set.classes or photo_set.labels or [entry.photo.label for entry in photo_set.entries]
    )
    labels = match_labels(named, classes, source)
    tasks = []
    for entry in photo_set.entries:
        condition = by_name[entry.condition]
        label = None if condition.outliers else labels[entry.photo.label]
        tasks.append(Task(entry.image, source, entry.photo, label, (condition,)))
    return tasks, tuple(sorted(labels.values())) if photo_set.classes else None


def _cut(
    family: Family, photos: str, tasks: list[Task], classes: tuple[int, ...] | None = None
) -> Iterator[Shard]:
    for number, start in enumerate(range(0, len(tasks), SHARD_IMAGES)):
        yield Shard(family, (photos, number), tuple(tasks[start : start + SHARD_IMAGES]), classes)
