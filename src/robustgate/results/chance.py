"""Whether a model's clean answers have anything to do with the labels."""

import math

import numpy as np

from robustgate.results.results import Results
from robustgate.spec.conditions import CLEAN


def is_at_chance(results: Results, standard_errors: float = 2.33) -> bool:
    """Whether its accuracy is within `standard_errors` of chance. False without labels.

    Chance is what the same answers would score if they were dealt out to the photos at random, as
    in Cohen's kappa. So a model gets no credit for always naming the commonest class.
    """
    rows = results.outcomes.answers[CLEAN.name]
    rows = rows.kept(rows.label >= 0)
    if not len(rows.photo):
        return False
    classes = len(results.provenance.model.classes)
    labels, answers = (
        np.bincount(column[column >= 0], minlength=classes) / len(column)
        for column in (rows.label, rows.prediction)
    )
    if np.count_nonzero(labels) > 1:
        chance = float(labels @ answers)
        # Fleiss, Cohen and Everitt (1969), for one photo.
        variance = max(chance + chance**2 - float((labels * answers) @ (labels + answers)), 0)
    else:  # dealing the answers out again would change nothing
        chance = 1 / classes
        variance = chance * (1 - chance)
    luck = standard_errors * math.sqrt(variance / len(rows.photo))
    # On a handful of photos luck would reach 100%, and no model could be told from chance.
    return bool(rows.right.mean() <= chance + min(luck, (1 - chance) / 2) + 1e-9)
