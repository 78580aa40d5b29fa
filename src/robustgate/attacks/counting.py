"""Counting an attack's forward passes, photo by photo. A gradient counts as one.

Rows share work: one gradient serves FGSM at every budget, and a large budget rests on the smaller
ones. So each row lists the steps that it rests on by name, and a step that several rows list is
counted once. The total is then the same whichever rows were measured together or were cached.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from torch import Tensor

from robustgate.attacks import attack_of
from robustgate.spec.conditions import Condition

GRADIENTS = "gradients"  # the probe for masking


class Passes:
    def __init__(self) -> None:
        # By a photo's position and what the steps were for: each step's passes.
        self._steps: defaultdict[tuple[int, str], dict[str, int]] = defaultdict(dict)

    def note(self, position: int, purpose: str, passes: int, step: str | None = None) -> None:
        self._steps[position, purpose][step or purpose] = passes

    def of(self, position: int, condition: Condition) -> dict[str, int]:
        steps = {"clean": 1}
        for purpose in _purposes(condition):
            steps |= self._steps[position, purpose]
        return dict(sorted(steps.items()))


def at_budget(attack: Condition, budget: float) -> str:
    return f"{attack.kind} at {budget:.6g}"


def _purposes(condition: Condition) -> Iterable[str]:
    for attack in condition.members or [condition]:
        if attack.surrogate:
            yield attack.kind
        elif not attack.black_box:
            yield GRADIENTS
        smaller = attack.smaller_budgets if attack_of(attack).search == "rising" else ()
        yield from (at_budget(attack, budget) for budget in (*smaller, attack.budget or 0))


class Meter:
    """The passes of one call of an attack on some images."""

    def __init__(self) -> None:
        self._total = 0
        self._own: Counter[int] = Counter()

    def counted(self, function: Callable[..., Tensor]) -> Callable[..., Tensor]:
        def call(images: Tensor, *more: Any) -> Tensor:
            self._total += len(images)
            return function(images, *more)

        return call

    def attribute(self, indices: Tensor) -> None:
        self._own.update(indices.tolist())

    def shares(self, images: Sequence[object]) -> list[int]:
        each, left = divmod(self._total - self._own.total(), len(images))
        return [self._own[index] + each + (index < left) for index in range(len(images))]
