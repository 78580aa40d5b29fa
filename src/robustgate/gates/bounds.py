"""Upper bounds on the mean of paired differences, each of which lies in [-1, 1].

Each bound is below the true mean with a probability of at most `error`. For a lower bound, turn the
differences over. `docs/statistics.md` says when each is used.
"""

import math
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

# The shares of their wealth that five bettors stake on each photo, and the wealth that each starts
# with. A bold one wins quickly where the models seldom disagree, and a careful one where they do.
_STAKES = np.array([0.95, 0.7, 0.45, 0.25, 0.1])
_WEALTH = np.array([0.35, 0.25, 0.2, 0.1, 0.1])


def normal_bound(images: int, mean: float, variance: float, error: float) -> float:
    """For a number of images that was fixed beforehand.

    It adds pseudo-observations of the worst difference possible. Without them, two models that have
    not yet been seen to disagree would get an interval of no width, and pass any margin on a
    handful of photos. Their weight is (z^2 + 2) / 3, about 1.6 photos at 95%. The exact Poisson
    bound on k rare events tends to k + z sqrt(k) + (z^2 + 2) / 3, so this is the weight that keeps
    the bound honest where disagreements are rare.
    """
    z = -NormalDist().inv_cdf(error)
    weight = (z * z + 2) / 3
    total = images + weight
    shifted = (images * mean + weight) / total
    widened = max((images * (variance + mean**2) + weight) / total - shifted**2, 0)
    return min(shifted + z * math.sqrt(widened / (total - 1)), 1)


def anytime_bound(differences: Floats, error: float) -> float:
    """Holds at every number of images at once, so a run may stop whenever it likes.

    This is testing by betting (Waudby-Smith and Ramdas, 2024). A bet that the next difference is
    below some value is fair if that value is the true mean. By Ville's inequality, fair bets ever
    multiply one's wealth by 1 / `error` with a probability of at most `error`. The bound is the
    lowest value against which the bets would have done that well.
    """
    values, counts = np.unique(differences, return_counts=True)

    start = np.log(_WEALTH * error)

    def surplus(mean: float) -> float:
        gains = _STAKES[:, None] * ((mean - values) / (1 - mean))
        return float(np.logaddexp.reduce(start + np.log1p(gains) @ counts))

    low, high = -1.0, 1 - 1e-9
    if not len(differences) or surplus(high) <= 0:
        return 1.0
    while high - low > 1e-10:  # importing SciPy's solvers takes longer than a whole gate
        middle = (low + high) / 2
        low, high = (low, middle) if surplus(middle) > 0 else (middle, high)
    return high


def exact_bound(images: int, total: float, error: float) -> float:
    """For a few images that are each right or wrong. `total` is the sum of their differences.

    The candidate's right answers and the baseline's wrong ones are 2n trials, which succeed at an
    average rate of (1 + mean) / 2, and this is Clopper and Pearson's bound on that rate. It takes
    the two models' answers to be independent. Real models find the same photos hard, which only
    makes it safer.
    """
    from scipy.special import betaincinv

    successes, failures = images + total, images - total
    return 2 * float(betaincinv(successes + 1, failures, 1 - error)) - 1 if failures > 0 else 1.0
