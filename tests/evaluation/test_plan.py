from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from robustgate.evaluation.plan import conditions_for, plan_suite
from robustgate.spec.conditions import Condition, FamilyPlan
from tests.support import SMALL_SUITE, refused, write


def names(plans):
    return [condition.name for plan in plans for condition in plan.conditions]


def rotation(count, per_image):
    conditions = [Condition(name=f"corruption/c/{index}") for index in range(count)]
    return FamilyPlan(family="corruption", conditions=conditions, per_image=per_image)


@pytest.mark.parametrize("suite", ["smoke", "pr", "full"])
def test_the_built_in_suites_cover_the_grid(suite):
    sizes = {plan.family: len(plan.conditions) for plan in plan_suite(suite)}
    assert sizes == {"clean": 1, "corruption": 75, "system": 14, "attack": 6}


def test_only_crosses_slashes_and_keeps_clean():
    plans = plan_suite("smoke", ["*fog/3", "system/dec*v"])
    assert names(plans) == ["clean", "corruption/fog/3", "system/decoder/opencv"]


def test_a_large_budget_alone_still_starts_from_the_small_ones():
    fgsm, pgd = plan_suite("smoke", ["attack/*/large"])[1].conditions
    assert (fgsm.budget, fgsm.smaller_budgets) == (8 / 255, ())
    assert (pgd.steps, pgd.smaller_budgets) == (20, (0.5 / 255, 2 / 255))


@given(st.integers(1, 20), st.integers(1, 25), st.integers(1, 60), st.integers())
def test_rotation_is_balanced(count, per_image, photos, seed):
    plan = rotation(count, per_image)
    uses = Counter(dict.fromkeys(plan.conditions, 0))
    for position in range(photos):
        given = conditions_for(plan, position, seed)
        assert len(set(given)) == len(given) == min(count, per_image)
        uses.update(given)
    assert max(uses.values()) - min(uses.values()) <= 1


def test_rotation_does_not_tie_a_condition_to_a_class():
    """Three classes of one size come up in turn, and 15 photos use up the 75 conditions."""
    plan = rotation(75, 5)
    first_class = {c for position in range(0, 900, 3) for c in conditions_for(plan, position, 0)}
    assert len(first_class) == 75


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("fog", "fogg", "corruption.names[1] is 'fogg'. Did you mean 'fog'?"),
        ("fog", "fog, fog", "'fog' twice"),
        ("[1, 5]", "[6]", "severities[0] is 6"),
        ("[1, 5]", "[]", "severities is empty"),
        ("ffmpeg", "vlc", "Choose from pillow, opencv, ffmpeg."),
        ("32/255", "8", "attack.budgets.large.linf is 8, but pixels run from 0 to 1. Write 8/255."),
        ("32/255", "0.5", "Write 0.5/255."),
        ("large", "a/b", "cannot be part of a metric's name"),
    ],
)
def test_a_broken_suite(tmp_path, old, new, message):
    with refused("suite.yaml", message):
        plan_suite(str(write(tmp_path / "suite.yaml", SMALL_SUITE.replace(old, new))))


def test_unknown_names():
    with refused("Did you mean 'smoke'?"):
        plan_suite("smok")
    with refused("Did you mean 'corruption/fog/*'?"):
        plan_suite("smoke", ["corruption/fog"])
