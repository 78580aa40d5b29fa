"""The arithmetic of each metric. `docs/noise.md` defines them in words.

Those that return a score for each photo can be paired by the gate; the rest return one number.
NaN means not measured.
"""

from collections.abc import Sequence
from statistics import fmean

import numpy as np

from robustgate.results.outcomes import Answers, Outcomes, Scores
from robustgate.spec.conditions import CLEAN, Condition

Names = Sequence[str]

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
MCE_CONDITIONS = {
    name: [f"corruption/{name}/{severity}" for severity in range(1, 6)] for name in ALEXNET_ERRORS
}
_CALIBRATION_BIN = 100


def mean(scores: Scores) -> float:
    measured = scores[~np.isnan(scores)]
    return float(measured.mean()) if measured.size else np.nan


def _across(matrix: Scores) -> Scores:
    """Each photo's mean over the rows in which it has a value."""
    with np.errstate(invalid="ignore"):
        return np.asarray(np.nansum(matrix, axis=0) / (~np.isnan(matrix)).sum(axis=0))


def top1(outcomes: Outcomes, names: Names) -> Scores:
    return _across(outcomes.right(names))


def top5(outcomes: Outcomes, name: str) -> Scores:
    rows = outcomes.answers[name]
    return outcomes.per_photo(rows.photo, (rows.top5 == rows.label[:, None]).any(axis=1))


def worst(outcomes: Outcomes, names: Names) -> Scores:
    """Right under every condition. A photo that did not get them all has no score."""
    return np.asarray(outcomes.right(names).min(axis=0))


def mce(outcomes: Outcomes) -> float:
    return fmean(
        fmean(1 - mean(scores) for scores in outcomes.right(names)) / ALEXNET_ERRORS[corruption]
        for corruption, names in MCE_CONDITIONS.items()
    )


def survival(outcomes: Outcomes, names: Names) -> float:
    """AR, or WCAR for several attacks: of the photos right when clean, those right after them."""
    return mean(worst(outcomes, names)[top1(outcomes, [CLEAN.name]) == 1])


def fool_rate(outcomes: Outcomes, name: str) -> float:
    rows = outcomes.answers[name]
    both_right = (top1(outcomes, [CLEAN.name])[rows.photo] == 1) & (rows.flag != "surrogate_wrong")
    return mean(1.0 - rows.right[both_right])


def spread(outcomes: Outcomes, names: Names) -> float:
    """The standard deviation of the variants' accuracies, on the photos that got them all.

    On different photos, the variants would differ by the luck of the draw.
    """
    right = outcomes.right(names)
    complete = right[:, ~np.isnan(right).any(axis=0)]
    return float(complete.mean(axis=1).std()) if complete.size else np.nan


def change_rate(outcomes: Outcomes, names: Names) -> Scores:
    answers = (outcomes.answers[name] for name in names)
    predictions = np.stack([outcomes.per_photo(rows.photo, rows.prediction) for rows in answers])
    return np.asarray(np.sign(np.ptp(predictions, axis=0)))


def _frame_pairs(rows: Answers, condition: Condition) -> tuple[np.ndarray, np.ndarray]:
    later = np.flatnonzero(rows.frame > 0)
    return later - (rows.frame[later] if condition.independent_frames else 1), later


def flip_rate(outcomes: Outcomes, sequences: Sequence[Condition]) -> Scores:
    def of(condition: Condition) -> Scores:
        rows = outcomes.answers[condition.name]
        earlier, later = _frame_pairs(rows, condition)
        flipped = rows.prediction[earlier] != rows.prediction[later]
        return outcomes.per_photo(rows.photo[later], flipped)

    return _across(np.stack([of(condition) for condition in sequences]))


def top5_distance(outcomes: Outcomes, sequences: Sequence[Condition]) -> Scores:
    def of(condition: Condition) -> Scores:
        rows = outcomes.answers[condition.name]
        earlier, later = _frame_pairs(rows, condition)
        same = rows.top5[earlier][:, :, None] == rows.top5[later][:, None, :]
        new_ranks = np.where(same.any(axis=2), same.argmax(axis=2), 5)
        moves = np.abs(new_ranks - np.arange(5)) * (rows.top5[earlier] >= 0)
        return outcomes.per_photo(rows.photo[later], moves.sum(axis=1))

    return _across(np.stack([of(condition) for condition in sequences]))


def rms_calibration_error(outcomes: Outcomes, name: str) -> float:
    rows = outcomes.answers[name]
    order = np.argsort(rows.confidence, kind="stable")
    gaps = rows.confidence[order].astype(np.float64) - rows.right[order]
    # The last bin takes the remainder. The original leaves that bin out of the sum.
    bins = np.split(
        gaps, range(_CALIBRATION_BIN, len(gaps) - _CALIBRATION_BIN + 1, _CALIBRATION_BIN)
    )
    return float(np.sqrt(sum(len(part) * part.mean() ** 2 for part in bins) / len(gaps)))


def aurra(outcomes: Outcomes, name: str) -> float:
    rows = outcomes.answers[name]
    right = rows.right[np.argsort(-rows.confidence, kind="stable")]
    return float((right.cumsum() / np.arange(1, len(right) + 1)).mean())


def chance_aupr(outcomes: Outcomes, name: str) -> float:
    return float((outcomes.answers[name].label < 0).mean())


def aupr(outcomes: Outcomes, name: str) -> float:
    from sklearn.metrics import average_precision_score

    return float(average_precision_score(*_detection(outcomes.answers[name])))


def auroc(outcomes: Outcomes, name: str) -> float:
    from sklearn.metrics import roc_auc_score

    return float(roc_auc_score(*_detection(outcomes.answers[name])))


def fpr95(outcomes: Outcomes, name: str) -> float:
    from sklearn.metrics import roc_curve

    false, true, _ = roc_curve(*_detection(outcomes.answers[name]), drop_intermediate=False)
    return float(false[np.argmax(true >= 0.95)])


def _detection(rows: Answers) -> tuple[np.ndarray, np.ndarray]:
    """Which rows are outliers, and the score that should be high for them."""
    return rows.label < 0, -rows.confidence
