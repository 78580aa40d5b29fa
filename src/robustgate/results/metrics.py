"""The metrics' names, and which of them a set of conditions gives."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from typing import Any, NamedTuple, Self

import numpy as np

from robustgate.results import aggregates, photo_scores
from robustgate.results.outcomes import Outcomes, Scores
from robustgate.spec.conditions import Condition, Family, FamilyPlan

HEADLINES = (
    *("clean/top1", "corruption/top1", "corruption/mce", "perturbation/flip_rate", "system/top1"),
    *("attack/worst/*/top1", "dataset/*/top1", "dataset/*/aupr", "dataset/*/chance_aupr"),
)
# The metrics that are not rates, by their last segment, with the most that each can be.
_CEILINGS = {"top5_distance": 18.0, "mce": 1.3}
_DIGITS = 12  # so that a mean of means exactly at a threshold does not fall under it
_LOWER_IS_BETTER = {
    *("mce", "flip_rate", "top5_distance", "change_rate", "std", "fool_rate"),
    *("rms_calibration_error", "fpr95"),
}
_ACCURACIES = {photo_scores.top1, photo_scores.top5, photo_scores.worst}
_PER_PHOTO = {
    *_ACCURACIES,
    photo_scores.change_rate,
    photo_scores.flip_rate,
    photo_scores.top5_distance,
}


class Metric(NamedTuple):
    measure: Callable[[Outcomes, Sequence[Condition]], Any]
    conditions: tuple[Condition, ...]

    @property
    def per_photo(self) -> bool:
        """Whether `of` gives a score for each photo, or else an `Aggregate`."""
        return self.measure in _PER_PHOTO

    @property
    def is_accuracy(self) -> bool:
        return self.measure in _ACCURACIES

    @property
    def needs_all(self) -> bool:
        """Whether only the photos that got all its conditions count."""
        return self.measure in (photo_scores.worst, photo_scores.change_rate, aggregates.spread)

    @property
    def reads_clean(self) -> bool:
        return self.measure in (photo_scores.change_rate, aggregates.survival, aggregates.fool_rate)

    def of(self, outcomes: Outcomes) -> Any:
        return self.measure(outcomes, self.conditions)

    def read(self, outcomes: Outcomes) -> "Reading":
        if self.per_photo:
            return Reading.of(self.of(outcomes))
        aggregate: aggregates.Aggregate = self.of(outcomes)
        equal = np.ones((1, len(outcomes.images)))
        value = aggregate.weighted(equal)[0] if aggregate.photos else np.nan
        return Reading(round(float(value), _DIGITS), aggregate.photos)

    def negative_flips(self, candidate: Outcomes, baseline: Outcomes) -> Scores:
        """For an accuracy: the share of each photo's answers that were right and now are wrong."""
        ours, theirs = (
            photo_scores.right(side, self.conditions)
            if self.measure is photo_scores.top1
            else self.of(side)[None]
            for side in (candidate, baseline)
        )
        return photo_scores.across(np.maximum(theirs - ours, 0))


class Reading(NamedTuple):
    """A metric's value, and the photos that it rests on. With none, it is NaN."""

    value: float
    photos: int

    @classmethod
    def of(cls, scores: Scores) -> Self:
        return cls(
            round(photo_scores.mean(scores), _DIGITS), int(np.count_nonzero(~np.isnan(scores)))
        )


Named = Iterator[tuple[str, Metric]]


def catalogue(plans: Iterable[FamilyPlan], *, imagenet: bool = True) -> dict[str, Metric]:
    """Every metric that these plans ask for. mCE needs a model with ImageNet's classes."""
    metrics = {
        name: metric
        for plan in plans
        for name, metric in _FAMILIES[plan.family](plan.conditions + plan.skipped)
    }
    if not imagenet:
        metrics.pop("corruption/mce", None)
    return metrics


def ceiling(metric: str) -> float:
    return _CEILINGS.get(metric.rpartition("/")[2], 1.0)


