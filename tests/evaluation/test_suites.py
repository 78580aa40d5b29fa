from collections import Counter
from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from robustgate.evaluation.suites import plan_suite
from robustgate.results.table import Prediction, Row
from robustgate.spec.conditions import Condition, FamilyPlan
from robustgate.spec.rotation import conditions_for
from tests.support import SMALL_SUITE, refused, results_of, write


def names(plans):
    return [condition.name for plan in plans for condition in plan.conditions]


def rotation(count, per_image, complete=0):
    conditions = [Condition(name=f"corruption/c/{index}") for index in range(count)]
    return FamilyPlan(
        family="corruption", conditions=conditions, per_image=per_image, complete=complete
    )


@pytest.mark.parametrize(
    ("suite", "sizes"),
    [("smoke", [1, 95, 14, 14, 18]), ("pr", [1, 75, 10, 14, 8]), ("full", [1, 95, 14, 14, 26, 3])],
)
def test_the_built_in_suites_cover_the_grid(suite, sizes):
    assert [len(plan.conditions) for plan in plan_suite(suite)] == sizes


def test_the_standard_budgets():
    budgets = [c.budget for c in plan_suite("full", ["attack/pgd_*"])[1].conditions]
    assert budgets == [0.5 / 255, 2 / 255, 8 / 255, 0.5, 2, 8, 100, 400, 1600]


def test_only_crosses_slashes_and_keeps_clean():
    plans = plan_suite("smoke", ["*fog/3", "system/dec*v"])
    assert names(plans) == ["clean", "corruption/fog/3", "system/decoder/opencv"]


def test_a_large_budget_alone_still_starts_from_the_small_ones():
    fgsm, pgd = plan_suite("pr", ["attack/*/large"])[1].conditions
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


def test_the_first_photos_can_get_every_condition():
    plan = rotation(14, 2, complete=3)
    assert [len(conditions_for(plan, position, 0)) for position in range(5)] == [14, 14, 14, 2, 2]


def test_rotated_means_are_unbiased():
    """Hard conditions, hard photos, and validation conditions that take turns but do not count."""
    names = [f"corruption/{name}/{severity}" for name in "abv" for severity in (1, 2, 3)]
    settings = {name: {"validation": "/v/" in name} for name in names}
    conditions = [Condition(name=name, **settings[name]) for name in names]
    plan = FamilyPlan(family="corruption", conditions=conditions, per_image=4)
    grid = np.random.default_rng(0).random((9, 9)) < np.linspace(0, 1, 9)[:, None]

    def measured(given):
        rows = [
            Row(str(photo), c.name, 0, Prediction([int(not grid[index, photo])], 1))
            for index, c in enumerate(conditions)
            for photo in range(9)
            if c in given(photo)
        ]
        metrics = results_of(rows, settings=settings).metrics
        return metrics["corruption/top1"], metrics["corruption/b/top1"]

    estimates = np.array([measured(partial(conditions_for, plan, seed=s)) for s in range(300)])
    errors = estimates.mean(axis=0) - measured(lambda photo: conditions)
    assert (np.abs(errors) < 3 * estimates.std(axis=0) / np.sqrt(300)).all()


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
        ("pgd_linf", "pgd_l2", "attack.budgets.small has no l2, which pgd_l2 needs"),
        ("translate", "slide", "perturbation.names[0] is 'slide'"),
        ("images: 2", "source: videos", "imagenet_p:FOLDER"),
        ("corruption: {", "canvas: 32\ncorruption: {source: imagenet_c, ", "Remove canvas"),
        ("corruption: {", "canvas: 384\ncorruption: {", "canvas is 384"),
        ("{names: [translate], images: 2}", "", "perturbation is empty"),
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
