import pytest

from robustgate.results.caveats import caveats
from robustgate.results.constant_answers import constant_answers, one_answer_so_far
from robustgate.results.provenance import DataSummary
from robustgate.results.table import Prediction, Row
from tests.support import results_of

RED, GREEN, TIE = Prediction([0, 1, 2], 0.5), Prediction([1, 0, 2], 0.5), Prediction([0], 0.5, True)


def results(labels, answers=None, of=None, under_noise=RED):
    """`of` is the number of photos in the data, if only some have been measured."""
    answers, images = answers or [RED] * len(labels), of or len(labels)
    rows = [
        Row(f"{n}.jpg", "clean", *pair) for n, pair in enumerate(zip(labels, answers, strict=True))
    ]
    rows.append(Row("0.jpg", "corruption/fog/5", labels[0], under_noise))
    data = DataSummary(source="photos", sha256="", images=images, available=images, duplicates=())
    return results_of(rows, data=data)


@pytest.mark.parametrize("of", [None, 1000])
def test_one_answer_is_found_where_it_is_accurate(of):
    constant = results([0] * 90 + [2] * 10, of=of, under_noise=GREEN)
    assert constant.metrics["clean/top1"] == 0.9
    fault = constant_answers(constant)
    assert "timm:test_resnet gives the same answer, red, for all 100 clean photos" in fault
    assert "90.jpg, which is labelled blue" in fault
    assert f"WARNING: {fault}" in caveats(constant)


def test_a_few_misses_count_only_if_the_answer_never_changes_on_all_the_data():
    labels = [0] * 98 + [1] * 2
    assert "98.jpg" in constant_answers(results(labels))
    assert constant_answers(results(labels, under_noise=GREEN)) is None
    assert constant_answers(results(labels, of=1000)) is None
    assert one_answer_so_far(results(labels, of=1000))


def test_one_answer_is_no_fault_where_the_photos_have_one_label():
    assert constant_answers(results([0] * 60)) is None


def test_a_second_answer_clears_a_model_and_a_tie_does_not():
    labels = [0] * 40 + [1] * 20
    assert constant_answers(results(labels, [RED] * 59 + [GREEN])) is None
    assert not one_answer_so_far(results(labels, [RED] * 59 + [GREEN]))
    assert "same answer" in constant_answers(results(labels, [RED] * 59 + [TIE]))


def test_ties_are_a_fault_on_most_photos_and_not_on_a_few():
    labels = [0, 1] * 30
    assert constant_answers(results(labels, [RED, GREEN] * 27 + [TIE] * 6)) is None
    fault = constant_answers(results(labels, [RED, GREEN] + [TIE] * 58))
    assert "tied, on 58 of 60 clean photos, first on 2.jpg" in fault
