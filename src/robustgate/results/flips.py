"""Negative flips: answers that the baseline got right and the candidate gets wrong."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from robustgate.results.outcomes import Answers
from robustgate.results.results import Results
from robustgate.spec.conditions import CLEAN, Condition
from robustgate.spec.imagenet import imagenet_words

_LOOKAHEAD = 50  # how far down a condition's flips to look for a class that is not yet shown


@dataclass(frozen=True)
class Pair:
    """Both models' rows under one condition. They are for the same photos, in the same order."""

    condition: Condition
    ours: Answers
    theirs: Answers

    @property
    def flipped(self) -> NDArray[np.bool_]:
        return self.theirs.right & ~self.ours.right & (self.ours.label >= 0)


@dataclass(frozen=True)
class Flip:
    image: str
    condition: Condition
    label: str  # which is also the baseline's answer
    prediction: str  # the candidate's
    baseline_confidence: float
    candidate_confidence: float


def pairs(candidate: Results, baseline: Results, *families: str) -> list[Pair]:
    """The conditions of these families that have labelled rows for both models."""
    ours, theirs = candidate.outcomes.answers, baseline.outcomes.answers
    return [
        Pair(condition, ours[name], theirs[name])
        for condition in candidate.provenance.conditions
        if condition.family in families and not condition.outliers
        if (name := condition.name) in theirs and len(ours[name].photo) and len(theirs[name].photo)
    ]


def class_name(results: Results, index: int) -> str:
    """In everyday words, where the class is one of ImageNet's."""
    name = results.provenance.model.classes[index]
    return imagenet_words().get(name, name)


def choose_flips(
    candidate: Results, among: Sequence[Pair], most: int, shown: set[str]
) -> list[Flip]:
    """A varied few: each of another photo and, while they last, another noise and another class.

    `shown` has the photos that are spoken for.
    """
    images = candidate.outcomes.images
    right_when_clean = candidate.outcomes.right([CLEAN.name])[0] == 1
    queues = [(pair, _most_telling(pair, right_when_clean)) for pair in _in_turn(among)]
    shown, labels = set(shown), set[int]()
    chosen: list[Flip] = []
    while queues and len(chosen) < most:
        pair, rows = queues.pop(0)
        photo, label = pair.ours.photo, pair.ours.label
        unseen = list(islice((row for row in rows if images[photo[row]] not in shown), _LOOKAHEAD))
        if unseen:
            row = next((row for row in unseen if label[row] not in labels), unseen[0])
            chosen.append(_flip(candidate, pair, row))
            shown.add(chosen[-1].image)
            labels.add(label[row])
            queues.append((pair, rows))
    return chosen


def _in_turn(among: Sequence[Pair]) -> Iterator[Pair]:
    """The most hurt condition of each noise, then the second most hurt of each, and so on."""
    turns: Counter[tuple[str, ...]] = Counter()
    ranked = []
    for pair in sorted(among, key=lambda p: p.ours.right.mean() - p.theirs.right.mean()):
        turns[noise := tuple(pair.condition.name.split("/")[:2])] += 1
        ranked.append((turns[noise], pair))
    return (pair for _, pair in sorted(ranked, key=lambda entry: entry[0]))


def _most_telling(pair: Pair, right_when_clean: NDArray[np.bool_]) -> NDArray[np.intp]:
    """First the photos that the noise alone broke, and of those the ones both were surest of."""
    rows = np.flatnonzero(pair.flipped & (pair.ours.prediction >= 0))  # else it has no answer
    sureness = pair.ours.confidence[rows] * pair.theirs.confidence[rows]
    return rows[np.lexsort((-sureness, ~right_when_clean[pair.ours.photo[rows]]))]


def _flip(candidate: Results, pair: Pair, row: int) -> Flip:
    ours = pair.ours
    return Flip(
        image=candidate.outcomes.images[ours.photo[row]],
        condition=pair.condition,
        label=class_name(candidate, ours.label[row]),
        prediction=class_name(candidate, ours.prediction[row]),
        baseline_confidence=float(pair.theirs.confidence[row]),
        candidate_confidence=float(ours.confidence[row]),
    )
