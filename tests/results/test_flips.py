from robustgate.results.flips import Flip, choose_flips, pairs
from robustgate.results.table import Prediction, Row
from robustgate.spec.conditions import CLEAN
from tests.support import describe_model, make_results, results_of

TENCH, GOLDFISH = "n01440764", "n01443537"


def chosen(ours, most, shown=()):
    """Against a baseline that is always right."""
    candidate = make_results(ours)
    baseline = make_results({name: [1] * len(right) for name, right in ours.items()})
    flips = choose_flips(candidate, pairs(candidate, baseline, "corruption"), most, set(shown))
    return [(flip.condition.name.removeprefix("corruption/"), flip.image) for flip in flips]


def test_each_model_is_read_in_its_own_class_order_and_in_everyday_words():
    def side(classes, answer, confidence):
        prediction = Prediction([classes.index(answer)], confidence)
        rows = [Row("a.jpg", "clean", classes.index(TENCH), prediction)]
        return results_of(rows, describe_model(classes=classes))

    candidate = side((GOLDFISH, TENCH), GOLDFISH, 0.5)
    baseline = side((TENCH, GOLDFISH), TENCH, 0.75)
    assert choose_flips(candidate, pairs(candidate, baseline, "clean"), 5, set()) == [
        Flip("a.jpg", CLEAN, "tench", "goldfish", 0.75, 0.5)
    ]
    assert choose_flips(baseline, pairs(baseline, candidate, "clean"), 5, set()) == []


def test_noises_take_turns_and_no_photo_is_shown_twice():
    ours = {
        "clean": [1] * 4,
        "corruption/snow/1": [0, 0, 1, 1],
        "corruption/fog/1": [0, 0, 0, 1],
        "corruption/fog/2": [0, 0, 0, 0],
    }
    everything = [("fog/2", "0.jpg"), ("snow/1", "1.jpg"), ("fog/1", "2.jpg"), ("fog/2", "3.jpg")]
    assert chosen(ours, 10) == everything
    assert chosen(ours, 2) == everything[:2]
    assert chosen(ours, 1, shown=["0.jpg"]) == [("fog/2", "1.jpg")]


def test_a_photo_that_only_the_noise_broke_comes_first():
    assert chosen({"clean": [0, 1], "corruption/fog/1": [0, 0]}, 1) == [("fog/1", "1.jpg")]


def test_the_surest_mistake_comes_first_and_then_another_class():
    def side(shift):
        photos = {"a": (0, 0.8), "b": (0, 0.9), "c": (1, 0.1)}
        return results_of(
            [
                Row(name, "clean", label, Prediction([label + shift], confidence))
                for name, (label, confidence) in photos.items()
            ]
        )

    flips = choose_flips(side(1), pairs(side(1), side(0), "clean"), 3, set())
    assert [flip.image for flip in flips] == ["b", "c", "a"]
