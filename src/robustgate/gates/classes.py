"""Classes that the candidate adds, drops, or has in its list but never predicts."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from robustgate.gates.slices import CLASS, Slice, classes_of
from robustgate.results.results import Results
from robustgate.spec.conditions import CLEAN

_PLAINLY = 0.05  # the error rate of a test whose number is corrected for by another


def changed_classes(
    candidate: Results, reference: Results
) -> tuple[dict[str, Slice], dict[str, Slice]]:
    """Those that the candidate adds and those that it drops, each with its photos.

    Where labels are indices, a class may have a new name and the same photos. That is no change.
    """
    ours, theirs = (side.provenance.model.classes for side in (candidate, reference))
    if set(ours) == set(theirs):
        return {}, {}
    added, dropped = _own_classes(candidate, set(theirs)), _own_classes(reference, set(ours))
    renamed = {piece.images for piece in added.values() if piece.images}
    renamed &= {piece.images for piece in dropped.values()}
    return (
        {name: piece for name, piece in added.items() if piece.images not in renamed},
        {name: piece for name, piece in dropped.items() if piece.images not in renamed},
    )


def unshared_photos(candidate: Results, reference: Results) -> list[int]:
    """Those of the classes that have changed, as indices into the outcomes' images."""
    added, dropped = changed_classes(candidate, reference)
    images = (image for piece in (added | dropped).values() for image in piece.images)
    index = candidate.outcomes.index
    return [index[image] for image in images if image in index]


def _own_classes(results: Results, others: set[str]) -> dict[str, Slice]:
    photos: dict[str, list[str]] = {
        name: [] for name in results.provenance.model.classes if name not in others
    }
    for image, name in classes_of(results, CLEAN).items():
        photos.get(name, []).append(image)
    return {
        name: Slice(f"{CLASS}={name}", tuple(own), len(own), name) for name, own in photos.items()
    }


@dataclass(frozen=True)
class LostClasses:
    """Whether a class that the candidate never predicts is lost, or was unlucky."""

    candidate: Results
    reference: Results

    def is_never_predicted(self, name: str) -> bool:
        return not self._predicted[0][name]

    def chance_of_no_answer(self, name: str) -> float:
        """That an equal model names it for none of the photos for which the reference did."""
        return 0.5 ** self._predicted[1][name]

    def is_lost(self, name: str, photos: int, right: float, tolerance: float, error: float) -> bool:
        """The reference was `right` on so many of the class's `photos`.

        Each of those is then a loss, and no gain offsets them. If the class had lost only
        `tolerance`, a photo would be lost at that rate plus the rate at which photos are gained.
        Where that leaves doubt, other photos can settle it: the reference predicted the class for
        so many, clean or noisy, and each was as likely to draw that answer from an equal model.
        """
        if not (right and self.is_never_predicted(name)):
            return False
        from scipy.special import betainc

        by_luck = float(betainc(right, photos - right + 1, min(tolerance + self._gains, 1)))
        by_others = self.chance_of_no_answer(name)
        return by_luck <= _PLAINLY and min(by_luck, by_others) <= error / 2

    @cached_property
    def _gains(self) -> float:
        """The share of the clean photos that only the candidate gets right, rounded up."""
        ours, theirs = (side.outcomes.right([CLEAN.name])[0] for side in self._sides)
        return (np.count_nonzero(ours > theirs) + 1) / (np.count_nonzero(ours + theirs >= 0) + 1)

    @cached_property
    def _predicted(self) -> tuple[Counter[str], ...]:
        return tuple(map(_observations_by_answer, self._sides))

    @property
    def _sides(self) -> tuple[Results, Results]:
        return self.candidate, self.reference


def _observations_by_answer(results: Results) -> Counter[str]:
    """Attacks are left out, since they can force any answer."""
    provenance, outcomes = results.provenance, results.outcomes
    classes, groups = provenance.model.classes, provenance.data.groups
    names = [groups.get(image, image) for image in outcomes.images]
    _, group = np.unique(names, return_inverse=True)
    rows = [outcomes.answers[c.name] for c in provenance.conditions if c.family != "attack"]
    photo = np.concatenate([own.photo for own in rows])
    answer = np.concatenate([own.prediction for own in rows])
    pairs = np.unique((group[photo] * len(classes) + answer)[answer >= 0])
    counts = np.bincount(pairs % len(classes), minlength=len(classes))
    return Counter(dict(zip(classes, counts.tolist(), strict=True)))
