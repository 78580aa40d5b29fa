"""The metrics' names, and which of them a set of conditions gives."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from robustgate.results import measures
from robustgate.results.outcomes import Outcomes
from robustgate.spec.conditions import Condition, Family, FamilyPlan

HEADLINES = (
    *("clean/top1", "corruption/top1", "corruption/mce", "perturbation/flip_rate", "system/top1"),
    *("attack/worst/*/top1", "dataset/*/top1", "dataset/*/aupr", "dataset/*/chance_aupr"),
)
# The metrics that are not rates, by their last segment, with the most that each can be.
_CEILINGS = {"top5_distance": 18.0, "mce": 1.3}
_PER_PHOTO = {
    *(measures.top1, measures.top5, measures.worst, measures.change_rate),
    *(measures.flip_rate, measures.top5_distance),
}


class Metric(NamedTuple):
    measure: Callable[..., Any]
    arguments: tuple[object, ...]

    @property
    def per_photo(self) -> bool:
        """Whether it is the mean of a score for each photo, which a margin needs."""
        return self.measure in _PER_PHOTO

    def of(self, outcomes: Outcomes) -> Any:
        return self.measure(outcomes, *self.arguments)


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


def matching(pattern: str, names: Iterable[str]) -> list[str]:
    """The metric names that fit a pattern, in which `*` stays within one segment."""
    depth = pattern.count("/")
    return [name for name in names if name.count("/") == depth and fnmatchcase(name, pattern)]


def headlines(metrics: dict[str, float]) -> dict[str, float]:
    return {name: metrics[name] for pattern in HEADLINES for name in matching(pattern, metrics)}


def _metric(
    group: str, measure: Callable[..., Any], *arguments: object, name: str = ""
) -> tuple[str, Metric]:
    return f"{group}/{name or measure.__name__}", Metric(measure, arguments)


def _clean(conditions: Sequence[Condition]) -> Named:
    yield _metric("clean", measures.top1, ["clean"])
    yield _metric("clean", measures.top5, "clean")


def _accuracies(conditions: Sequence[Condition]) -> Named:
    """The family's mean, each kind's, and each condition's."""
    groups: defaultdict[str, list[str]] = defaultdict(list)
    for condition in conditions:
        own = [f"{condition.family}/{condition.kind}", condition.name]
        for group in own if condition.validation else [condition.family, *own]:
            groups[group].append(condition.name)
    return (_metric(group, measures.top1, names) for group, names in groups.items())


def _corruption(conditions: Sequence[Condition]) -> Named:
    yield from _accuracies(conditions)
    standard = {condition.name for condition in conditions if condition.canvas is None}
    if all(standard.issuperset(names) for names in measures.MCE_CONDITIONS.values()):
        yield _metric("corruption", measures.mce)


def _perturbation(conditions: Sequence[Condition]) -> Named:
    groups = {"perturbation": [c for c in conditions if not c.validation]}
    for group, sequences in (groups | {c.name: [c] for c in conditions}).items():
        if sequences:
            yield _metric(group, measures.flip_rate, sequences)
            yield _metric(group, measures.top5_distance, sequences)


def _system(conditions: Sequence[Condition]) -> Named:
    yield from _accuracies(conditions)
    names = [condition.name for condition in conditions]
    yield _metric("system/worst", measures.worst, names, name="top1")
    yield _metric("system", measures.change_rate, ["clean", *names])
    if len(names) > 1:
        yield _metric("system", measures.spread, names, name="std")


def _attack(conditions: Sequence[Condition]) -> Named:
    levels: defaultdict[str, list[Condition]] = defaultdict(list)
    for condition in conditions:
        levels[f"attack/worst/{condition.level}"].append(condition)
        yield _metric(condition.name, measures.top1, [condition.name])
        yield _metric(condition.name, measures.survival, [condition.name], name="ar")
        if condition.surrogate:
            yield _metric(condition.name, measures.fool_rate, condition.name)
    for group, attacks in levels.items():
        # Black-box attacks alone are too weak to be called the worst case.
        if not all(attack.black_box for attack in attacks):
            names = [attack.name for attack in attacks]
            yield _metric(group, measures.worst, names, name="top1")
            yield _metric(group, measures.survival, names, name="wcar")


def _dataset(conditions: Sequence[Condition]) -> Named:
    for condition in conditions:
        name = condition.name
        if condition.outliers:
            detection = (measures.aupr, measures.chance_aupr, measures.auroc, measures.fpr95)
            yield from (_metric(name, measure, name) for measure in detection)
        else:
            yield _metric(name, measures.top1, [name])
            yield _metric(name, measures.rms_calibration_error, name)
            yield _metric(name, measures.aurra, name)


_FAMILIES: dict[Family, Callable[[Sequence[Condition]], Named]] = {
    "clean": _clean,
    "corruption": _corruption,
    "perturbation": _perturbation,
    "system": _system,
    "attack": _attack,
    "dataset": _dataset,
}
