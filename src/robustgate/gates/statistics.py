"""The paired tests behind a policy's margins.

Each bound is a normal bound on the mean difference per photo, after adding pseudo-observations of
the worst difference possible in its direction. Without them, two models that have not yet been seen
to disagree would get an interval of no width, and pass any margin on a handful of photos.

Their weight is (z^2 + 2) / 3, about 1.6 photos at 95%. The exact Poisson bound on k rare events
tends to k + z sqrt(k) + (z^2 + 2) / 3, so this is the weight that keeps the bound honest where
disagreements are rare.

A model passes only if every check does, so the lower bound needs no correction for their number.
One check is enough to block it, so the upper bound's error rate is divided among them.
"""

import math
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass
from statistics import NormalDist
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from robustgate.errors import RobustgateError

Outcome = Literal["pass", "regressed", "inconclusive"]
Floats = NDArray[np.float64]

_ROUND_NUMBERS = sorted({digits * 10**power for digits in range(1, 101) for power in range(5)})
_RESAMPLES, _AT_ONCE = 1000, 50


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
    candidate: ArrayLike,
    baseline: ArrayLike,
    *,
    max_drop: float,
    confidence: float = 0.95,
    checks: int = 1,
) -> PairedTest:
    """Is the candidate's mean score within `max_drop` of the baseline's?

    Give one score in [0, 1] for each image, in the same order for both models. Each bound is
    one-sided at `confidence`. If this is one of several `checks`, any of which can block the
    candidate, the upper bound is corrected for their number.
    """
    ours, theirs = _scores(candidate, "candidate"), _scores(baseline, "baseline")
    if len(ours) != len(theirs):
        raise RobustgateError(
            f"The candidate has {len(ours):,} scores and the baseline {len(theirs):,}. "
            "Give one for each image, in the same order."
        )
    differences = ours - theirs
    mean, variance = float(differences.mean()), float(differences.var())
    return summary_test(len(differences), mean, variance, max_drop, confidence, checks)


def bootstrap_test(
    difference: Callable[[Floats], Floats],
    images: int,
    resting_on: int,
    *,
    max_drop: float,
    confidence: float = 0.95,
    checks: int = 1,
) -> PairedTest:
    """`paired_test` for a metric in [0, 1] that is not a mean.

    `difference` takes rows of weights for the `images`, and gives both models the same ones. The
    weights are those of the Bayesian bootstrap, which never leaves a ratio without a denominator.
    Only the spread is taken from it: percentiles would have no width where the models agree, and
    would need far more resamples at a corrected confidence.
    """
    variance = (resting_on + 1) * resampled(difference, images).var()
    observed = difference(np.ones((1, images)))[0]
    return summary_test(resting_on, float(observed), float(variance), max_drop, confidence, checks)


def resampled(metric: Callable[[Floats], Floats], images: int) -> Floats:
    """The metric under the bootstrap's weights, which are the same at every call."""
    rng = np.random.default_rng(0)
    batches = (rng.standard_exponential((_AT_ONCE, images)) for _ in range(_RESAMPLES // _AT_ONCE))
    return np.concatenate([metric(batch) for batch in batches])


def summary_test(
    images: int, mean: float, variance: float, max_drop: float, confidence: float, checks: int
) -> PairedTest:
    """`paired_test`, from the mean and the variance of the images' differences."""
    if not 0 <= max_drop <= 1:
        raise RobustgateError(f"max_drop is {max_drop}. Give a fraction, such as 0.02.")
    if not 0.5 <= confidence < 1:
        raise RobustgateError(f"confidence is {confidence}. Give 0.5 or more, and less than 1.")
    if not checks >= 1:
        raise RobustgateError(f"checks is {checks}. Give their number, this one included.")
    z_lower, z_upper = (-NormalDist().inv_cdf((1 - confidence) / among) for among in (1, checks))

    def bounds(images: int) -> tuple[float, float]:
        lower = -_upper_bound(images, -mean, variance, z_lower)
        return lower, _upper_bound(images, mean, variance, z_upper)

    lower, upper = bounds(images)
    outcome = _outcome(lower, upper, max_drop)
    if outcome != "inconclusive":
        return PairedTest(outcome, mean, lower, upper)
    enough = bisect_left(
        _ROUND_NUMBERS, True, key=lambda n: n > images and _outcome(*bounds(n), max_drop) != outcome
    )
    return PairedTest(outcome, mean, lower, upper, next(iter(_ROUND_NUMBERS[enough:]), None))


def _scores(values: ArrayLike, role: str) -> Floats:
    scores = np.asarray(values, np.float64)
    if scores.ndim != 1 or not scores.size or not ((scores >= 0) & (scores <= 1)).all():
        raise RobustgateError(
            f"The {role}'s scores must be a non-empty list of numbers from 0 to 1, with no NaN."
        )
    return scores


def _upper_bound(images: int, mean: float, variance: float, z: float) -> float:
    weight = (z * z + 2) / 3
    total = images + weight
    shifted = (images * mean + weight) / total
    widened = max((images * (variance + mean**2) + weight) / total - shifted**2, 0)
    return min(shifted + z * math.sqrt(widened / (total - 1)), 1)


def _outcome(lower: float, upper: float, max_drop: float) -> Outcome:
    if lower >= -max_drop:
        return "pass"
    return "regressed" if upper < -max_drop else "inconclusive"