def lower_is_better(metric: str) -> bool:
    return metric.rpartition("/")[2] in _LOWER_IS_BETTER


def matching(pattern: str, names: Iterable[str]) -> list[str]:
    """The metric names that fit a pattern, in which `*` stays within one segment."""
    depth = pattern.count("/")
    return [name for name in names if name.count("/") == depth and fnmatchcase(name, pattern)]


def headlines(metrics: dict[str, float]) -> dict[str, float]:
    return {name: metrics[name] for pattern in HEADLINES for name in matching(pattern, metrics)}


def _metric(
    group: str, measure: Callable[..., Any], conditions: Iterable[Condition], name: str = ""
) -> tuple[str, Metric]:
    return f"{group}/{name or measure.__name__}", Metric(measure, tuple(conditions))


def _clean(conditions: Sequence[Condition]) -> Named:
    yield _metric("clean", photo_scores.top1, conditions)
    yield _metric("clean", photo_scores.top5, conditions)


def _accuracies(conditions: Sequence[Condition]) -> Named:
    """The family's mean, each kind's, and each condition's."""
    groups: defaultdict[str, list[Condition]] = defaultdict(list)
    for condition in conditions:
        own = [f"{condition.family}/{condition.kind}", condition.name]
        for group in own if condition.validation else [condition.family, *own]:
            groups[group].append(condition)
    return (_metric(group, photo_scores.top1, members) for group, members in groups.items())


def _corruption(conditions: Sequence[Condition]) -> Named:
    yield from _accuracies(conditions)
    grid = [c for c in conditions if c.canvas is None and c.name in aggregates.MCE_CONDITIONS]
    if len(grid) == len(aggregates.MCE_CONDITIONS):
        yield _metric("corruption", aggregates.mce, grid)


def _perturbation(conditions: Sequence[Condition]) -> Named:
    groups = {"perturbation": [c for c in conditions if not c.validation]}
    for group, sequences in (groups | {c.name: [c] for c in conditions}).items():
        if sequences:
            yield _metric(group, photo_scores.flip_rate, sequences)
            yield _metric(group, photo_scores.top5_distance, sequences)


def _system(conditions: Sequence[Condition]) -> Named:
    yield from _accuracies(conditions)
    yield _metric("system/worst", photo_scores.worst, conditions, "top1")
    yield _metric("system", photo_scores.change_rate, conditions)
    if len(conditions) > 1:
        yield _metric("system", aggregates.spread, conditions, "std")


def _attack(conditions: Sequence[Condition]) -> Named:
    levels: defaultdict[str, list[Condition]] = defaultdict(list)
    for condition in conditions:
        levels[f"attack/worst/{condition.level}"].append(condition)
        if not condition.members:
            yield _metric(condition.name, photo_scores.top1, [condition])
            yield _metric(condition.name, aggregates.survival, [condition], "ar")
        if condition.surrogate:
            yield _metric(condition.name, aggregates.fool_rate, [condition])
    for group, attacks in levels.items():
        # Black-box attacks alone are too weak to be called the worst case.
        if not all(attack.black_box for attack in attacks):
            yield _metric(group, photo_scores.worst, attacks, "top1")
            yield _metric(group, aggregates.survival, attacks, "wcar")


def _dataset(conditions: Sequence[Condition]) -> Named:
    for condition in conditions:
        own = (
            (aggregates.aupr, aggregates.chance_aupr, aggregates.auroc, aggregates.fpr95)
            if condition.outliers
            else (photo_scores.top1, aggregates.rms_calibration_error, aggregates.aurra)
        )
        yield from (_metric(condition.name, measure, [condition]) for measure in own)


_FAMILIES: dict[Family, Callable[[Sequence[Condition]], Named]] = {
    "clean": _clean,
    "corruption": _corruption,
    "perturbation": _perturbation,
    "system": _system,
    "attack": _attack,
    "dataset": _dataset,
}
