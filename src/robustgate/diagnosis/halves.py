"""The photos in two halves: one to search on, and one that is held out for every figure."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate
from typing import Self

import numpy as np
from numpy.typing import NDArray

from robustgate.data.manifest import Manifest, Photo
from robustgate.evaluation.cells import Cell, family_cells
from robustgate.evaluation.photo_sets import EvaluationData, PhotoSet
from robustgate.evaluation.shards import most_cost
from robustgate.gates.bounds import Floats
from robustgate.results.provenance import DataSummary
from robustgate.spec.conditions import FamilyPlan
from robustgate.storage.files import digest

_MOST_SEARCHED = 500  # photos or groups; any more are held out
_MOST_TURNS = 15  # conditions of one family for a photo


@dataclass(frozen=True, eq=False)
class Cells:
    """Photo by photo in the seeded order, so that the first few are a fair sample."""

    cells: Sequence[Cell]
    groups: Mapping[str, str]  # as in a manifest

    def __len__(self) -> int:
        return len(self.cells)

    @cached_property
    def _observation(self) -> NDArray[np.intp]:
        names = [self.groups.get(cell.image.name, cell.image.name) for cell in self.cells]
        return np.unique(names, return_inverse=True)[1]

    @property
    def observations(self) -> int:
        return len(set(self._observation.tolist()))

    def by_observation(self, scores: Floats) -> Floats:
        """The mean over each photo's cells, or each group's."""
        return np.asarray(np.bincount(self._observation, scores) / np.bincount(self._observation))

    def where(self, kept: Iterable[object]) -> Self:
        return replace(self, cells=[c for c, keep in zip(self.cells, kept, strict=True) if keep])

    def first(self, count: int) -> Self:
        return replace(self, cells=self.cells[:count])

    def up_to(self, observations: int) -> Self:
        """The first cells, until they are of so many photos or groups."""
        _, firsts = np.unique(self._observation, return_index=True)
        return self.first(np.sort(firsts)[observations - 1] + 1)

    def within(self, passes: float) -> Self:
        """As many of the first as one model is sure to answer in so many passes."""
        spent = accumulate(most_cost([cell.condition]) for cell in self.cells)
        return self.where(total <= passes for total in spent)


def split(data: EvaluationData) -> tuple[EvaluationData, EvaluationData]:
    """The search half and the held-out half. No group, and no file's content, is in both."""
    groups, searched = _groups(data), set[str]()
    for images in _images(data):
        names = list(dict.fromkeys(groups.get(name, name) for name, _ in images))
        searched |= set(names[: min(len(names) // 2, _MOST_SEARCHED)])
    everything = [image for images in _images(data) for image in images]
    contents = {photo.sha256 for name, photo in everything if groups.get(name, name) in searched}
    search = {name for name, photo in everything if photo.sha256 in contents}
    return _only(data, search), _only(data, {name for name, _ in everything} - search)


def cells_of(data: EvaluationData, plans: Sequence[FamilyPlan], about: float, seed: int) -> Cells:
    """Each photo takes its turn at a family's conditions, for `about` so many cells a family."""
    cells: list[Cell] = []
    for plan in plans:
        turns = int(np.clip(about / max(len(data.manifest.photos), 1), 1, _MOST_TURNS))
        widened = plan.model_copy(update={"per_image": turns, "complete": 0})
        widened = widened.model_copy(update={"images": None}) if plan.divisible else widened
        names = {condition.name for condition in plan.conditions}
        sets = [
            own.model_copy(update={"entries": entries})
            for own in data.sets.get(plan.family, ())
            if (entries := [entry for entry in own.entries if entry.condition in names])
        ]
        own_data = replace(data, sets={plan.family: sets}) if plan.family in data.sets else data
        cells += family_cells(widened, own_data, (), seed)
    return Cells(sorted(cells, key=lambda cell: cell.image.position), _groups(data))


def _images(data: EvaluationData) -> list[list[tuple[str, Photo]]]:
    """The data's, and those of each set that has photos of its own."""
    sets = (own for family in data.sets.values() for own in family)
    return [
        [(photo.path, photo) for photo in data.manifest.photos],
        *([(entry.image, entry.photo) for entry in own.entries] for own in sets),
    ]


def _groups(data: EvaluationData) -> dict[str, str]:
    summaries = (own.summary for family in data.sets.values() for own in family)
    listings = (*(summary.groups for summary in summaries), data.manifest.groups)
    return {name: group for groups in listings for name, group in groups.items()}


def _only(data: EvaluationData, names: Collection[str]) -> EvaluationData:
    photos = tuple(photo for photo in data.manifest.photos if photo.path in names)
    manifest = data.manifest.model_copy(update={"photos": photos, **_listed(data.manifest, names)})
    sets = {family: [_part(own, names) for own in sets] for family, sets in data.sets.items()}
    return replace(data, manifest=manifest, sets=sets)


def _part(whole: PhotoSet, names: Collection[str]) -> PhotoSet:
    entries = tuple(entry for entry in whole.entries if entry.image in names)
    images = sorted({entry.image for entry in entries})
    facts = {"images": len(images), "sha256": digest(whole.summary.sha256, images)}
    summary = whole.summary.model_copy(update=facts | _listed(whole.summary, names))
    return whole.model_copy(update={"entries": entries, "summary": summary})


def _listed(photos: Manifest | DataSummary, names: Collection[str]) -> dict[str, object]:
    """The groups and the columns of these photos alone."""

    def kept(values: Mapping[str, str]) -> dict[str, str]:
        return {name: value for name, value in values.items() if name in names}

    columns = {column: kept(values) for column, values in photos.columns.items()}
    return {"groups": kept(photos.groups), "columns": columns}
