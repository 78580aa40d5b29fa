"""The table of metrics, and which of them a set of conditions gives.

A metric's full name is a group of conditions and then its own name: `corruption/fog/top1`.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from fnmatch import fnmatchcase
from typing import Any, NamedTuple, Self

import numpy as np

from robustgate.results import aggregates, class_metrics, photo_scores
from robustgate.results.outcomes import Outcomes, Scores
from robustgate.results.photo_scores import Conditions
from robustgate.spec.conditions import CLEAN, Condition, FamilyPlan

HEADLINES = (
    *("clean/top1", "corruption/top1", "corruption/mce", "perturbation/flip_rate", "system/top1"),
    *("corruption/mean_error", "corruption/all/mean_error"),
    *("attack/worst/*/top1", "dataset/*/top1", "dataset/*/aupr", "dataset/*/chance_aupr"),
    *("corruption/consistency", "system/consistency", "attack/worst/*/consistency"),
)
OTHER_FAMILIES = "*"
_DIGITS = 12  # so that a mean of means exactly at a threshold does not fall under it

Groups = Mapping[str, Conditions]  # by name
Grouping = Callable[[Conditions], Groups]


class Definition(NamedTuple):
    name: str
    compute: Callable[[Outcomes, Conditions], Any]
    groupings: Mapping[str, Grouping]  # by family: the groups of its conditions that get the metric
    per_photo: bool = False  # `compute` gives a score for each photo, or else an `Aggregate`
    is_accuracy: bool = False
    needs_all: bool = False  # only the photos that got all the group's conditions count
    reads_clean: bool = False
    needs_labels: bool = True
    needs_two_classes: bool = False
    lower_is_better: bool = False
    ceiling: float = 1.0  # the most that it can be


def _whole(conditions: Conditions) -> Groups:
    return {conditions[0].family: conditions}


def _each(keep: Callable[[Condition], object]) -> Grouping:
    return lambda conditions: {c.name: [c] for c in conditions if keep(c)}


def _nested(conditions: Conditions) -> Groups:
    """The family, each kind and each condition. Validation conditions stay out of the family's."""
    groups: defaultdict[str, list[Condition]] = defaultdict(list)
    for condition in conditions:
        steps = condition.name.split("/")
        for depth in range(2 if condition.validation else 1, len(steps) + 1):
            groups["/".join(steps[:depth])].append(condition)
    return groups


def _kinds(conditions: Conditions) -> Groups:
    return {name: own for name, own in _nested(conditions).items() if name.count("/") < 2}


def _worst_cases(conditions: Conditions) -> Groups:
    """By budget. Black-box attacks alone are too weak to be called the worst case."""
    levels: defaultdict[str, list[Condition]] = defaultdict(list)
    for condition in conditions:
        levels[f"attack/worst/{condition.level}"].append(condition)
    return {name: own for name, own in levels.items() if not all(c.black_box for c in own)}


def _all_worst_cases(conditions: Conditions) -> Groups:
    members = [condition for own in _worst_cases(conditions).values() for condition in own]
    return {"attack/worst": members} if members else {}


def _imagenet_c(conditions: Conditions) -> Groups:
    standard = (c for c in conditions if c.canvas is None and c.protocol is None)
    grid = [c for c in standard if c.name in aggregates.MCE_CONDITIONS]
    return {"corruption": grid} if len(grid) == len(aggregates.MCE_CONDITIONS) else {}


def _as_in_robustart(conditions: Conditions) -> Groups:
    """It has no mCE, and gives its mean both without the validation corruptions and with them."""
    return {**_kinds(conditions), "corruption/all": conditions} if conditions[0].protocol else {}


_SINGLE_ATTACKS = _each(lambda condition: not condition.members)
_LABELLED_SETS = {"dataset": _each(lambda condition: not condition.outliers)}
_OUTLIER_SETS = {"dataset": _each(lambda condition: condition.outliers)}
_ACCURACIES: dict[str, Grouping] = {
    OTHER_FAMILIES: _nested,
    "perturbation": lambda conditions: {},
    "attack": _SINGLE_ATTACKS,
    **_LABELLED_SETS,
}
_CLASS_METRICS: dict[str, Grouping] = {
    OTHER_FAMILIES: _kinds,
    "attack": _SINGLE_ATTACKS,
    **_LABELLED_SETS,
}

