"""Where the marks of the leaderboard's plots go. Positions are percentages of a plot's size."""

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


class Plot(NamedTuple):
    families: dict[str | None, list[Mark]]  # each from the smallest model up
    across: dict[str, float]  # the ticks' labels and positions
    up: dict[str, float]


def plot(entries: Sequence[Entry], metric: str, cost: Cost) -> Plot | None:
    shown = sorted(
        (math.log10(size), number, entry)
        for number, entry in enumerate(entries, start=1)
        if metric in entry.places and (size := getattr(entry.about, cost))
    )
    if not shown:
        return None
    padding = max(0.08 * (shown[-1][0] - shown[0][0]), 0.2)
    across = Axis(shown[0][0] - padding, shown[-1][0] + padding)
    places = [entry.places[metric] for *_, entry in shown]
    low, high = min(place.lower for place in places), max(place.upper for place in places)
    step = round_step((high - low) / 4)
    first, last = math.floor(low / step), math.ceil(high / step)
    up = Axis(last * step, first * step)  # a page's positions run downwards
    families: dict[str | None, list[Mark]] = {}
    for (size, number, entry), place in zip(shown, places, strict=True):
        heights = (up.at(value) for value in (place.value, place.upper, place.lower))
        families.setdefault(entry.about.family, []).append(
            Mark(entry, number, across.at(size), *heights)
        )
    scale, unit = (1, "") if is_distance(metric) else (100, "%")
    levels = {f"{scale * step * n:g}{unit}": up.at(step * n) for n in range(first, last + 1)}
    return Plot(families, _log_ticks(across), levels)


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
