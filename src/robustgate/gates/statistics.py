"""The paired tests behind a policy's margins.

A model passes only if every check does, so the lower bound needs no correction for their number.
One check is enough to block it, so the upper bound's error rate is divided among them.
"""

from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from robustgate.errors import RobustgateError
from robustgate.gates.bounds import Floats, anytime_bound, exact_bound, normal_bound

Outcome = Literal["pass", "regressed", "inconclusive"]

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
    images: int = 0
    variance: float = 0.0  # of one image's difference


class Terms(NamedTuple):
    """Two thresholds on a loss, and how often each decision may be wrong."""

    margin: float
    tolerance: float
    pass_error: float  # the chance of a pass when the loss is the margin
    regression_error: float  # the chance of a regression when the loss is the tolerance

    def outcome(self, lower: float, upper: float) -> Outcome:
        """Between the two thresholds both can be shown, and then the model does not pass."""
        if upper < -self.tolerance:
            return "regressed"
        return "pass" if lower >= -self.margin else "inconclusive"

    def share(self, part: float) -> "Terms":
        errors = part * self.pass_error, part * self.regression_error
        return Terms(self.margin, self.tolerance, *errors)


class Look(NamedTuple):
    """The shares of the error rates that the bounds get at one point of a run.

    Over all the points of a run, the shares add up to one. The anytime bound's counts once.
    """

    anytime: float = 0.0
    fixed: float = 0.0  # for a bound that is taken at this point alone


ONLY_LOOK = Look(fixed=1)


def look_at(stage: int, stages: int, *, complete: bool, anytime: bool) -> Look:
    """A sample's first stage adds photos until it is `complete`. Each later one adds conditions."""
    early, later = 2 if anytime else 0, 1 if stages > 1 else 0
    total = early + 3
    if stage:
        return Look(fixed=later / (stages - 1) / total)
    return Look(early / total, (3 - later) / total if complete else 0)


def paired_test(
    candidate: ArrayLike,
    baseline: ArrayLike,
    *,
    max_drop: float,
    tolerance: float | None = None,
    confidence: float = 0.95,
    checks: int = 1,
) -> PairedTest:
    """Is the candidate's mean score within `max_drop` of the baseline's?

    Args:
        candidate: a score in [0, 1] for each image.
        baseline: the same, for the same images in the same order.
        max_drop: the candidate passes if its loss is shown to be no more than this.
        tolerance: it has regressed if its loss is shown to be more. `max_drop` by default.
        confidence: of each one-sided bound.
        checks: how many checks can block the candidate. The upper bound is corrected for them.

    Returns:
        The `outcome`, and the `difference` with its `lower` and `upper` bound.

    Example:
        >>> paired_test([1, 0, 1] * 100, [1, 0, 1] * 100, max_drop=0.05).outcome
        'pass'
    """
    ours, theirs = _scores(candidate, "candidate"), _scores(baseline, "baseline")
    if len(ours) != len(theirs):
        raise RobustgateError(
            f"The candidate has {len(ours):,} scores and the baseline {len(theirs):,}. "
            "Give one for each image, in the same order."
        )
    tolerance = max_drop if tolerance is None else tolerance
    if not 0 <= max_drop <= 1:
        raise RobustgateError(f"max_drop is {max_drop}. Give a fraction, such as 0.02.")
    if not 0 <= tolerance <= max_drop:
        raise RobustgateError(f"tolerance is {tolerance}. Give a fraction from 0 to max_drop.")
    if not 0.5 <= confidence < 1:
        raise RobustgateError(f"confidence is {confidence}. Give 0.5 or more, and less than 1.")
    if not checks >= 1:
        raise RobustgateError(f"checks is {checks}. Give their number, this one included.")
    terms = Terms(max_drop, tolerance, 1 - confidence, (1 - confidence) / checks)
    return mean_test(ours - theirs, terms)


def mean_test(
    differences: Floats,
    terms: Terms,
    look: Look = ONLY_LOOK,
    *,
    at_best: Floats | None = None,
    exact: bool = False,
) -> PairedTest:
    """Where some differences are not known, give the worst that they can be, and `at_best` too.

    With `exact`, a regression is shown by the exact bound.
    """
    at_best = differences if at_best is None else at_best
    lower = -_upper_bound(-differences, terms.pass_error, look, exact=False)
    upper = _upper_bound(at_best, terms.regression_error, look, exact=exact)
    images, mean, variance = len(differences), float(differences.mean()), float(differences.var())
    outcome, needed = terms.outcome(lower, upper), None
    if outcome == "inconclusive" and look.fixed:
        needed = summary_test(images, mean, variance, terms.share(look.fixed)).images_needed
    return PairedTest(outcome, mean, lower, upper, needed, images, variance)


def bootstrap_test(
    difference: Callable[[Floats], Floats], images: int, resting_on: int, terms: Terms
) -> PairedTest:
    """For a metric in [0, 1] that is not a mean.

    `difference` takes rows of weights for the `images`, and gives both models the same ones. The
    weights are those of the Bayesian bootstrap, which never leaves a ratio without a denominator.
    Only the spread is taken from it: percentiles would have no width where the models agree, and
    would need far more resamples at a corrected confidence.
    """
    variance = (resting_on + 1) * resampled(difference, images).var()
    observed = difference(np.ones((1, images)))[0]
    return summary_test(resting_on, float(observed), float(variance), terms)


def resampled(metric: Callable[[Floats], Floats], images: int) -> Floats:
    """The metric under the bootstrap's weights, which are the same at every call."""
    rng = np.random.default_rng(0)
    batches = (rng.standard_exponential((_AT_ONCE, images)) for _ in range(_RESAMPLES // _AT_ONCE))
    return np.concatenate([metric(batch) for batch in batches])


def summary_test(images: int, mean: float, variance: float, terms: Terms) -> PairedTest:
    """For a fixed number of images, from the mean and the variance of their differences."""

    def bounds(images: int) -> tuple[float, float]:
        lower = -normal_bound(images, -mean, variance, terms.pass_error)
        return lower, normal_bound(images, mean, variance, terms.regression_error)

    def settles(more: int) -> bool:
        return more > images and terms.outcome(*bounds(more)) != "inconclusive"

    outcome, needed = terms.outcome(*bounds(images)), None
    if outcome == "inconclusive":
        needed = next(iter(_ROUND_NUMBERS[bisect_left(_ROUND_NUMBERS, True, key=settles) :]), None)
    return PairedTest(outcome, mean, *bounds(images), needed, images, variance)


def _upper_bound(differences: Floats, error: float, look: Look, *, exact: bool) -> float:
    images, bound = len(differences), 1.0
    if look.fixed and exact:
        bound = exact_bound(images, float(differences.sum()), look.fixed * error)
    elif look.fixed:
        mean, variance = float(differences.mean()), float(differences.var())
        bound = normal_bound(images, mean, variance, look.fixed * error)
    return min(bound, anytime_bound(differences, look.anytime * error)) if look.anytime else bound


def _scores(values: ArrayLike, role: str) -> Floats:
    scores = np.asarray(values, np.float64)
    if scores.ndim != 1 or not scores.size or not ((scores >= 0) & (scores <= 1)).all():
        raise RobustgateError(
            f"The {role}'s scores must be a non-empty list of numbers from 0 to 1, with no NaN."
        )
    return scores
