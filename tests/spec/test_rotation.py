from collections import Counter

from robustgate.evaluation.suites import plan_suite
from robustgate.spec.rotation import conditions_for

PLANS = {plan.family: plan for plan in plan_suite("pr")}


def test_no_condition_is_more_than_one_use_behind_another():
    plan, counts = PLANS["corruption"], Counter()
    for position in range(100):
        counts.update(conditions_for(plan, position, 0))
        assert max(counts.values()) - min(counts[c] for c in plan.conditions) <= 1


def test_a_photo_is_as_likely_to_get_each_condition():
    plan = PLANS["corruption"]
    counts = Counter(c.name for seed in range(1500) for c in conditions_for(plan, 3, seed))
    assert len(counts) == 75
    assert 60 < min(counts.values()) <= max(counts.values()) < 140  # 100, within 4 deviations
