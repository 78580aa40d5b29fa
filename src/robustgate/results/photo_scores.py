"""The metrics that are means of a score for each photo. `docs/noise.md` defines them in words.

NaN means not measured.
"""

from collections.abc import Sequence

import numpy as np

from robustgate.results.outcomes import TIED_PLACE, Answers, Outcomes, Scores
from robustgate.spec.conditions import CLEAN, Condition

Conditions = Sequence[Condition]


def mean(scores: Scores) -> float:
    measured = scores[~np.isnan(scores)]
    return float(measured.mean()) if measured.size else np.nan


def across(matrix: Scores) -> Scores:
    """Each photo's mean over the rows in which it has a value."""
    with np.errstate(invalid="ignore"):
        return np.asarray(np.nansum(matrix, axis=0) / (~np.isnan(matrix)).sum(axis=0))


def right(outcomes: Outcomes, conditions: Conditions) -> Scores:
    return outcomes.right(condition.name for condition in conditions)


def top1(outcomes: Outcomes, conditions: Conditions) -> Scores:
    return across(right(outcomes, conditions))


def error(outcomes: Outcomes, conditions: Conditions) -> Scores:
    return 1 - top1(outcomes, conditions)


def top5(outcomes: Outcomes, conditions: Conditions) -> Scores:
    rows = outcomes.answers[conditions[0].name]
    return outcomes.where_labelled(rows, (rows.top5 == rows.label[:, None]).any(axis=1))


def worst(outcomes: Outcomes, conditions: Conditions) -> Scores:
    """Right under every condition. A photo that did not get them all has no score."""
    return np.asarray(right(outcomes, conditions).min(axis=0))


def worst_over_budgets(outcomes: Outcomes, attacks: Conditions) -> Scores:
    """The share of the budgets at which a photo withstands every attack.

    So it follows the smallest budget that breaks the photo, however fragile or robust the model is.
    """
    levels = dict.fromkeys(attack.level for attack in attacks)
    withstood = [worst(outcomes, [a for a in attacks if a.level == level]) for level in levels]
    return np.asarray(np.mean(withstood, axis=0))


def change_rate(outcomes: Outcomes, variants: Conditions) -> Scores:
    """A photo without an answer, as after a tie, counts as changed."""
    answers = (outcomes.answers[condition.name] for condition in (CLEAN, *variants))
    predictions = np.stack([outcomes.per_photo(rows.photo, rows.prediction) for rows in answers])
    return np.asarray(np.sign(np.ptp(predictions, axis=0) + (predictions < 0).any(axis=0)))


def _frame_pairs(rows: Answers, condition: Condition) -> tuple[np.ndarray, np.ndarray]:
    later = np.flatnonzero(rows.frame > 0)
    return later - (rows.frame[later] if condition.independent_frames else 1), later


def _flips(rows: Answers, earlier: np.ndarray, later: np.ndarray) -> Scores:
    """A tie is half a flip, as a coin would make it, unless the two frames share no best class.

    None would flatter a model that ties, and a whole one would cost an int8 ResNet-18 two points.
    """
    best = np.where(rows.tied[:, None], rows.top5[:, :2], rows.prediction[:, None])
    before, after = best[earlier][:, :, None], best[later][:, None, :]
    shared = ((before == after) & (before != TIED_PLACE)).any(axis=(1, 2))
    return np.where(shared, (rows.tied[earlier] | rows.tied[later]) / 2, 1)


def flip_rate(outcomes: Outcomes, sequences: Conditions) -> Scores:
    def of(condition: Condition) -> Scores:
        rows = outcomes.answers[condition.name]
        earlier, later = _frame_pairs(rows, condition)
        return outcomes.per_photo(rows.photo[later], _flips(rows, earlier, later))

    return across(np.stack([of(condition) for condition in sequences]))


def top5_distance(outcomes: Outcomes, sequences: Conditions) -> Scores:
    def of(condition: Condition) -> Scores:
        rows = outcomes.answers[condition.name]
        earlier, later = _frame_pairs(rows, condition)
        before = rows.top5[earlier]
        same = (before[:, :, None] == rows.top5[later][:, None, :]) & (before >= 0)[:, :, None]
        new_ranks = np.where(same.any(axis=2), same.argmax(axis=2), 5)
        moves = np.abs(new_ranks - np.arange(5)) * (before != -1)
        least = rows.tied[earlier] | rows.tied[later]  # half of a swap of the best two
        return outcomes.per_photo(rows.photo[later], np.maximum(moves.sum(axis=1), least))

    return across(np.stack([of(condition) for condition in sequences]))
