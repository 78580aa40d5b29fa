"""Where a loss lies: the conditions, classes and confusions. None of this needs a hybrid."""

from collections import Counter
from collections.abc import Callable, Collection, Sequence

from robustgate.diagnosis.experiment import Experiment
from robustgate.diagnosis.explanation import ClassLoss, Confusion, Loss
from robustgate.diagnosis.halves import Cells
from robustgate.diagnosis.shares import loss_of
from robustgate.errors import RobustgateError
from robustgate.results.flips import class_name, pairs
from robustgate.results.results import Results
from robustgate.spec.conditions import Condition, FamilyPlan

_DEARER = {"perturbation": 1, "attack": 2}  # than a family that takes one pass for a cell
_MOST_SHOWN = 8


def kind_of(condition: Condition) -> str:
    """Such as `clean` or `corruption/fog`."""
    return "/".join(condition.name.split("/")[:2])


def narrowed(plans: Sequence[FamilyPlan], kept: Collection[Condition]) -> list[FamilyPlan]:
    own = ((plan, tuple(c for c in plan.conditions if c in kept)) for plan in plans)
    return [
        plan.model_copy(update={"conditions": conditions}) for plan, conditions in own if conditions
    ]


def cheapest(conditions: Sequence[Condition]) -> list[Condition]:
    """Sequences only where there are no single images, and attacks where there is nothing else."""
    if not conditions:
        raise RobustgateError(
            "None of those conditions gives each photo a score, so there is nothing to explain "
            "with. Without labels, clean photos give none. Choose others with --only."
        )
    least = min(_DEARER.get(condition.family, 0) for condition in conditions)
    return [condition for condition in conditions if _DEARER.get(condition.family, 0) == least]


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


def most_hurt(scanned: Sequence[Loss]) -> set[str]:
    """The kinds whose loss is clear, and at least half the largest. Without any, all of them."""
    clear = [loss for loss in scanned if loss.lower > 0]
    largest = max((loss.lost for loss in clear), default=0)
    return {loss.name for loss in clear if loss.lost >= largest / 2} or {
        own.name for own in scanned
    }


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
