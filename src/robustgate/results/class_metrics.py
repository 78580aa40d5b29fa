"""The metrics in which a rare class counts as much as a common one.

Each pools the answers under all its conditions, and then is scikit-learn's metric of that name.
"""

from typing import NamedTuple

import numpy as np

from robustgate.results.aggregates import Aggregate, Weights, area_under_roc, ranked
from robustgate.results.outcomes import Answers, Integers, Outcomes, Scores
from robustgate.results.photo_scores import Conditions

_MOST_ROUNDING = 0.001  # of AUROC
_UNMEASURED = Aggregate(lambda weights: np.full(len(weights), np.nan), 0)


class _Pooled(NamedTuple):
    """The rows that have a label. A tie has the prediction -1, and is a miss."""

    photo: Integers
    label: Integers
    prediction: Integers
    images: int  # of the outcomes

    @classmethod
    def of(cls, outcomes: Outcomes, conditions: Conditions) -> "_Pooled":
        parts = [outcomes.answers[condition.name] for condition in conditions]
        columns = [np.concatenate([getattr(p, name) for p in parts]) for name in cls._fields[:3]]
        labelled = columns[1] >= 0
        photo, label, prediction = columns if labelled.all() else (c[labelled] for c in columns)
        return cls(photo, label, prediction, len(outcomes.images))

    def photo_counts(self) -> tuple[int, int]:
        """All its photos; and how many there would be if every class were the rarest."""
        labels = np.full(self.images, -1)
        labels[self.photo] = self.label
        sizes = np.unique(labels[labels >= 0], return_counts=True)[1]
        return int(sizes.sum()), len(sizes) * int(sizes.min())


def balanced_accuracy(outcomes: Outcomes, conditions: Conditions) -> Aggregate:
    rows = _Pooled.of(outcomes, conditions)
    if not len(rows.label):
        return _UNMEASURED
    sizes = np.bincount(rows.label)
    shares = (rows.prediction == rows.label) / sizes[rows.label] / np.count_nonzero(sizes)
    return _linearised(rows, float(shares.sum()), shares)


def macro_f1(outcomes: Outcomes, conditions: Conditions) -> Aggregate:
    """Over the classes that are among the labels or the answers."""
    rows = _Pooled.of(outcomes, conditions)
    if not len(rows.label):
        return _UNMEASURED
    count, right = max(rows.label.max(), rows.prediction.max()) + 1, rows.prediction == rows.label
    sizes, hits, answers = (
        np.bincount(classes, minlength=count)
        for classes in (rows.label, rows.label[right], rows.prediction[rows.prediction >= 0])
    )
    both, classes = sizes + answers, np.count_nonzero(sizes + answers)
    f1 = 2 * hits / np.maximum(both, 1)
    value = float(f1.sum() / classes)
    # By the class that is answered: how far the sum would fall, or rise, without one such answer.
    one_less = np.maximum(both - 1, 1)
    if_right = f1 - 2 * (hits - 1) / one_less
    if_wrong = np.where((sizes == 0) & (answers == 1), -value, f1 - 2 * hits / one_less)
    shares = np.where(right, if_right[rows.label], np.append(if_wrong, 0)[rows.prediction])
    return _linearised(rows, value, shares / classes)


def _linearised(rows: _Pooled, value: float, shares: Scores) -> Aggregate:
    """`shares` is what each row adds to the value.

    Weighting the counts themselves would leave a class of one photo the same in every resample,
    and the gate would be too sure of a model that is measured on hundreds of small classes.
    """
    by_photo = np.bincount(rows.photo, shares, rows.images)

    def weighted(weights: Weights) -> Scores:
        return np.asarray(value + (weights / weights.mean(axis=1, keepdims=True) - 1) @ by_photo)

    return Aggregate(weighted, *rows.photo_counts())


def auroc(outcomes: Outcomes, conditions: Conditions) -> Aggregate:
    """Of a model with two classes."""
    rows = _Pooled.of(outcomes, conditions)
    if len(np.unique(rows.label)) < 2:
        return _UNMEASURED
    parts = (outcomes.answers[condition.name] for condition in conditions)
    chances = np.concatenate([_chance_of_second(part)[part.label >= 0] for part in parts])
    # Confidence is stored in float32, where a lead of 17 logits is 1, and no longer ranks photos.
    shares = [[np.mean(chances[rows.label == own] == end) for own in (0, 1)] for end in (0, 1)]
    if np.prod(shares, axis=1).sum() / 2 > _MOST_ROUNDING:
        return _UNMEASURED
    return Aggregate(
        ranked(rows.photo, chances, rows.label == 0, area_under_roc), *rows.photo_counts()
    )


def _chance_of_second(rows: Answers) -> Scores:
    """A photo that could not be decoded has no confidence, and gets the worst possible."""
    confidence = rows.confidence.astype(np.float64)
    chances = np.where(rows.top5[:, 0] == 1, confidence, 1 - confidence)
    return np.where(np.isnan(chances), 1.0 - rows.label, chances)
