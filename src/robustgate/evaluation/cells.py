"""Cells: an image under a condition. A suite, and a gate that stops early, only choose cells."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from robustgate.data.labels import match_labels
from robustgate.data.manifest import Manifest, Photo
from robustgate.errors import RobustgateError
from robustgate.evaluation.photo_sets import EvaluationData, PhotoSet
from robustgate.spec.conditions import Condition, FamilyPlan
from robustgate.spec.rotation import conditions_for


@dataclass(frozen=True)
class Labelling:
    """What a set's labels are matched to a model's classes with."""

    source: str
    labels: tuple[str, ...]  # of the whole set, so that a subset is read as the whole is
    only: "Labelling | None" = None  # the labels that the logits are restricted to
    empty: tuple[str, ...] = ()  # the set's folders that gave no photo

    def __hash__(self) -> int:  # every cell looks one up, and there may be thousands of labels
        return hash((self.source, self.only))

    def indices(self, classes: Sequence[str], others: Collection[str] = ()) -> dict[str, int]:
        """`others` are the classes of the models beside this one. It may lack those labels."""
        lacked = set(others) - set(classes)
        labels = [label for label in self.labels if label not in lacked] or self.labels
        return match_labels(labels, classes, self.source, self.empty) if any(labels) else {}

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
    plan: FamilyPlan, data: EvaluationData, classes: Sequence[str], seed: int
) -> Iterator[Cell]:
    """The cells that a suite asks of one family.

    `classes` are the model's: outliers are ranked against the clean photos of their set's classes.
    """
    if plan.family not in data.sets:
        for image in images_of(data.manifest)[: plan.images]:
            yield from (Cell(image, c) for c in conditions_for(plan, image.position, seed))
    for photo_set in data.sets.get(plan.family, ()):
        cells = set_cells(photo_set, plan.conditions)
        if cells[0].image.is_outlier:  # these mean nothing in part, so they come whole
            yield from cells + _inlier_cells(cells[0], data.manifest, classes)
        else:
            yield from (cell for cell in cells if cell.image.position < (plan.images or len(cells)))


def images_of(manifest: Manifest) -> list[Image]:
    labelling = _labelling_of(manifest)
    return [Image(photo.path, at, photo, labelling) for at, photo in enumerate(manifest.photos)]


def _labelling_of(manifest: Manifest, only: Labelling | None = None) -> Labelling:
    labels = manifest.labels or tuple(photo.label for photo in manifest.photos)
    return Labelling(manifest.source, labels, only, manifest.empty)


def set_cells(photo_set: PhotoSet, conditions: Sequence[Condition]) -> list[Cell]:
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
    inliers = [photo for photo in manifest.photos if indices.get(photo.label) in kept]
    if not inliers:
        raise RobustgateError(
            f"{outlier.condition.name} is scored against clean photos of its own classes, and "
            f"those from {manifest.source} have none. Use more photos, or other data."
        )
    images = (Image(photo.path, at, photo, labelling) for at, photo in enumerate(inliers))
    return [Cell(image, outlier.condition) for image in images]
