"""What the models' rows say about each clause: the scores of its photos, paired and grouped."""

from collections.abc import Callable, Mapping
from copy import copy
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np

from robustgate.gates.classes import unshared_photos
from robustgate.gates.clauses import CLEAN_TOP1, Clause
from robustgate.gates.policy import Reference
from robustgate.gates.unlabelled import Labels, possible_differences
from robustgate.results.metrics import Metric, Reading
from robustgate.results.outcomes import Outcomes, Scores
from robustgate.results.photo_scores import across
from robustgate.results.results import Results
from robustgate.results.sampling import NOTHING, Indices, Sample, Samples
from robustgate.spec.conditions import CLEAN, Extent

T = TypeVar("T")


class Paired(NamedTuple):
    """For each observation that both models have a score on."""

    candidate: Scores
    reference: Scores


class Evidence:
    """Whole results are read as they are. Of a sequential run's, a clause reads its own sample.

    `reached` says how far each of the `samples` has been measured. `depth`, where a method takes
    it, reads fewer conditions of each photo than have been.
    """

    def __init__(
        self,
        candidate: Results,
        references: Mapping[Reference, Results],
        labels: Labels,
        samples: Samples | None = None,
        reached: Mapping[str, Extent] | None = None,
    ) -> None:
        self.candidate, self.references, self._labels = candidate, references, labels
        self._samples, self._reached = samples, {} if reached is None else reached
        self.by_group = True
        self._kept: dict[tuple[object, ...], Any] = {}

    @cached_property
    def ungrouped(self) -> "Evidence":
        """The same, with each photo as an observation of its own."""
        other = copy(self)
        other.by_group = False
        return other

    def has_groups(self, clause: Clause) -> bool:
        data = self.candidate.provenance.photos_of(self.metric(clause).conditions[0])
        return self.by_group and bool(data.groups)

    def metric(self, clause: Clause) -> Metric:
        return self.candidate.catalogue[clause.metric]

    def sample(self, clause: Clause) -> Sample | None:
        if self._samples is None:
            return None
        return self._samples.of(clause.metric, self.metric(clause), as_in_suite=clause.is_threshold)

    def columns(self, sample: Sample) -> Indices:
        return self._keep(("columns", sample), lambda: sample.columns(self.candidate.outcomes))

    def extent(self, sample: Sample) -> Extent:
        return self._reached.get(sample.name, NOTHING)

    def is_complete(self, clause: Clause) -> bool:
        """Whether all its photos have been measured."""
        sample = self.sample(clause)
        return sample is None or sample.is_complete(self.extent(sample))

    def photos_left(self, clause: Clause) -> int:
        if (sample := self.sample(clause)) is None:
            return 0
        return int(np.count_nonzero(self._positions(clause, sample) >= self.extent(sample).images))

    def lacks_labels(self, clause: Clause) -> bool:
        return clause.metric == CLEAN_TOP1 and self.candidate.provenance.data.unlabelled

    def reading(self, side: Results, clause: Clause) -> Reading:
        """One model's figure, on all the photos that it has a score for."""
        if (metric := side.catalogue.get(clause.metric)) is None:
            return Reading(np.nan, 0)
        if metric.definition.per_photo:
            return Reading.of(across(self._cells(side, clause, None)))
        if not self.is_complete(clause):  # most of these mean something else on fewer photos
            return Reading(np.nan, 0)
        return metric.read(self.outcomes(side, clause))

    def by_condition(self, side: Results, clause: Clause) -> Scores:
        """For every row that the model has, whichever sample asked for it."""
        return side.catalogue[clause.metric].by_condition(side.outcomes)

    def paired(self, clause: Clause, depth: int | None = None) -> Paired:
        """For a metric that has a score for each photo."""
        scores = np.stack([across(cells) for cells in self._both(clause, depth)])
        return Paired(*self._by_observation(scores, clause))

    def negative_flips(self, clause: Clause, depth: int | None = None) -> Scores:
        """For an accuracy: the share of each observation's answers that have turned wrong."""
        ours, theirs = self._both(clause, depth)
        return np.asarray(
            self._by_observation(across(np.maximum(theirs - ours, 0))[None], clause)[0]
        )

    def possible_differences(self, clause: Clause) -> Scores:
        """Without labels: for each observation, the least and the most that accuracy has risen."""
        reference = self.references[clause.against]
        each = self._keep(
            ("differences", clause.against),
            lambda: possible_differences(self.candidate, reference, self._labels),
        )
        return self._by_observation(_at(each, self._columns(clause)), clause)

    def outcomes(self, side: Results, clause: Clause) -> Outcomes:
        """The rows of a clause on a metric that is not a mean."""
        outcomes = side.outcomes
        if sample := self.sample(clause):
            outcomes = sample.restrict(outcomes, self.extent(sample))
        conditions = (CLEAN, *side.catalogue[clause.metric].conditions)
        if clause.is_margin and (unshared := self._unshared(clause)):
            is_shared = ~np.isin(np.arange(len(outcomes.images)), unshared)
            outcomes = outcomes.within({condition.name: is_shared for condition in conditions})
        if clause.slice is None:
            return outcomes
        columns = np.sort(self._columns(clause))
        return outcomes.only(columns[columns >= 0].astype(np.int32), (c.name for c in conditions))

    def groups(self, clause: Clause, images: list[str]) -> Indices:
        """A number for each image. Those that count as one observation have the same."""
        groups = self.candidate.provenance.photos_of(self.metric(clause).conditions[0]).groups
        numbers: dict[str, int] = {}
        return np.array(
            [numbers.setdefault(groups.get(i, i), len(numbers)) for i in images], np.intp
        )

    def _by_observation(self, scores: Scores, clause: Clause) -> Scores:
        """Each row's mean over the photos of each group. Those that lack any score are left out."""
        scored = ~np.isnan(scores).any(axis=0)
        if not self.has_groups(clause):
            return scores[:, scored]
        data = self.candidate.provenance.photos_of(self.metric(clause).conditions[0])
        images = self.candidate.outcomes.images
        every = self._keep(("groups", data.sha256), lambda: self.groups(clause, images))
        _, groups = np.unique(every[self._columns(clause)[scored]], return_inverse=True)
        return np.stack([np.bincount(groups, row[scored]) for row in scores]) / np.bincount(groups)

    def _both(self, clause: Clause, depth: int | None) -> list[Scores]:
        """Without the photos of a class that one model lacks, on which it can only waver."""
        sides = self.candidate, self.references[clause.against]
        unshared = self._unshared(clause)
        cells = [self._cells(side, clause, depth) for side in sides]
        if not unshared:
            return cells
        left_out = np.isin(self._columns(clause), unshared)
        return [np.where(left_out, np.nan, own) for own in cells]

    def _unshared(self, clause: Clause) -> list[int]:
        sides = self.candidate, self.references[clause.against]
        return self._keep(("unshared", clause.against), lambda: unshared_photos(*sides))

    def _cells(self, side: Results, clause: Clause, depth: int | None) -> Scores:
        every = self._keep((id(side), clause.metric), lambda: self.by_condition(side, clause))
        if (sample := self.sample(clause)) is None:
            return _at(every, self._columns(clause)) if clause.slice else every
        scores = _at(every, self._columns(clause))
        extent = self.extent(sample)
        extent = extent if depth is None else Extent(images=extent.images, per_image=depth)
        return sample.select(scores, self._positions(clause, sample)[: scores.shape[1]], extent)

    def _columns(self, clause: Clause) -> Indices:
        """The clause's photos so far, as indices into the outcomes' images."""
        outcomes = self.candidate.outcomes
        if (sample := self.sample(clause)) is None:
            if clause.slice is None:
                return np.arange(len(outcomes.images))
            images = clause.slice.images
            return self._keep(
                ("slice", images),
                lambda: np.array([outcomes.index.get(image, -1) for image in images], np.intp),
            )
        positions = self._positions(clause, sample)
        return np.asarray(self.columns(sample)[positions[positions < self.extent(sample).images]])

    def _positions(self, clause: Clause, sample: Sample) -> Indices:
        return sample.positions(clause.slice.images if clause.slice else None)

    def _keep(self, key: tuple[object, ...], make: Callable[[], T]) -> T:
        if key not in self._kept:
            self._kept[key] = make()
        kept: T = self._kept[key]
        return kept


def _at(scores: Scores, columns: Indices) -> Scores:
    """NaN where a column is -1."""
    if not scores.size:
        return np.full((len(scores), len(columns)), np.nan)
    found = scores.take(columns, axis=1)
    found[:, columns < 0] = np.nan
    return found
