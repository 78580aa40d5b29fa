"""Where the marks of the HTML report's charts go. Positions are percentages of a plot's size."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

from robustgate.errors import counted
from robustgate.gates.verdict import Finding
from robustgate.reports.formatting import is_distance
from robustgate.results.breakdowns import Accuracy, AttackCurve, CorruptionAccuracy, Step
from robustgate.results.metrics import lower_is_better

_MOST_TICKS = 6
# The change that gets the full colour is at least this, so that noise is not painted as disaster.
_FULL_HEAT = 0.25


class Interval(NamedTuple):
    lower: float
    value: float
    upper: float
    margin: float
    fails_below: bool  # which side of the margin is too far


@dataclass(frozen=True)
class Axis:
    """The scale that a table's intervals share. It always reaches past zero on both sides."""

    low: float
    high: float

    @classmethod
    def spanning(cls, findings: Iterable[Finding]) -> Self:
        rates = (_interval(finding) for finding in findings if not is_distance(finding.metric))
        values = [0.0, *(value for interval in rates if interval for value in interval[:4])]
        padding = 0.08 * (max(values) - min(values)) or 0.05
        return cls(min(values) - padding, max(values) + padding)

    def at(self, value: float) -> float:
        return round(100 * (value - self.low) / (self.high - self.low), 1)

    @property
    def ticks(self) -> dict[str, float]:
        """Round numbers of points, each with its position."""
        step = round_step((self.high - self.low) / _MOST_TICKS)
        numbers = range(math.ceil(self.low / step), math.floor(self.high / step) + 1)
        ticks = {f"{100 * step * n:+g}" if n else "0": self.at(step * n) for n in numbers}
        return {label: at for label, at in ticks.items() if 4 <= at <= 96}

    def place(self, finding: Finding) -> Interval | None:
        if not (interval := _interval(finding)):
            return None
        scale = 1.0
        if is_distance(finding.metric):  # not in points, so it shares only the zero
            reach = max(value / (self.low if value < 0 else self.high) for value in interval[:4])
            scale = 0.9 / reach if reach else 1
        lower, value, upper, margin = (self.at(scale * value) for value in interval[:4])
        return Interval(lower, value, upper, margin, interval.fails_below)


def round_step(rough: float) -> float:
    """The next 1, 2 or 5 times a power of ten."""
    decade = 10.0 ** math.floor(math.log10(rough))
    return next(decade * factor for factor in (1, 2, 5, 10) if decade * factor >= rough)


def _interval(finding: Finding) -> Interval | None:
    value = finding.negative_flips if finding.rule == "max_negative_flips" else finding.difference
    if finding.lower is None or finding.upper is None or value is None:
        return None
    is_about_a_fall = finding.rule == "tolerance" and not lower_is_better(finding.metric)
    drop = finding.rule == "max_drop" or is_about_a_fall
    margin = -finding.limit if drop else finding.limit
    return Interval(finding.lower, value, finding.upper, margin, fails_below=drop)


@dataclass(frozen=True)
class HeatMap:
    rows: Sequence[CorruptionAccuracy]

    @property
    def severities(self) -> list[int]:
        return sorted({severity for row in self.rows for severity in row.severities})

    @cached_property
    def cells(self) -> list[Accuracy]:
        return [cell for row in self.rows for cell in row.severities.values()]

    @cached_property
    def full(self) -> float:
        """The change that gets the strongest colour."""
        return max(_FULL_HEAT, *(abs(cell.change or 0) for cell in self.cells))

    def heat(self, cell: Accuracy) -> float:
        """From 0 to 1: the size of the change, or with no baseline the error rate."""
        if cell.change is None:
            return round(1 - (cell.candidate or 0), 2)
        return round(min(abs(cell.change) / self.full, 1), 2)


def is_clear(cell: Accuracy) -> bool:
    """Whether a change is more than two standard errors."""
    return abs(cell.change or 0) > 2 * (cell.error or math.inf)


class Point(NamedTuple):
    x: float
    y: float


def lines(curve: AttackCurve) -> dict[str, list[Point]]:
    """By role, for each model that got the attack. Budgets are spaced evenly, as table columns."""
    found = {}
    for role in ("baseline", "candidate"):
        values: list[float | None] = [getattr(step.accuracy, role) for step in curve.steps]
        points = [
            Point(round(100 * (column + 0.5) / len(values), 1), round(100 * (1 - value), 1))
            for column, value in enumerate(values)
            if value is not None
        ]
        if points:
            found[role] = points
    return found


def budget(curve: AttackCurve, step: Step) -> str:
    if step.budget is None:
        return step.level
    return f"{step.budget * 255:.3g}/255" if curve.norm == "linf" else f"{step.budget:g}"


def sample_size(figures: Iterable[Accuracy]) -> str:
    """`200 photos`, or `50 to 200 photos` where they differ."""
    photos = [figure.photos for figure in figures]
    fewest, most = min(photos), max(photos)
    return ("" if fewest == most else f"{fewest:,} to ") + counted(most, "photo")
