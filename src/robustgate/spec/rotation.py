"""Which of a family's conditions each photo gets."""

import math
from functools import cache

from robustgate.spec.conditions import Condition, FamilyPlan
from robustgate.storage.files import digest


def conditions_for(plan: FamilyPlan, position: int, seed: int) -> tuple[Condition, ...]:
    """The conditions that the photo at `position` gets.

    With rotation, photos take their turns from a seeded shuffle of the conditions. So every photo
    is equally likely to get each one, and no condition is ever more than one use behind another.
    The shuffle changes each time the turns come out even. Classes recur at fixed intervals in the
    order of the photos, so a single shuffle could tie a condition to a class.
    """
    count, position = len(plan.conditions), position - plan.complete
    if plan.turns == count or position < 0:
        return plan.conditions
    photos_per_round = count // math.gcd(count, plan.turns)
    order = _shuffled(count, seed, plan.family, position // photos_per_round)
    turns = range(position * plan.turns, (position + 1) * plan.turns)
    return tuple(plan.conditions[index] for index in sorted(order[turn % count] for turn in turns))


@cache
def _shuffled(count: int, seed: int, family: str, round_: int) -> list[int]:
    return sorted(range(count), key=lambda index: digest(seed, family, round_, index))
