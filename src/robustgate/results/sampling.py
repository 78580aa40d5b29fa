"""Samples: for a group of conditions, the cells that a sequential test takes, and their order.

The order follows from the seed alone. A run chooses only how far to go in each sample, so what it
has seen cannot change which cells a check is judged on. Samples overlap where they can, so that the
cells of the corruptions' mean also serve each corruption's own check.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from robustgate.results.metrics import Metric
from robustgate.results.outcomes import Outcomes, Scores
from robustgate.results.provenance import DataSummary, Provenance
from robustgate.spec.conditions import Condition, Extent, FamilyPlan
from robustgate.spec.rotation import conditions_for
from robustgate.storage.files import digest

Indices = NDArray[np.intp]
# What each photo gets: a few of the conditions, all of them, or those that the suite gives it.
Coverage = Literal["few", "all", "suite"]

NOTHING = Extent(images=0, per_image=1)
# A pass spent on a new photo tells more than one spent on the same photo again.
_MOST_CONDITIONS_AT_FIRST = 5
_MORE_CONDITIONS = (1, 3, 9)  # as multiples of the first number, once the photos have run out


@dataclass(frozen=True, eq=False)
class Sample:
    name: str
    conditions: tuple[Condition, ...]
    photos: list[str]
    groups: Indices  # for each photo, ascending: the observation that it is part of
    # Conditions by photos. A cell is in an extent if its turn is below `per_image`.
    turns: NDArray[np.int16]
    depths: tuple[int, ...] = (1,)  # the values of `per_image` that it goes through

    def cells(self, extent: Extent) -> Iterator[tuple[str, Condition]]:
        for photo, condition in np.argwhere(self.turns.T[: extent.images] < extent.per_image):
            yield self.photos[photo], self.conditions[condition]

    def first(self, photos: int) -> Extent:
        """So many photos, and the rest of the last one's group."""
        last = self.groups[min(photos, len(self.photos)) - 1]
        images = int(np.searchsorted(self.groups, last, side="right"))
        return Extent(images=images, per_image=self.depths[0])

    def is_complete(self, extent: Extent) -> bool:
        return extent.images == len(self.photos)

    def columns(self, outcomes: Outcomes) -> Indices:
        """Where each photo is among the outcomes' images; -1 if it has not been measured."""
        return np.array([outcomes.index.get(photo, -1) for photo in self.photos], np.intp)

    def positions(self, photos: Iterable[str] | None) -> Indices:
        """Of those among these that it has, ascending. With None, of all its own."""
        if photos is None:
            return np.arange(len(self.photos))
        return np.array(sorted(self._index[p] for p in photos if p in self._index), np.intp)

    @cached_property
    def _index(self) -> dict[str, int]:
        return {photo: position for position, photo in enumerate(self.photos)}

    def select(self, scores: Scores, positions: Indices, extent: Extent) -> Scores:
        """`scores` has a column for each position, and a row for each condition or for them all."""
        chosen = self.turns[:, positions] < extent.per_image
        return np.where(chosen if len(scores) > 1 else chosen.all(axis=0), scores, np.nan)

    def restrict(self, outcomes: Outcomes, extent: Extent) -> Outcomes:
        """Without the rows of its conditions that other samples asked for."""
        if self.is_complete(extent) and not self.turns.any():
            return outcomes
        wanted = np.zeros((len(self.conditions), len(outcomes.images) + 1), bool)
        part = slice(extent.images)
        wanted[:, self.columns(outcomes)[part]] = self.turns[:, part] < extent.per_image
        return outcomes.within(dict(zip((c.name for c in self.conditions), wanted, strict=True)))


class Samples:
    """Those of one run. Its provenance must list the photos."""

    def __init__(self, provenance: Provenance) -> None:
        self._provenance = provenance
        self._orders = {plan.family: _Order(plan, provenance) for plan in provenance.families}
        self._divisible = {plan.family for plan in provenance.families if plan.divisible}
        self._made: dict[str, Sample] = {}

    def of(self, metric_name: str, metric: Metric, *, as_in_suite: bool = False) -> Sample:
        """A threshold is on the figure that the suite gives, so it takes the suite's own cells."""
        name = metric_name.rpartition("/")[0]
        coverage: Coverage = "all"
        if metric.conditions[0].family in self._divisible:
            coverage = "suite" if as_in_suite else "all" if metric.definition.needs_all else "few"
            name += "" if coverage == "few" else f" ({coverage})"
        if name not in self._made:
            self._made[name] = self._make(name, metric, coverage)
        return self._made[name]

    def _make(self, name: str, metric: Metric, coverage: Coverage) -> Sample:
        conditions, order = metric.conditions, self._orders[metric.conditions[0].family]
        data, plan = self._provenance.photos_of(conditions[0]), order.plan
        photos = [path for path, _ in data.photos[: plan.images]]
        turns = np.zeros((len(conditions), len(photos)), np.int16)
        sooner, depths = np.zeros(len(photos), np.intp), [1]
        if coverage != "all":
            rows = [plan.conditions.index(condition) for condition in conditions]
            if coverage == "suite":
                turns[~order.in_suite[rows]] = 1
            else:
                at_first = min(plan.turns, _MOST_CONDITIONS_AT_FIRST)
                turns[:] = order.turns[rows].argsort(axis=0).argsort(axis=0)
                # First the photos that get one of these conditions for the whole family's sake.
                sooner = order.turns[rows].min(axis=0) // at_first
                depth = math.ceil(at_first * len(rows) / len(plan.conditions))
                depths = sorted({min(depth * more, len(rows)) for more in _MORE_CONDITIONS})
        leaders = _leaders(photos, data)
        chosen = np.lexsort((leaders, sooner[leaders]))
        groups = np.cumsum(np.diff(leaders[chosen], prepend=leaders[chosen[0]]) != 0)
        ordered = [photos[position] for position in chosen]
        return Sample(name, conditions, ordered, groups, turns[:, chosen], tuple(depths))


@dataclass(frozen=True)
class _Order:
    """The order in which each photo gets one family's conditions. Both are conditions by photos."""

    plan: FamilyPlan
    provenance: Provenance

    @cached_property
    def in_suite(self) -> NDArray[np.bool_]:
        plan, photos = self.plan, len(self.provenance.data.photos[: self.plan.images])
        rows = {condition.name: row for row, condition in enumerate(plan.conditions)}
        chosen = np.zeros((len(rows), photos), bool)
        for photo in range(photos):
            own = conditions_for(plan, photo, self.provenance.seed)
            chosen[[rows[condition.name] for condition in own], photo] = True
        return chosen

    @cached_property
    def turns(self) -> Indices:
        """The suite's conditions come first, so that a whole evaluation's rows are used again."""
        rng = np.random.default_rng(int(digest(self.provenance.seed, self.plan.family)[:16], 16))
        priorities = rng.random(self.in_suite.shape[::-1]).T - self.in_suite
        return np.asarray(priorities.argsort(axis=0).argsort(axis=0))


def _leaders(photos: list[str], data: DataSummary) -> Indices:
    """For each photo, the position at which its group is taken.

    That is the position of the member whose name sorts first. The earliest member's would put large
    groups before small ones.
    """
    members = defaultdict(list)
    for position, photo in enumerate(photos):
        members[data.groups.get(photo, photo)].append(position)
    leaders = np.empty(len(photos), np.intp)
    for positions in members.values():
        leaders[positions] = min(positions, key=photos.__getitem__)
    return leaders
