import numpy as np
import pytest

from robustgate.results.class_order import swapped_classes
from robustgate.results.table import Prediction, Row
from tests.support import describe_model, results_of


def results(confusion, condition="clean"):
    """`confusion` has a row for each label, and a column for each answer."""
    rows = [
        Row(f"{label}/{answer}/{n}.jpg", condition, label, Prediction([answer], 0.5))
        for (label, answer), count in np.ndenumerate(confusion)
        for n in range(count)
    ]
    return results_of(rows, describe_model(classes=tuple("abcde")))


def test_two_swapped_classes_are_named_with_their_counts():
    sentence = swapped_classes(results([[20, 0, 0], [1, 2, 17], [0, 19, 1]]))
    assert "answers 'b' as 'c' (17 of 20 photos), 'c' as 'b' (19 of 20 photos), so" in sentence


def test_a_longer_ring_is_found_behind_a_lost_class():
    sentence = swapped_classes(results([[0, 9, 0, 0], [0, 0, 9, 0], [0, 0, 0, 9], [0, 9, 0, 0]]))
    assert "answers 'b' as 'c' (9 of 9 photos), 'c' as 'd' (9 of 9 photos), 'd' as 'b'" in sentence


@pytest.mark.parametrize(
    "confusion",
    [
        [[50, 0], [0, 50]],
        [[0, 50], [0, 50]],
        [[450, 550], [550, 450]],
        [[0, 500], [1, 0]],
        [[0, 3], [3, 0]],
        [[50, 0, 0], [0, 0, 50]],
    ],
    ids=["right", "lost", "confused", "lost, and one error", "few photos", "no photos of c"],
)
def test_a_model_that_is_only_wrong_is_not_said_to_be_out_of_order(confusion):
    assert swapped_classes(results(confusion)) is None


def test_classes_that_a_model_cannot_tell_apart_raise_no_alarm():
    rng, pair = np.random.default_rng(0), [0.5, 0.5]
    for photos in rng.integers(1, 30, 300):
        assert swapped_classes(results(rng.multinomial(photos, pair, 2))) is None


def test_only_clean_photos_count():
    assert swapped_classes(results([[0, 50], [50, 0]], "corruption/fog/5")) is None
