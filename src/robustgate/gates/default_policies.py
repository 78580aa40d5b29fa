"""The policies that `init` writes, with margins for the photos at hand, and what those can see."""

import json
import math
import statistics
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from robustgate.errors import counted, listing
from robustgate.gates.bounds import exact_bound
from robustgate.gates.clauses import CLASS_TOLERANCE, CLEAN_TOP1
from robustgate.gates.policy import Check
from robustgate.gates.slices import CLASS
from robustgate.results.metrics import lower_is_better


class Default(NamedTuple):
    metric: str
    margin: float
    tolerance: float
    photos: int  # that the margin needs, for equal models that disagree on a quarter of answers
    meaning: str


PULL_REQUEST = (
    Default(CLEAN_TOP1, 0.055, 0.01, 1000, "clean accuracy"),
    Default("corruption/top1", 0.035, 0.01, 1000, "the corruptions' mean"),
    Default("corruption/*/top1", 0.09, 0.03, 300, "one corruption"),
    Default("perturbation/flip_rate", 0.05, 0.01, 1000, "the flip rate"),
    Default("system/top1", 0.055, 0.01, 1000, "system noise"),
    Default("attack/worst/top1", 0.10, 0.03, 200, "attacks"),
)
RELEASE = (
    Default(CLEAN_TOP1, 0.025, 0.005, 5000, "clean accuracy"),
    Default("corruption/top1", 0.02, 0.005, 3000, "the corruptions' mean"),
    Default("corruption/*/top1", 0.04, 0.02, 2000, "one corruption"),
    Default("perturbation/flip_rate", 0.015, 0.005, 5000, "the flip rate"),
    Default("system/top1", 0.025, 0.005, 5000, "system noise"),
    Default("system/worst/top1", 0.03, 0.01, 5000, "the worst system noise"),
    Default("attack/worst/top1", 0.03, 0.01, 2000, "attacks"),
)
# For a model without gradients. It takes 50 passes for a photo, so its margin is wide.
SQUARE = Default("attack/square_linf/small/top1", 0.20, 0.05, 60, "Square")

# Noise grows as the square root. Margins grow more slowly, so that on few photos a model that
# differs much is left inconclusive, and not passed.
_WIDENING = 0.4
_WIDEST = 0.45
_SMALL_CLASS = 10  # photos
_ANCHOR = (
    "# Margins also hold against the first release, so that small losses cannot add up. To move "
    "that:\n# anchor: git:COMMIT\n"
)


class Photos(NamedTuple):
    """What a policy will judge on."""

    observations: int
    by_class: Mapping[str, int] = {}  # empty if that is not known
    columns: Sequence[str] = ()  # to slice by
    other_columns: Sequence[str] = ()


def default_checks(defaults: Sequence[Default], photos: Photos) -> list[Check]:
    checks = []
    for metric, margin, tolerance, needed, _ in defaults:
        widened = margin * max(needed / photos.observations, 1) ** _WIDENING
        # Models that never disagree need about 6 / margin photos to show it.
        margin = round_up(min(max(widened, 6 / photos.observations), _WIDEST))
        rule = "max_rise" if lower_is_better(metric) else "max_drop"
        limits = {rule: percent(margin), "tolerance": tolerance}
        checks.append(Check.model_validate({"metric": metric, **limits}))
    # Few photos already keep a class from being blocked lightly.
    is_small = statistics.median(photos.by_class.values() or [_SMALL_CLASS]) < _SMALL_CLASS
    slices = [
        Check(
            metric=CLEAN_TOP1, slice={column: "*"}, tolerance=0.05 if is_small else CLASS_TOLERANCE
        )
        for column in (CLASS, *photos.columns)
    ]
    return [checks[0], *slices, *checks[1:]]


def without_gradients(defaults: Sequence[Default]) -> list[Default]:
    return [SQUARE if default.metric.startswith("attack/") else default for default in defaults]


def reach(checks: Sequence[Check], photos: Photos) -> Iterator[str]:
    """Sentences on the losses that these checks can and cannot see."""
    meanings = {default.metric: default.meaning for default in (*PULL_REQUEST, *RELEASE, SQUARE)}
    margins = [
        f"{_points(check.rules[check.main_margin])} on {meanings[check.metric]}"
        for check in checks
        if check.main_margin
    ]
    yield f"It stops a loss, in points, of {listing(margins, len(margins))}."
    yield "A smaller loss may pass: it is blocked only if it is proven to be beyond its tolerance."
    for check in (check for check in checks if CLASS in check.slice and photos.by_class):
        size = round(statistics.median(photos.by_class.values()))
        tolerance, error = check.tolerance or 0, 0.0125 / len(photos.by_class)
        lost = (n for n in range(1, size + 1) if exact_bound(size, -n, error) < -tolerance)
        typical = f"A typical class has {counted(size, 'photo')}"
        if fewest := next(lost, None):
            yield f"{typical}, and is blocked once it loses {fewest:,} or is never predicted."
        elif min(tolerance, CLASS_TOLERANCE) ** size <= error / 2:
            yield f"{typical}, and is blocked only if it is never predicted."
        else:
            yield f"{typical}, too few to block on. The verdict names any that is never predicted."
    if photos.columns:
        yield f"It slices by {listing(photos.columns, 10)}, so reports and MLflow show the values."
    if others := photos.other_columns:
        line = _line(Check(metric=CLEAN_TOP1, slice={others[0]: "*"}, tolerance=CLASS_TOLERANCE))
        yield (
            f"It does not slice by {listing(others, 10)}, whose values are too many, too few or "
            f"perhaps private. To check each value, add {line}."
        )


def policy_text(checks: Sequence[Check], about: Sequence[str], **settings: object) -> str:
    """With a check on each line, and `about` as the opening comment."""
    comment = textwrap.fill(" ".join(about), 100, initial_indent="# ", subsequent_indent="# ")
    keys = {"format_version": 1, "confidence": 0.95, "on_inconclusive": "block", **settings}
    head = "".join(f"{key}: {value}\n" for key, value in keys.items())
    return f"{comment}\n{head}{_ANCHOR}checks:\n" + "".join(f"  - {_line(c)}\n" for c in checks)


def round_up(rate: float) -> float:
    """To half a point."""
    return math.ceil(round(rate * 200, 6)) / 200


def percent(rate: float) -> str:
    return f"{_points(rate)}%"


def _points(rate: float) -> str:
    return f"{rate * 100:.4g}"


def _line(check: Check) -> str:
    parts = [f"metric: {check.metric}"]
    for column in check.slice:
        key = column if column == CLASS else json.dumps(column)
        parts.append(f'slice: {{{key}: "*"}}')
    limits = {**check.rules, "tolerance": check.tolerance or 0}
    return f"{{{', '.join([*parts, *(f'{rule}: {percent(x)}' for rule, x in limits.items())])}}}"
