"""Comparing accuracy without labels.

Where two models give the same answer, both are right or both are wrong, and the label changes
nothing. So only their disagreements need one. Until then, each counts against the candidate for a
pass, and in its favour for a regression.
"""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from robustgate.results.outcomes import Scores
from robustgate.results.results import Results
from robustgate.spec.conditions import CLEAN

Labels = Mapping[str, str]  # the classes that a person has given to some photos, by path


class Disagreement(NamedTuple):
    image: str
    candidate: str | None  # None after a tie
    reference: str | None


def clean_answers(results: Results) -> dict[str, str | None]:
    rows, images = results.outcomes.answers[CLEAN.name], results.outcomes.images
    names = (*results.provenance.model.classes, None)
    pairs = zip(rows.photo.tolist(), rows.prediction.tolist(), strict=True)
    return {images[photo]: names[answer] for photo, answer in pairs}


def disagreements(candidate: Results, references: Iterable[Results]) -> list[Disagreement]:
    """Each photo once, with the first reference that answers otherwise."""
    ours, found = clean_answers(candidate), dict[str, Disagreement]()
    for reference in references:
        for image, theirs in clean_answers(reference).items():
            if ours[image] != theirs:
                found.setdefault(image, Disagreement(image, ours[image], theirs))
    return sorted(found.values())


def possible_differences(candidate: Results, reference: Results, labels: Labels) -> Scores:
    """For each photo: the least that the candidate can have gained on it, and the most."""
    differences = np.full((2, len(candidate.outcomes.images)), np.nan)
    differences[:, candidate.outcomes.answers[CLEAN.name].photo] = 0
    for image, ours, theirs in disagreements(candidate, [reference]):
        known = (ours == labels[image]) - (theirs == labels[image]) if image in labels else None
        differences[:, candidate.outcomes.index[image]] = (-1, 1) if known is None else known
    shared = set(candidate.provenance.model.classes) & set(reference.provenance.model.classes)
    unshared = (image for image, label in labels.items() if label not in shared)
    index = candidate.outcomes.index
    differences[:, [index[image] for image in unshared if image in index]] = np.nan
    return differences


def likely_classes(baseline: Results, labels: Labels) -> dict[str, str] | None:
    """To slice by: a photo's label, or else the baseline's answer. None if the data has labels."""
    if not baseline.provenance.data.unlabelled:
        return None
    classes = {image: labels.get(image, name) for image, name in clean_answers(baseline).items()}
    return {image: name for image, name in classes.items() if name is not None}
