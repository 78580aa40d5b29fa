"""Losses, and shares of a loss, with their bounds. Scores are for each photo or group of photos."""

from collections.abc import Sequence

import numpy as np

from robustgate.diagnosis.explanation import Loss, Share
from robustgate.gates.bounds import Floats, normal_bound

LEAST_LOSS = 0.01  # a smaller one is within the default policy's tolerance

_ERROR = 0.025  # of each of an interval's two bounds
_STANDARD_ERRORS = 2.33
_FAR = np.geomspace(3, 100, 200)
_SHARES = np.r_[1 - _FAR, np.arange(-400, 601) / 200, _FAR]  # that bounds are looked for among


def loss_of(name: str, baseline: Floats, candidate: Floats) -> Loss:
    lower, upper = bounds(baseline - candidate)
    means = {"baseline": float(baseline.mean()), "candidate": float(candidate.mean())}
    return Loss(name=name, **means, lower=lower, upper=upper, images=len(baseline))


def bounds(differences: Floats) -> tuple[float, float]:
    """On the mean, as the gate takes them."""
    images, mean, variance = len(differences), float(differences.mean()), float(differences.var())
    lower = -normal_bound(images, -mean, variance, _ERROR)
    return lower, normal_bound(images, mean, variance, _ERROR)


def is_real(losses: Floats) -> bool:
    """Whether a loss matters, its bounds exclude 0, and it passes McNemar's test at 99%."""
    is_clear = losses.sum() > _STANDARD_ERRORS * np.linalg.norm(losses)
    return bool(losses.mean() >= LEAST_LOSS and is_clear and bounds(losses)[0] > 0)


def share_of(name: str, gains: Floats, losses: Floats) -> Share:
    """The mean gain as a share of the mean loss, which is uncertain too (Fieller's method).

    A share is within the bounds if the gains, less that share of the losses, could average 0.
    """

    def is_plausible(share: float) -> bool:
        lower, upper = bounds((gains - share * losses) / max(1, share, 1 - share))
        return lower <= 0 <= upper

    recovered = float(gains.mean() / losses.mean())
    plausible = [recovered, *filter(is_plausible, _SHARES.tolist())]
    return Share(name=name, recovered=recovered, lower=min(plausible), upper=max(plausible))


def gains_of_parts(forwards: Sequence[Floats], backwards: Sequence[Floats]) -> list[Floats]:
    """What each part adds, as the mean over swapping them in one order and in the opposite one.

    Each list has the scores from no part swapped to all. The gains add up to that of all the parts,
    and two that only help together get half each, as their Shapley values would.
    """
    return list((np.diff(forwards, axis=0) + np.diff(backwards, axis=0)[::-1]) / 2)
