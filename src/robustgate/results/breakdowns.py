"""Accuracy broken down by corruption, attack budget and class: the figures behind the charts.

A run that stopped early has few rows for some conditions and none for others, so every figure
carries its number of photos, and what has none is left out.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from robustgate.results.flips import Pair, class_name, pairs
from robustgate.results.outcomes import Scores
from robustgate.results.results import Results
from robustgate.spec.conditions import CLEAN, Condition, Norm

WORST = "worst"
# Classes are ranked as if each had this many more photos that did not change. By the drop alone,
# those with one unlucky photo would fill the list.
_STEADYING_PHOTOS = 10


@dataclass(frozen=True)
class Accuracy:
    """On the same photos. A model that was not measured has None."""

    photos: int
    candidate: float | None
    baseline: float | None
    error: float | None = None  # the standard error of the change

    @property
    def change(self) -> float | None:
        if self.candidate is None or self.baseline is None:
            return None
        return self.candidate - self.baseline


class CorruptionAccuracy(NamedTuple):
    name: str
    validation: bool
    severities: dict[int, Accuracy]
    overall: Accuracy


class Step(NamedTuple):
    level: str
    budget: float | None  # None when clean, and for the worst case, whose attacks differ in norm
    accuracy: Accuracy


class AttackCurve(NamedTuple):
    attack: str
    norm: Norm | None
    steps: list[Step]  # by rising budget, from the same photos unattacked


class HurtClass(NamedTuple):
    name: str
    accuracy: Accuracy
    mistaken_for: str | None  # the candidate's commonest answer among the class's negative flips


def by_corruption(candidate: Results, baseline: Results | None) -> list[CorruptionAccuracy]:
    rows = []
    for kind, conditions in _kinds("corruption", candidate).items():
        cells = {int(c.level): _accuracy(c.name, candidate, baseline) for c in conditions}
        if overall := _accuracy(f"corruption/{kind}", candidate, baseline):
            measured = {severity: cell for severity, cell in cells.items() if cell}
            rows.append(CorruptionAccuracy(kind, conditions[0].validation, measured, overall))
    return rows


def by_budget(candidate: Results, baseline: Results | None) -> list[AttackCurve]:
    """A curve for each attack that either model got, and first the worst case over several."""
    attacks = {
        kind: sorted(conditions, key=lambda condition: condition.budget or 0)
        for kind, conditions in _kinds("attack", candidate, baseline).items()
    }
    if len(attacks) > 1:
        attacks = {WORST: [c for conditions in attacks.values() for c in conditions]} | attacks
    curves = (_curve(kind, conditions, candidate, baseline) for kind, conditions in attacks.items())
    return [curve for curve in curves if curve]


def most_hurt(candidate: Results, baseline: Results, most: int) -> list[HurtClass]:
    """The classes that lost most, over each photo's clean, corrupted and system answers."""
    if not (among := pairs(candidate, baseline, "clean", "corruption", "system")):
        return []
    photo = np.concatenate([pair.ours.photo for pair in among])
    labels = np.full(len(candidate.outcomes.images), -1)
    labels[photo] = np.concatenate([pair.ours.label for pair in among])
    labels[photo[np.concatenate([pair.theirs.label for pair in among]) < 0]] = -1
    seen = labels >= 0

    def totals(right: Sequence[np.ndarray]) -> Scores:
        scores = candidate.outcomes.per_photo(photo, np.concatenate(right))
        return np.asarray(np.bincount(labels[seen], scores[seen]), np.float64)

    ours, theirs = totals([p.ours.right for p in among]), totals([p.theirs.right for p in among])
    photos = np.bincount(labels[seen])
    gain = np.round((ours - theirs) / (photos + _STEADYING_PHOTOS), 9)
    hurt = [int(label) for label in np.argsort(gain, kind="stable")[:most] if gain[label] < 0]
    mistakes = _commonest_mistakes(among, hurt)
    return [
        HurtClass(
            class_name(candidate, label),
            Accuracy(
                number := int(photos[label]),
                float(ours[label] / number),
                float(theirs[label] / number),
            ),
            class_name(candidate, mistakes[label]) if label in mistakes else None,
        )
        for label in hurt
    ]


def _kinds(family: str, *sides: Results | None) -> dict[str, list[Condition]]:
    kinds: defaultdict[str, dict[str, Condition]] = defaultdict(dict)
    for condition in (c for side in sides if side for c in side.provenance.conditions):
        if condition.family == family:
            kinds[condition.kind][condition.name] = condition
    return {kind: list(conditions.values()) for kind, conditions in kinds.items()}


def _scores(group: str, results: Results | None) -> Scores | None:
    metric = f"{group}/top1"
    return results.scores(metric) if results and metric in results.metrics else None


def _accuracy(group: str, candidate: Results, baseline: Results | None) -> Accuracy | None:
    return _compare(_scores(group, candidate), _scores(group, baseline))


def _compare(ours: Scores | None, theirs: Scores | None) -> Accuracy | None:
    measured = [~np.isnan(scores) for scores in (ours, theirs) if scores is not None]
    if not measured or not (kept := np.all(measured, axis=0)).any():
        return None
    photos, error = int(kept.sum()), None
    if ours is not None and theirs is not None:
        # Taken about no change, as in McNemar's test, so that a few photos never look certain.
        error = math.sqrt(np.square(ours - theirs)[kept].sum()) / photos
    candidate, baseline = (None if s is None else float(s[kept].mean()) for s in (ours, theirs))
    return Accuracy(photos, candidate, baseline, error)


def _curve(
    attack: str, conditions: Sequence[Condition], candidate: Results, baseline: Results | None
) -> AttackCurve | None:
    """`conditions` give the levels, and outside the worst case their budgets."""
    budgets = {c.level: None if attack == WORST else c.budget for c in conditions}
    steps = [
        Step(level, budget, accuracy)
        for level, budget in budgets.items()
        if (accuracy := _accuracy(f"attack/{attack}/{level}", candidate, baseline))
    ]
    if not steps:
        return None

    def unattacked(side: Results | None) -> Scores | None:
        attacked = _scores(f"attack/{attack}/{steps[0].level}", side)
        clean = _scores(CLEAN.name, side)
        if attacked is None or clean is None:
            return None
        return np.where(np.isnan(attacked), np.nan, clean)

    if start := _compare(unattacked(candidate), unattacked(baseline)):
        steps.insert(0, Step(CLEAN.name, None, start))
    return AttackCurve(attack, None if attack == WORST else conditions[0].norm, steps)


def _commonest_mistakes(among: Sequence[Pair], labels: Sequence[int]) -> dict[int, int]:
    flips = [(pair.ours, pair.flipped & (pair.ours.prediction >= 0)) for pair in among]
    truth = np.concatenate([rows.label[flipped] for rows, flipped in flips])
    answers = np.concatenate([rows.prediction[flipped] for rows, flipped in flips])
    wrong = {label: answers[truth == label] for label in labels}
    return {label: int(np.bincount(given).argmax()) for label, given in wrong.items() if given.size}
