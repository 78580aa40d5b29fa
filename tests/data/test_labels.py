import pytest

from robustgate.data.labels import match_labels
from robustgate.spec.imagenet import imagenet_classes
from tests.support import refused


def test_labels_match_by_name_not_position():
    assert match_labels(["a", "c"], ["a", "b", "c"], "data") == {"a": 0, "c": 2}


def test_numbers_are_names_if_the_model_has_them_and_else_indices():
    assert match_labels(["1", "2", "10"], ["10", "2", "1"], "data") == {"1": 2, "2": 1, "10": 0}
    assert match_labels(["1", "2", "10"], imagenet_classes(), "data") == {"1": 1, "2": 2, "10": 10}


def test_numbers_that_are_only_partly_names_are_not_guessed():
    with refused("'0'"):
        match_labels(["0", "1", "2"], ["1", "2", "3"], "data")


@pytest.mark.parametrize(
    ("labels", "classes"), [(["1", "2"], ["001", "002", "003"]), (["01", "02"], ["1", "2", "3"])]
)
def test_names_that_lost_or_gained_zeros_are_not_taken_for_indices(labels, classes):
    with refused(f"label {labels[0]}", f"class '{classes[0]}'"):
        match_labels(labels, classes, "data")


def test_numbers_that_can_only_be_indices_or_mean_the_same_either_way():
    assert match_labels(["0", "1"], ["001", "002"], "data") == {"0": 0, "1": 1}
    assert match_labels(["0", "1"], ["00", "01"], "data") == {"0": 0, "1": 1}


def test_accents_from_macos():
    decomposed = "cafe\N{COMBINING ACUTE ACCENT}"
    assert match_labels([decomposed], ["tea", "café"], "data") == {decomposed: 1}


def test_an_unknown_class_is_named_with_the_nearest():
    with refused("'Dogs'", "nearest is 'dog'"):
        match_labels(["cat", "Dogs"], ["cat", "dog"], "data")
    with refused("'n01443537' (goldfish)"):
        match_labels(["goldfish"], imagenet_classes(), "data")


def test_labels_that_count_from_one():
    with refused("1 to 1000", "count from 1"):
        match_labels(map(str, range(1, 1001)), imagenet_classes(), "data")
