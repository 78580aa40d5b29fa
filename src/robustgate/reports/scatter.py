"""Where the marks of plots against cost go. Positions are percentages of a plot's size."""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

from robustgate.reports.boards import Entry
from robustgate.reports.charts import Axis, round_step
from robustgate.reports.formatting import is_distance

Cost = Literal["parameters", "flops"]
COSTS: dict[Cost, str] = {"parameters": "Parameters", "flops": "FLOPs"}
_GOLDEN_ANGLE = 137.5  # hues this far apart stay distinct, however many there are


class Mark(NamedTuple):
    entry: Entry
    number: int  # its row in the table
    x: float
    y: float
    top: float
    bottom: float


class Frame(NamedTuple):
    """A plot's axes: the logarithm of a cost, and a metric."""

    costs: Axis
    values: Axis
    across: dict[str, float]  # the ticks' labels and positions
    up: dict[str, float]

    def x(self, cost: int) -> float:
        return self.costs.at(math.log10(cost))

    def y(self, value: float) -> float:
        return self.values.at(value)


class Plot(NamedTuple):
    families: dict[str | None, list[Mark]]  # each from the smallest model up
    frame: Frame


def frame(costs: Sequence[int], values: Sequence[float], metric: str) -> Frame:
    least, most = math.log10(min(costs)), math.log10(max(costs))
    padding = max(0.08 * (most - least), 0.2)
    across = Axis(least - padding, most + padding)
    step = round_step((max(values) - min(values)) / 4 or 0.01)
    first = math.floor(min(values) / step)
    last = max(math.ceil(max(values) / step), first + 1)
    up = Axis(last * step, first * step)  # a page's positions run downwards
    scale, unit = (1, "") if is_distance(metric) else (100, "%")
    levels = {f"{scale * step * n:g}{unit}": up.at(step * n) for n in range(first, last + 1)}
    return Frame(across, up, _log_ticks(across), levels)


def plot(entries: Sequence[Entry], metric: str, cost: Cost) -> Plot | None:
    shown = sorted(
        (size, number, entry)
        for number, entry in enumerate(entries, start=1)
        if metric in entry.places and (size := getattr(entry.about, cost))
    )
    if not shown:
        return None
    places = [entry.places[metric] for *_, entry in shown]
    ends = [end for place in places for end in (place.lower, place.upper)]
    axes = frame([size for size, *_ in shown], ends, metric)
    families: dict[str | None, list[Mark]] = {}
    for (size, number, entry), place in zip(shown, places, strict=True):
        heights = map(axes.y, (place.value, place.upper, place.lower))
        families.setdefault(entry.about.family, []).append(
            Mark(entry, number, axes.x(size), *heights)
        )
    return Plot(families, axes)


def colours(entries: Sequence[Entry]) -> dict[str | None, str]:
    families = sorted({entry.about.family for entry in entries if entry.about.family})
    hues = {family: (255 + _GOLDEN_ANGLE * at) % 360 for at, family in enumerate(families)}
    return {None: "var(--muted)"} | {f: f"oklch(.6 .16 {hue:g})" for f, hue in hues.items()}


def magnitude(number: int | None) -> str:
    """`25.6 M`."""
    if number is None:
        return ""
    rounded = float(f"{number:.3g}")
    power = min(int(math.log10(max(rounded, 1))) // 3, 4)
    return f"{rounded / 1000**power:g} {' kMGT'[power]}".strip()


def _log_ticks(axis: Axis) -> dict[str, float]:
    span = axis.high - axis.low
    digits = (1,) if span > 3 else (1, 3) if span > 1.5 else (1, 2, 5)
    numbers = (
        d * 10**power for power in range(max(int(axis.low), 0), int(axis.high) + 1) for d in digits
    )
    ticks = {magnitude(number): axis.at(math.log10(number)) for number in numbers}
    return {label: at for label, at in ticks.items() if 0 <= at <= 100}
