"""A model that does not tell photos apart.

On unbalanced data it is accurate, and no noise or attack changes its answer, so its figures would
pass most policies.
"""

import numpy as np

from robustgate.errors import counted
from robustgate.results.flips import class_name
from robustgate.results.results import Results
from robustgate.spec.conditions import CLEAN

# A working model may miss a few photos of rare classes. One that finds half of them misses this
# many in a row once in a thousand times.
_TELLING_MISSES = 10
_REMEDY = "Check that its weights are the trained ones, and its preprocessing that of its training."


def constant_answers(results: Results) -> str | None:
    """What is wrong, if the clean photos show it. The results may be partial."""
    clean = results.outcomes.answers.get(CLEAN.name)
    if clean is None or not len(clean.photo):
        return None
    title, images = results.provenance.model.title, results.outcomes.images
    photos, tied = counted(len(clean.photo), "clean photo"), clean.tied
    if tied.mean() > 0.5:
        return (
            f"{title} has no answer, since its best logits are tied, on {tied.sum():,} of "
            f"{photos}, first on {images[clean.photo[tied][0]]}. {_REMEDY}"
        )
    labelled = clean.label >= 0
    if not one_answer_so_far(results) or len(set(clean.label[labelled])) <= 1:
        return None
    answer = clean.prediction.max()
    missed = np.flatnonzero((clean.label != answer) & labelled & ~tied)
    if not len(missed) or (len(missed) < _TELLING_MISSES and not _never_changes(results, answer)):
        return None
    first = missed[0]
    return (
        f"{title} gives the same answer, {class_name(results, answer)}, for all {photos}. The "
        f"first of another class is {images[clean.photo[first]]}, which is labelled "
        f"{class_name(results, clean.label[first])}. {_REMEDY}"
    )


def one_answer_so_far(results: Results) -> bool:
    """If so, a check must not stop early: the photos of other classes may be still to come."""
    clean = results.outcomes.answers.get(CLEAN.name)
    return clean is not None and len(set(clean.prediction[clean.prediction >= 0])) == 1


def _never_changes(results: Results, answer: int) -> bool:
    """Every clean photo has been measured, and no condition has drawn another answer."""
    answers = results.outcomes.answers
    return len(answers[CLEAN.name].photo) == results.provenance.data.images and all(
        np.isin(rows.prediction, (answer, -1)).all() for rows in answers.values()
    )
