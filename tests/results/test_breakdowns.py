import pytest

from robustgate.results.breakdowns import Accuracy, by_budget, by_corruption, most_hurt
from robustgate.results.table import Prediction, Row
from robustgate.spec.conditions import CLEAN, Condition, FamilyPlan
from tests.support import COLOURS, describe_model, make_results, results_of

BUDGETS = {"large": 0.5, "small": 0.1}


def attacked(**right):
    """From each attack's outcomes on two of four photos, at the large and the small budget."""
    conditions, settings = {"clean": [1, 1, 0, 0]}, {}
    for attack, outcomes in right.items():
        for (level, budget), outcome in zip(BUDGETS.items(), outcomes, strict=True):
            conditions[name := f"attack/{attack}/{level}"] = outcome
            settings[name] = {"norm": "linf", "budget": budget, "black_box": attack == "square"}
    return make_results(conditions, settings=settings)


def figures(curves):
    return {
        curve.attack: [(step.accuracy.baseline, step.accuracy.candidate) for step in curve.steps]
        for curve in curves
    }


def test_corruptions_carry_their_own_photos_and_skip_what_has_no_rows():
    names = ("fog/1", "fog/2", "fog/3", "snow/1")
    planned = [Condition(name=f"corruption/{name}") for name in names]
    families = [
        FamilyPlan(family="clean", conditions=[CLEAN]),
        FamilyPlan(family="corruption", conditions=planned),
    ]

    def side(mild, harsh):
        right = {"clean": [1] * 4, "corruption/fog/1": mild, "corruption/fog/2": harsh}
        return make_results(right, families=families)

    candidate, baseline = side([1, 0, 0, 0], [0]), side([1, 1, 1, 0], [1])
    (fog,) = by_corruption(candidate, baseline)
    assert fog.severities == {1: Accuracy(4, 0.25, 0.75, 2**0.5 / 4), 2: Accuracy(1, 0, 1, 1)}
    assert fog.overall == Accuracy(4, 0.125, 0.75, 1.5 / 4)
    assert by_corruption(candidate, None)[0].severities[1] == Accuracy(4, 0.25, None)


def test_curves_rise_in_budget_from_the_attacked_photos_clean():
    candidate = attacked(fgsm=([0, 0], [1, 0]), pgd=([0, 0], [0, 1]))
    baseline = attacked(fgsm=([1, 0], [1, 1]), pgd=([0, 0], [1, 1]))
    curves = by_budget(candidate, baseline)
    assert figures(curves) == {
        "worst": [(1, 1), (1, 0), (0, 0)],
        "fgsm": [(1, 1), (1, 0.5), (0.5, 0)],
        "pgd": [(1, 1), (1, 0.5), (0, 0)],
    }
    assert [(step.budget, step.accuracy.photos) for step in curves[1].steps] == [
        (None, 2),
        (0.1, 2),
        (0.5, 2),
    ]


def test_models_that_got_different_attacks_are_not_drawn_against_each_other():
    curves = figures(by_budget(attacked(square=([1, 0], [1, 1])), attacked(pgd=([0, 0], [1, 0]))))
    assert curves["square"] == [(None, 1), (None, 1), (None, 0.5)]
    assert curves["pgd"] == [(1, None), (0.5, None), (0, None)]


def answering(answers, classes=COLOURS):
    """From {label: the class answered for each of its photos}."""
    rows = [
        Row(f"{label}/{n}", "clean", classes.index(label), Prediction([classes.index(given)], 0.5))
        for label, all_given in answers.items()
        for n, given in enumerate(all_given)
    ]
    return results_of(rows, describe_model(classes=classes))


def test_a_large_class_that_lost_half_ranks_above_one_unlucky_photo():
    ours = {"red": ["blue"], "green": ["green"] * 4 + ["blue"] * 3 + ["red"], "blue": ["blue"]}
    theirs = {"red": ["red"], "green": ["green"] * 8, "blue": ["red"]}
    candidate, baseline = answering(ours), answering(theirs, COLOURS[::-1])
    assert most_hurt(candidate, baseline, 5) == [
        ("green", Accuracy(8, 0.5, 1), "blue"),
        ("red", Accuracy(1, 0, 1), "blue"),
    ]
    assert len(most_hurt(candidate, baseline, 1)) == 1
    assert most_hurt(candidate, candidate, 5) == []


def test_a_photo_counts_once_however_many_conditions_it_got():
    baseline = make_results({"clean": [1, 1], "corruption/fog/1": [1], "corruption/fog/2": [1]})
    candidate = make_results({"clean": [1, 1], "corruption/fog/1": [0], "corruption/fog/2": [0]})
    (red,) = most_hurt(candidate, baseline, 5)
    assert (red.accuracy.photos, red.accuracy.candidate) == (2, pytest.approx(2 / 3))
