"""Signs, in the clean photos, that a card lists its model's classes in the wrong order."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping

from robustgate.errors import listing
from robustgate.results.results import Results
from robustgate.spec.conditions import CLEAN

_FALSE_ALARMS = 0.001  # for a model whose classes are all confused, pair by pair


def swapped_classes(results: Results) -> str | None:
    """A sentence that names classes whose outputs have changed places, or None.

    Only a closed ring counts: a is answered as b, and b as a. A model that has lost a class sends
    its photos to another and gets none back, and one that confuses two is right as often as not.
    """
    rows, model = results.outcomes.answers.get(CLEAN.name), results.provenance.model
    if rows is None:
        return None
    answers: defaultdict[int, Counter[int]] = defaultdict(Counter)
    for label, prediction in zip(rows.label.tolist(), rows.prediction.tolist(), strict=True):
        if min(label, prediction) >= 0:
            answers[label][prediction] += 1
    usual = {label: counts.most_common(1)[0][0] for label, counts in sorted(answers.items())}
    moves = [
        f"'{model.classes[label]}' as '{model.classes[usual[label]]}' "
        f"({answers[label][usual[label]]:,} of {answers[label].total():,} photos)"
        for ring in _rings(usual)
        if _is_clear([(answers[c][usual[c]], answers[c][c]) for c in ring], len(usual))
        for label in ring
    ]
    if not moves:
        return None
    return (
        f"{model.title} answers {listing(moves)}, so its card seems to list these classes in the "
        "wrong order. List them in the order of the model's outputs, or correct the photos' labels."
    )


def sign_test(wins: int, losses: int) -> float:
    """The chance of so many wins, or more, from a fair coin."""
    from scipy.special import bdtr

    return float(bdtr(losses, wins + losses, 0.5)) if wins else 1.0


def _rings(usual: Mapping[int, int]) -> Iterator[list[int]]:
    """The cycles of two classes or more."""
    seen: set[int] = set()
    for label in usual:
        path, step = [], label
        while step in usual and step not in seen:
            seen.add(step)
            path.append(step)
            step = usual[step]
        if step in path[:-1]:
            yield path[path.index(step) :]


def _is_clear(ring: list[tuple[int, int]], classes: int) -> bool:
    """Each class has a count of its photos that go to the next class, and of those it keeps."""
    moved, kept = zip(*sorted(ring), strict=True)
    return (
        all(gone > 2 * right for gone, right in ring)
        and sign_test(sum(moved), sum(kept)) < _FALSE_ALARMS / classes
        # One lost class could explain the largest count, so the rest must tell by themselves.
        and sign_test(sum(moved[:-1]), sum(kept[:-1])) < 0.05
    )
