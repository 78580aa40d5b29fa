import pytest

from robustgate.results.caveats import caveats
from robustgate.results.metrics import matching
from robustgate.results.table import Prediction, Row
from tests.support import describe_model, make_results, refused, results_of


def test_metrics_worked_out_by_hand():
    results = make_results(
        {
            "clean": [1, 1, 1, 0],
            "corruption/fog/1": [1, 1, 0, 0],
            "corruption/fog/2": [1, 0, 0, 0],
            "corruption/snow/1": [0, 0, 0, 0],
            "attack/fgsm/small": [1, 1, 0, 0],
            "attack/pgd_linf/small": [1, 0, 1, 0],
        }
    )
    assert results.metrics == {
        "clean/top1": 0.75,
        "clean/top5": 0.75,
        "corruption/top1": 0.25,
        "corruption/fog/top1": 0.375,
        "corruption/fog/1/top1": 0.5,
        "corruption/fog/2/top1": 0.25,
        "corruption/snow/top1": 0,
        "corruption/snow/1/top1": 0,
        "attack/fgsm/small/top1": 0.5,
        "attack/pgd_linf/small/top1": 0.5,
        "attack/worst/small/top1": 0.25,
    }


def test_each_photo_weighs_the_same_and_the_worst_case_needs_every_attack():
    results = make_results(
        {
            "clean": [1, 1, 1],
            "corruption/fog/1": [1, 0, None],
            "corruption/fog/2": [1, None, None],
            "attack/fgsm/small": [1, 0, 0],
            "attack/pgd_linf/small": [1, None, None],
        }
    )
    assert results.metrics["corruption/top1"] == 0.5
    assert results.metrics["attack/worst/small/top1"] == 1


def test_top5_looks_past_the_first_answer():
    answers = [Prediction([7, 1, 2, 3, 4], 0.5), Prediction([1, 2, 3, 4, 7], 0.5), None]
    answers.append(Prediction([1, 2, 3, 4, 5], 0.5))
    rows = [Row(str(n), "clean", 7, answer) for n, answer in enumerate(answers)]
    assert results_of(rows, describe_model()).metrics == {"clean/top1": 0.25, "clean/top5": 0.5}


def test_a_repeated_row_is_refused():
    rows = [Row("a", "clean", 0, Prediction([0], 1))] * 2
    with refused("twice"):
        assert results_of(rows, describe_model()).metrics


def test_a_star_stays_within_one_segment():
    names = ["corruption/top1", "corruption/fog/top1", "corruption/fog/3/top1"]
    assert matching("corruption/*/top1", names) == ["corruption/fog/top1"]


@pytest.mark.parametrize(("right", "warned"), [(33, True), (40, True), (50, False)])
def test_accuracy_at_chance_is_called_out(right, warned):
    notes = caveats(make_results({"clean": [1] * right + [0] * (100 - right)}))
    assert any("at chance" in note for note in notes) == warned