METRICS = [
    Definition("top1", photo_scores.top1, _ACCURACIES, per_photo=True, is_accuracy=True),
    Definition("top5", photo_scores.top5, {"clean": _whole}, per_photo=True, is_accuracy=True),
    Definition(
        "top1",
        photo_scores.worst,
        {"system": lambda conditions: {"system/worst": conditions}, "attack": _worst_cases},
        per_photo=True,
        is_accuracy=True,
        needs_all=True,
    ),
    Definition(
        "top1",
        photo_scores.worst_over_budgets,
        {"attack": _all_worst_cases},
        per_photo=True,
        is_accuracy=True,
        needs_all=True,
    ),
    Definition("balanced_accuracy", class_metrics.balanced_accuracy, _CLASS_METRICS),
    Definition("macro_f1", class_metrics.macro_f1, _CLASS_METRICS),
    Definition("auroc", class_metrics.auroc, _CLASS_METRICS, needs_two_classes=True),
    Definition(
        "mce", aggregates.mce, {"corruption": _imagenet_c}, lower_is_better=True, ceiling=1.3
    ),
    Definition(
        "mean_error",
        photo_scores.error,
        {"corruption": _as_in_robustart},
        per_photo=True,
        lower_is_better=True,
    ),
    Definition(
        "flip_rate",
        photo_scores.flip_rate,
        {"perturbation": _nested},
        per_photo=True,
        needs_labels=False,
        lower_is_better=True,
    ),
    Definition(
        "top5_distance",
        photo_scores.top5_distance,
        {"perturbation": _nested},
        per_photo=True,
        needs_labels=False,
        lower_is_better=True,
        ceiling=18.0,
    ),
    Definition(
        "change_rate",
        photo_scores.change_rate,
        {"system": _whole},
        per_photo=True,
        needs_all=True,
        reads_clean=True,
        needs_labels=False,
        lower_is_better=True,
    ),
    Definition(
        "std",
        aggregates.spread,
        {"system": lambda conditions: _whole(conditions) if len(conditions) > 1 else {}},
        needs_all=True,
        lower_is_better=True,
    ),
    Definition("ar", aggregates.survival, {"attack": _SINGLE_ATTACKS}, reads_clean=True),
    Definition("wcar", aggregates.survival, {"attack": _worst_cases}, reads_clean=True),
    Definition(
        "fool_rate",
        aggregates.fool_rate,
        {"attack": _each(lambda condition: condition.surrogate)},
        reads_clean=True,
        lower_is_better=True,
    ),
    Definition(
        "rms_calibration_error",
        aggregates.rms_calibration_error,
        _LABELLED_SETS,
        lower_is_better=True,
    ),
    Definition("aurra", aggregates.aurra, _LABELLED_SETS),
    Definition("aupr", aggregates.aupr, _OUTLIER_SETS),
    Definition("chance_aupr", aggregates.chance_aupr, _OUTLIER_SETS),
    Definition("auroc", aggregates.auroc, _OUTLIER_SETS),
    Definition("fpr95", aggregates.fpr95, _OUTLIER_SETS, lower_is_better=True),
]


class Metric(NamedTuple):
    """A definition, on one group of conditions."""

    definition: Definition
    conditions: tuple[Condition, ...]

    def of(self, outcomes: Outcomes) -> Any:
        return self.definition.compute(outcomes, self.conditions)

    def read(self, outcomes: Outcomes) -> "Reading":
        if self.definition.per_photo:
            return Reading.of(self.of(outcomes))
        aggregate: aggregates.Aggregate = self.of(outcomes)
        equal = np.ones((1, len(outcomes.images)))
        value = aggregate.weighted(equal)[0] if aggregate.photos else np.nan
        return Reading(round(float(value), _DIGITS), aggregate.photos)

    def by_condition(self, outcomes: Outcomes) -> Scores:
        """The scores whose mean is each photo's: a row for each condition, or one for them all."""
        if self.definition.needs_all:
            return np.asarray(self.of(outcomes))[None]
        return np.stack([self.definition.compute(outcomes, [c]) for c in self.conditions])


class Reading(NamedTuple):
    """A metric's value, and the photos that it rests on. With none, it is NaN."""

    value: float
    photos: int

    @classmethod
    def of(cls, scores: Scores) -> Self:
        return cls(
            round(photo_scores.mean(scores), _DIGITS), int(np.count_nonzero(~np.isnan(scores)))
        )


def _without_labels(definition: Definition) -> Definition | None:
    """Top-1 becomes consistency: the model's own clean answer stands in for the label."""
    if definition.name != "top1":
        return None if definition.needs_labels else definition
    is_mean = definition.compute is photo_scores.top1
    return definition._replace(
        name="consistency",
        compute=lambda outcomes, conditions: definition.compute(outcomes.self_labelled, conditions),
        groupings={**definition.groupings, **({"perturbation": _nested} if is_mean else {})},
        is_accuracy=False,
        reads_clean=True,
    )


def catalogue(
    plans: Iterable[FamilyPlan],
    *,
    imagenet: bool = True,
    two_classes: bool = True,
    unlabelled: bool = False,
) -> dict[str, Metric]:
    """Every metric that these plans ask for. mCE needs a model with ImageNet's classes.

    `clean/top1` is there even for `unlabelled` data, since two models' answers bound its change.
    """
    metrics = {}
    for plan in plans:
        conditions, definitions = plan.conditions + plan.skipped, METRICS
        if unlabelled and plan.family == CLEAN.name:
            definitions = METRICS[:1]
        elif unlabelled and not any(condition.source for condition in conditions):
            definitions = [own for own in map(_without_labels, METRICS) if own]
        definitions = [own for own in definitions if two_classes or not own.needs_two_classes]
        for definition in definitions if conditions else ():
            groupings = definition.groupings
            grouping = groupings.get(plan.family) or groupings.get(OTHER_FAMILIES)
            for group, members in (grouping(conditions) if grouping else {}).items():
                metrics[f"{group}/{definition.name}"] = Metric(definition, tuple(members))
    if not imagenet:
        metrics.pop("corruption/mce", None)
    return metrics


def ceiling(metric: str) -> float:
    """By a metric's full name, or a pattern. Definitions with one name have one range."""
    return max((own.ceiling for own in METRICS if metric.endswith(f"/{own.name}")), default=1.0)


def lower_is_better(metric: str) -> bool:
    return any(own.lower_is_better for own in METRICS if metric.endswith(f"/{own.name}"))


def matching(pattern: str, names: Iterable[str]) -> list[str]:
    """The metric names that fit a pattern, in which `*` stays within one segment."""
    depth = pattern.count("/")
    return [name for name in names if name.count("/") == depth and fnmatchcase(name, pattern)]


def headlines(metrics: dict[str, float]) -> dict[str, float]:
    return {name: metrics[name] for pattern in HEADLINES for name in matching(pattern, metrics)}
