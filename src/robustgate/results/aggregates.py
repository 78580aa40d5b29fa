"""The metrics that are not means over photos. `docs/noise.md` defines them in words.

Each is a function of a weight for every photo. Equal weights give the metric, and random ones give
the gate's bootstrap, so the two cannot drift apart.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from robustgate.results.outcomes import Outcomes, Scores
from robustgate.results.photo_scores import Conditions, right, top1, worst
from robustgate.spec.conditions import CLEAN

Weights = NDArray[np.float64]  # positive; a row for each resample, and a column for each photo

# AlexNet's mean error on each corruption of ImageNet-C, from the benchmark's repository.
ALEXNET_ERRORS = {
    "gaussian_noise": 0.886428,
    "shot_noise": 0.894468,
    "impulse_noise": 0.922640,
    "defocus_blur": 0.819880,
    "glass_blur": 0.826268,
    "motion_blur": 0.785948,
    "zoom_blur": 0.798360,
    "snow": 0.866816,
    "frost": 0.826572,
    "fog": 0.819324,
    "brightness": 0.564592,
    "contrast": 0.853204,
    "elastic_transform": 0.646056,
    "pixelate": 0.717840,
    "jpeg_compression": 0.606500,
}
MCE_CONDITIONS = [f"corruption/{name}/{level}" for name in ALEXNET_ERRORS for level in range(1, 6)]
_CALIBRATION_BIN = 100


class Aggregate(NamedTuple):
    weighted: Callable[[Weights], Scores]  # a value for each row
    photos: int  # those that it rests on; 0 if none
    # If some photos count for more than others, one of them can move it by about 1 / this.
    effective_photos: int | None = None


def _means(matrix: Scores) -> Aggregate:
    """Each row's mean over the photos that have a value in it."""
    measured = ~np.isnan(matrix)
    values, counts = np.nan_to_num(matrix).T, measured.T.astype(np.float64)
    photos = int(measured.any(axis=0).sum()) if measured.any(axis=1).all() else 0
    return Aggregate(lambda weights: (weights @ values) / (weights @ counts), photos)


def _share(scores: Scores, among: NDArray[np.bool_]) -> Aggregate:
    means = _means(np.where(among, scores, np.nan)[None])
    return Aggregate(lambda weights: means.weighted(weights)[:, 0], means.photos)


def mce(outcomes: Outcomes, grid: Conditions) -> Aggregate:
    alexnet = np.array([ALEXNET_ERRORS[condition.kind] for condition in grid])
    relative = (1 - right(outcomes, grid)) / alexnet[:, None]
    if not np.isnan(relative).any():  # the same mean, and 75 times cheaper to resample
        relative = relative.mean(axis=0, keepdims=True)
    errors = _means(relative)
    return Aggregate(lambda weights: errors.weighted(weights).mean(1), errors.photos)


def survival(outcomes: Outcomes, attacks: Conditions) -> Aggregate:
    """AR, or WCAR for several attacks: of the photos right when clean, those right after them."""
    return _share(worst(outcomes, attacks), top1(outcomes, [CLEAN]) == 1)


def fool_rate(outcomes: Outcomes, transfer: Conditions) -> Aggregate:
    rows = outcomes.answers[transfer[0].name]
    surrogate_right = outcomes.per_photo(rows.photo, rows.flag != "surrogate_wrong") == 1
    return _share(1 - top1(outcomes, transfer), surrogate_right & (top1(outcomes, [CLEAN]) == 1))


def spread(outcomes: Outcomes, variants: Conditions) -> Aggregate:
    """The standard deviation of the variants' accuracies, on the photos that got them all.

    On different photos, the variants would differ by the luck of the draw.
    """
    matrix = right(outcomes, variants)
    accuracies = _means(np.where(np.isnan(matrix).any(axis=0), np.nan, matrix))
    return Aggregate(lambda weights: accuracies.weighted(weights).std(axis=1), accuracies.photos)


