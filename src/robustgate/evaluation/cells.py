"""Cells: an image under a condition. A suite, and a gate that stops early, only choose cells."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from robustgate.data.labels import match_labels
from robustgate.data.manifest import Manifest, Photo
from robustgate.errors import RobustgateError
from robustgate.evaluation.photo_sets import EvaluationData, PhotoSet
from robustgate.evaluation.rotation import conditions_for
from robustgate.spec.conditions import Condition, Extent, FamilyPlan


@dataclass(frozen=True)
class Labelling:
    """What a set's labels are matched to a model's classes with."""

    source: str
    labels: tuple[str, ...]  # of the whole set, so that a subset is read as the whole is
    only: "Labelling | None" = None  # the labels that the logits are restricted to
    empty: tuple[str, ...] = ()  # the set's folders that gave no photo

    def __hash__(self) -> int:  # every cell looks one up, and there may be thousands of labels
        return hash((self.source, self.only))

    def indices(self, classes: Sequence[str]) -> dict[str, int]:
        return match_labels(self.labels, classes, self.source, self.empty)

    def kept_outputs(self, classes: Sequence[str]) -> tuple[int, ...] | None:
        return tuple(sorted(self.only.indices(classes).values())) if self.only else None


class Image(NamedTuple):
    name: str  # in the table of predictions
    position: int  # in its set's seeded order
    photo: Photo  # the file that is read
    labelling: Labelling
    is_outlier: bool = False  # it belongs to no class


class Cell(NamedTuple):
    image: Image
    condition: Condition


def family_cells(
    plan: FamilyPlan,
    data: EvaluationData,
    classes: Sequence[str],
    seed: int,
    extent: Extent | None = None,
) -> Iterator[Cell]:
    """The cells that a suite asks of one family, or those within `extent`.

    `classes` are the model's: outliers are ranked against the clean photos of their set's classes.
    """
    limit = extent.images if extent else None
    if plan.family not in data.sets:
        per_image = extent.per_image if extent and plan.divisible else None
        labelling = _labelling_of(data.manifest)
        for position, photo in enumerate(data.manifest.photos[: plan.images][:limit]):
            image = Image(photo.path, position, photo, labelling)
            yield from (Cell(image, c) for c in conditions_for(plan, position, seed, per_image))
    for photo_set in data.sets.get(plan.family, ()):
        cells = _set_cells(photo_set, plan.conditions)
        if cells[0].image.is_outlier:  # these mean nothing in part, so they come whole
            yield from cells + _inlier_cells(cells[0], data.manifest, classes)
        else:
            yield from (cell for cell in cells if limit is None or cell.image.position < limit)


def _labelling_of(manifest: Manifest, only: Labelling | None = None) -> Labelling:
    labels = manifest.labels or tuple(photo.label for photo in manifest.photos)
    return Labelling(manifest.source, labels, only, manifest.empty)


def _set_cells(photo_set: PhotoSet, conditions: Sequence[Condition]) -> list[Cell]:
    source, by_name = photo_set.summary.source, {c.name: c for c in conditions}
    labels = photo_set.classes or photo_set.labels
    only = Labelling(source, labels) if photo_set.classes else None
    labelling = Labelling(source, labels, only, photo_set.empty)
    positions: dict[str, int] = {}
    cells = []
    for entry in photo_set.entries:
        condition = by_name[entry.condition]
        position = positions.setdefault(entry.image, len(positions))
        image = Image(entry.image, position, entry.photo, labelling, condition.outliers)
        cells.append(Cell(image, condition))
    return cells


def _inlier_cells(outlier: Cell, manifest: Manifest, classes: Sequence[str]) -> list[Cell]:
    labelling = _labelling_of(manifest, only=outlier.image.labelling.only)
    indices, kept = labelling.indices(classes), set(labelling.kept_outputs(classes) or ())
    inliers = [photo for photo in manifest.photos if indices[photo.label] in kept]
    if not inliers:
        raise RobustgateError(
            f"{outlier.condition.name} is scored against clean photos of its own classes, and "
            f"those from {manifest.source} have none. Use more photos, or other data."
        )
    images = (Image(photo.path, at, photo, labelling) for at, photo in enumerate(inliers))
    return [Cell(image, outlier.condition) for image in images]
