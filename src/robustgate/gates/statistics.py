"""The paired test behind `max_drop` and `max_rise`.

Each bound is a normal bound on the mean difference per photo, after adding pseudo-observations of
the worst difference possible in its direction. Without them, two models that have not yet been seen
to disagree would get an interval of no width, and pass any margin on a handful of photos.

Their weight is (z^2 + 2) / 3, about 1.6 photos at 95%. The exact Poisson bound on k rare events
tends to k + z sqrt(k) + (z^2 + 2) / 3, so this is the weight that keeps the bound honest where
disagreements are rare.
"""

import math
from dataclasses import dataclass
from statistics import NormalDist
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from robustgate.errors import RobustgateError

Outcome = Literal["pass", "regressed", "inconclusive"]

_MOST_IMAGES = 1_000_000


@dataclass(frozen=True)
class PairedTest:
    outcome: Outcome
    difference: float  # candidate minus baseline
    lower: float
    upper: float
    # When inconclusive: about how many images would settle it, if the difference stays as it is.
    # None if over a million would not.
    images_needed: int | None = None


def paired_test(
    candidate: ArrayLike, baseline: ArrayLike, *, max_drop: float, confidence: float = 0.95
) -> PairedTest:
    """Is the candidate's mean score within `max_drop` of the baseline's?

    Give one score in [0, 1] for each image, in the same order for both models. Each bound is
    one-sided at `confidence`.
    """
    ours, theirs = _scores(candidate, "candidate"), _scores(baseline, "baseline")
    if len(ours) != len(theirs):
        raise RobustgateError(
            f"The candidate has {len(ours):,} scores and the baseline {len(theirs):,}. "
            "Give one for each image, in the same order."
        )
    if not 0 <= max_drop <= 1:
        raise RobustgateError(f"max_drop is {max_drop}. Give a fraction, such as 0.02.")
    if not 0.5 <= confidence < 1:
        raise RobustgateError(f"confidence is {confidence}. Give 0.5 or more, and less than 1.")

    differences = ours - theirs
    mean, mean_square = float(differences.mean()), float(np.square(differences).mean())
    z = NormalDist().inv_cdf(confidence)

    def bounds(images: int) -> tuple[float, float]:
        lower = -_upper_bound(images, -mean, mean_square, z)
        return lower, _upper_bound(images, mean, mean_square, z)

    images = len(differences)
    lower, upper = bounds(images)
    outcome = _outcome(lower, upper, max_drop)
    if outcome != "inconclusive":
        return PairedTest(outcome, mean, lower, upper)
    while images <= _MOST_IMAGES and _outcome(*bounds(images), max_drop) == "inconclusive":
        images = _next_round_number(images)
    return PairedTest(outcome, mean, lower, upper, images if images <= _MOST_IMAGES else None)


def _scores(values: ArrayLike, role: str) -> NDArray[np.float64]:
    scores = np.asarray(values, np.float64)
    if scores.ndim != 1 or not scores.size or not ((scores >= 0) & (scores <= 1)).all():
        raise RobustgateError(
            f"The {role}'s scores must be a non-empty list of numbers from 0 to 1, with no NaN."
        )
    return scores


def _upper_bound(images: int, mean: float, mean_square: float, z: float) -> float:
    weight = (z * z + 2) / 3
    total = images + weight
    shifted = (images * mean + weight) / total
    variance = max((images * mean_square + weight) / total - shifted**2, 0)
    return min(shifted + z * math.sqrt(variance / (total - 1)), 1)


def _outcome(lower: float, upper: float, max_drop: float) -> Outcome:
    if lower >= -max_drop:
        return "pass"
    return "regressed" if upper < -max_drop else "inconclusive"


def _next_round_number(number: int) -> int:
    """The next number with two significant digits."""
    unit: int = 10 ** max(len(str(number)) - 2, 0)
    return (number // unit + 1) * unit