def rms_calibration_error(outcomes: Outcomes, dataset: Conditions) -> Aggregate:
    rows = outcomes.answers[dataset[0].name]
    order = np.argsort(rows.confidence, kind="stable")
    gaps = rows.confidence[order].astype(np.float64) - rows.right[order]
    # The last bin takes the remainder. The original leaves that bin out of the sum.
    starts = np.arange(max(len(gaps) // _CALIBRATION_BIN, 1)) * _CALIBRATION_BIN

    def weighted(weights: Weights) -> Scores:
        weights = weights[:, rows.photo[order]]
        sizes, totals = (np.add.reduceat(x, starts, axis=1) for x in (weights, weights * gaps))
        return np.asarray(np.sqrt((totals**2 / sizes).sum(axis=1) / sizes.sum(axis=1)))

    return Aggregate(weighted, len(gaps))


def aurra(outcomes: Outcomes, dataset: Conditions) -> Aggregate:
    rows = outcomes.answers[dataset[0].name]
    order = np.argsort(-rows.confidence, kind="stable")

    def weighted(weights: Weights) -> Scores:
        weights = weights[:, rows.photo[order]]
        accuracy = (weights * rows.right[order]).cumsum(axis=1) / weights.cumsum(axis=1)
        return np.asarray(np.average(accuracy, axis=1, weights=weights))

    return Aggregate(weighted, len(order))


def chance_aupr(outcomes: Outcomes, dataset: Conditions) -> Aggregate:
    return _detection(outcomes, dataset, lambda hits, alarms: (hits / (hits + alarms))[:, -1])


def aupr(outcomes: Outcomes, dataset: Conditions) -> Aggregate:
    def average_precision(hits: Scores, alarms: Scores) -> Scores:
        recall_gained = np.diff(_rates(hits), prepend=0)
        return np.asarray((recall_gained * hits / (hits + alarms)).sum(axis=1))

    return _detection(outcomes, dataset, average_precision)


def auroc(outcomes: Outcomes, dataset: Conditions) -> Aggregate:
    return _detection(outcomes, dataset, area_under_roc)


def area_under_roc(hits: Scores, alarms: Scores) -> Scores:
    true, false = (np.pad(_rates(counts), ((0, 0), (1, 0))) for counts in (hits, alarms))
    return np.asarray(np.trapezoid(true, false))


def fpr95(outcomes: Outcomes, dataset: Conditions) -> Aggregate:
    def false_rate(hits: Scores, alarms: Scores) -> Scores:
        return np.asarray(np.where(_rates(hits) >= 0.95, _rates(alarms), 1).min(axis=1))

    return _detection(outcomes, dataset, false_rate)


def _detection(
    outcomes: Outcomes, dataset: Conditions, score: Callable[[Scores, Scores], Scores]
) -> Aggregate:
    """Of outliers among clean photos, by their low confidence."""
    rows = outcomes.answers[dataset[0].name]
    outlier = rows.label < 0
    weighted = ranked(rows.photo, rows.confidence, outlier, score)
    return Aggregate(weighted, int(min(outlier.sum(), (~outlier).sum())))


def ranked(
    photos: NDArray[np.int32],
    values: NDArray[np.floating],
    is_sought: NDArray[np.bool_],
    score: Callable[[Scores, Scores], Scores],
) -> Callable[[Weights], Scores]:
    """`score` gets the weight of the sought rows, and of the rest, at or below each value."""
    order = np.argsort(values, kind="stable")
    photos, sought = photos[order], is_sought[order]
    last_of_ties = np.flatnonzero(np.diff(values[order], append=np.inf))

    def weighted(weights: Weights) -> Scores:
        weights = weights[:, photos]
        return score(*((weights * kind).cumsum(1)[:, last_of_ties] for kind in (sought, ~sought)))

    return weighted


def _rates(counts: Scores) -> Scores:
    return counts / counts[:, -1:]
