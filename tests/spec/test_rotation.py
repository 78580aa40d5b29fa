from collections import Counter
from itertools import pairwise

import pytest

from robustgate.evaluation.suites import plan_suite
from robustgate.spec.rotation import conditions_for

PLANS = {plan.family: plan for plan in plan_suite("pr")}


@pytest.mark.parametrize("family", ["corruption", "system", "perturbation"])
@pytest.mark.parametrize("position", [0, 7, 99, 100, 731])
def test_more_conditions_for_a_photo_include_the_fewer(family, position):
    plan = PLANS[family]
    sizes = range(1, len(plan.conditions) + 1)
    steps = [set(conditions_for(plan, position, 0, size)) for size in sizes]
    assert all(fewer <= more for fewer, more in pairwise(steps))
    assert all(len(step) >= size for step, size in zip(steps, sizes, strict=True))
    assert steps[plan.turns - 1] == set(conditions_for(plan, position, 0))


def test_an_early_look_favours_no_condition():
    plan = PLANS["corruption"]
    counts = Counter(c.name for seed in range(7500) for c in conditions_for(plan, 3, seed, 1))
    assert len(counts) == 75
    assert 60 < min(counts.values()) <= max(counts.values()) < 140  # 100, within 4 deviations
