"""Where a loss lies: the conditions, classes and confusions. None of this needs a hybrid."""

from collections import Counter
from collections.abc import Callable

from robustgate.diagnosis.experiment import Experiment
from robustgate.diagnosis.explanation import ClassLoss, Confusion, Loss
from robustgate.diagnosis.halves import Cells
from robustgate.diagnosis.shares import loss_of
from robustgate.results.flips import class_name, pairs
from robustgate.results.results import Results
from robustgate.spec.conditions import Condition

_MOST_SHOWN = 8


def kind_of(condition: Condition) -> str:
    """Such as `clean` or `corruption/fog`."""
    return "/".join(condition.name.split("/")[:2])


def losses_by(
    experiment: Experiment, cells: Cells, name_of: Callable[[Condition], str]
) -> list[Loss]:
    """In the order of the suite."""
    experiment.pair(cells)
    order = dict.fromkeys(name_of(own) for plan in experiment.plans for own in plan.conditions)
    names = [name_of(cell.condition) for cell in cells.cells]
    parts = {name: cells.where(own == name for own in names) for name in order if name in names}
    return [
        loss_of(name, *map(part.by_observation, experiment.pair(part)))
        for name, part in parts.items()
    ]


def by_class(candidate: Results, baseline: Results) -> tuple[list[ClassLoss], list[Confusion]]:
    """The classes that lose the most answers, and the mistakes that the candidate adds most."""
    answers, ours, theirs = Counter[int](), Counter[int](), Counter[int]()
    mistakes = Counter[tuple[int, int]]()
    families = {plan.family for plan in candidate.provenance.families} - {"perturbation"}
    for pair in pairs(candidate, baseline, *families):
        labels, flipped = pair.ours.label, pair.flipped & (pair.ours.prediction >= 0)
        answers.update(labels.tolist())
        ours.update(labels[pair.ours.right].tolist())
        theirs.update(labels[pair.theirs.right].tolist())
        given = pair.ours.prediction[flipped].tolist()
        mistakes.update(zip(labels[flipped].tolist(), given, strict=True))
    classes = [
        ClassLoss(
            name=class_name(candidate, label),
            answers=answers[label],
            baseline=theirs[label] / answers[label],
            candidate=ours[label] / answers[label],
        )
        for label, _ in (theirs - ours).most_common(_MOST_SHOWN)
    ]
    confusions = [
        Confusion(
            label=class_name(candidate, a), prediction=class_name(candidate, b), answers=count
        )
        for (a, b), count in mistakes.most_common(_MOST_SHOWN)
    ]
    return classes, confusions
