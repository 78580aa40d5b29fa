import numpy as np
import pytest

from robustgate.noise.corruptions import CORRUPTIONS
from robustgate.results.aggregates import ALEXNET_ERRORS
from robustgate.results.caveats import caveats
from robustgate.results.metrics import matching
from robustgate.results.table import Prediction, Row
from robustgate.spec.imagenet import imagenet_classes
from tests.support import describe_model, make_results, refused, results_of


def figures(results):
    """Without the class metrics, which test_class_metrics.py holds against scikit-learn's."""
    others = ("balanced_accuracy", "macro_f1")
    return {name: value for name, value in results.metrics.items() if not name.endswith(others)}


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
    assert figures(results) == {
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
        "attack/worst/top1": 0.25,
        "attack/fgsm/small/ar": pytest.approx(2 / 3),
        "attack/pgd_linf/small/ar": pytest.approx(2 / 3),
        "attack/worst/small/wcar": pytest.approx(1 / 3),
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
    assert figures(results_of(rows, describe_model())) == {"clean/top1": 0.25, "clean/top5": 0.5}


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


def corrupted(errors, photos=1000, classes=None):
    """Errors spread over the severities so that their mean is as given."""
    right = {
        f"corruption/{name}/{severity}": np.arange(photos) * 5 + severity - 0.5 > 5 * photos * error
        for name, error in errors.items()
        for severity in range(1, 6)
    }
    model = describe_model(classes=classes or imagenet_classes())
    return make_results({name: list(outcomes) for name, outcomes in right.items()}, model).metrics


def test_alexnets_own_errors_give_an_mce_of_one():
    published = (
        ".886428 .894468 .922640 .819880 .826268 .785948 .798360 .866816 .826572 .819324 .564592 "
        ".853204 .646056 .717840 .606500"
    )
    errors = dict(zip(CORRUPTIONS, map(float, published.split()), strict=False))
    assert corrupted(errors)["corruption/mce"] == pytest.approx(1, abs=1e-4)


def test_mce_is_a_mean_of_ratios_and_needs_imagenets_classes_and_the_whole_grid():
    errors = dict.fromkeys(ALEXNET_ERRORS, 0) | {"fog": 1}
    assert corrupted(errors, 2)["corruption/mce"] == pytest.approx(1 / 0.819324 / 15)
    assert "corruption/mce" not in corrupted(errors, 2, classes=("cat", "dog"))
    del errors["snow"]
    assert "corruption/mce" not in corrupted(errors, 2)


def test_validation_corruptions_stay_out_of_the_mean():
    right = {"corruption/fog/1": [1], "corruption/spatter/1": [0]}
    metrics = make_results(right, settings={"corruption/spatter/1": {"validation": True}}).metrics
    assert (metrics["corruption/top1"], metrics["corruption/spatter/top1"]) == (1, 0)


def test_sequences_worked_out_by_hand():
    # From a to b the classes move 1, 1, 0, 0 and 1 places (class 4 falls to sixth); so do b's to a.
    a, b = [0, 1, 2, 3, 4], [1, 0, 2, 3, 9]
    frames = {"tilt": [a, b, b, b, a], "shot_noise": [a, b, b, b, a], "shear": [a, b]}
    rows = [
        Row("photo", f"perturbation/{name}", 0, Prediction(top5, 1), frame)
        for name, sequence in frames.items()
        for frame, top5 in enumerate(sequence)
    ]
    settings = {
        "perturbation/shot_noise": {"independent_frames": True},
        "perturbation/shear": {"validation": True},
    }
    assert figures(results_of(rows[::-1], settings=settings)) == {
        "perturbation/tilt/flip_rate": 2 / 4,
        "perturbation/tilt/top5_distance": 6 / 4,
        "perturbation/shot_noise/flip_rate": 3 / 4,
        "perturbation/shot_noise/top5_distance": 9 / 4,
        "perturbation/shear/flip_rate": 1,
        "perturbation/shear/top5_distance": 3,
        "perturbation/flip_rate": 5 / 8,
        "perturbation/top5_distance": 15 / 8,
    }


def test_system_noise_worked_out_by_hand():
    # The last photo did not get both variants, so it counts for the mean alone.
    predictions = {"system/decoder/a": [0, 0, 0, 1, 0], "system/resize/b": [0, 2, 2, 1]}
    predictions["clean"] = [0] * 5
    rows = [
        Row(str(photo), name, 0, Prediction([best], 1))
        for name, answers in predictions.items()
        for photo, best in enumerate(answers)
    ]
    metrics = results_of(rows).metrics
    assert metrics["system/top1"] == (1 + 0.5 + 0.5 + 0 + 1) / 5
    assert metrics["system/std"] == 0.25
    assert metrics["system/worst/top1"] == 0.25
    assert metrics["system/change_rate"] == 0.75


def test_the_fool_rate_counts_photos_that_both_models_get_right():
    name = "attack/transfer_x/large"
    photos = [(0, 1, None), (0, 0, None), (0, 0, None), (0, 1, "surrogate_wrong"), (1, 1, None)]
    rows = [Row(str(n), "clean", 0, Prediction([p[0]], 1)) for n, p in enumerate(photos)]
    rows += [Row(str(n), name, 0, Prediction([p[1]], 1), flag=p[2]) for n, p in enumerate(photos)]
    metrics = results_of(rows, settings={name: {"surrogate": "x.yaml"}}).metrics
    assert metrics[f"{name}/fool_rate"] == pytest.approx(1 / 3)


def shifted(answers, **settings):
    rows = [
        Row(str(n), "dataset/x", label, Prediction([0], confidence))
        for n, (label, confidence) in enumerate(answers)
    ]
    metrics = results_of(rows, settings={"dataset/x": settings}).metrics
    return {name.removeprefix("dataset/x/"): value for name, value in metrics.items()}


def test_calibration_error_has_bins_of_100_and_the_last_takes_the_remainder():
    # 100 at confidence .25 and accuracy .5; then 150 with mean confidence 2/3 and accuracy 1/3.
    answers = [(1, 0.75)] * 100 + [(0, 0.25), (1, 0.25)] * 50 + [(0, 0.5)] * 50
    expected = np.sqrt((100 * 0.25**2 + 150 * (1 / 3) ** 2) / 250)
    assert shifted(answers)["rms_calibration_error"] == pytest.approx(expected)


def test_aurra_worked_out_by_hand():
    metrics = shifted([(0, 0.7), (0, 0.9), (1, 0.8)])
    assert metrics["aurra"] == pytest.approx((1 + 1 / 2 + 2 / 3) / 3)


def test_outlier_detection_worked_out_by_hand():
    # From the least confident up: outlier, clean, outlier, clean, clean.
    answers = [(None, 0.1), (0, 0.2), (None, 0.3), (0, 0.4), (0, 0.5)]
    assert shifted(answers, outliers=True) == pytest.approx(
        {"aupr": (1 + 2 / 3) / 2, "chance_aupr": 2 / 5, "auroc": 5 / 6, "fpr95": 1 / 3}
    )


def test_ties_earn_neither_accuracy_nor_steadiness():
    tie = Prediction([None] * 5, 0.1, tied=True)
    rows = [Row("a", name, 0, tie) for name in ("clean", "system/decoder/opencv")]
    rows += [Row("a", "perturbation/tilt", 0, tie, frame) for frame in range(3)]
    metrics = results_of(rows).metrics
    assert metrics["clean/top1"] == metrics["clean/top5"] == 0
    assert metrics["perturbation/flip_rate"] == metrics["system/change_rate"] == 1
    assert metrics["perturbation/top5_distance"] == 5 + 4 + 3 + 2 + 1


@pytest.mark.parametrize(
    ("first", "rate"),
    [(Prediction([1, 0, 2], 0.5), 0.5), (Prediction([2, 0, 1], 0.5), 1), (None, 0.5)],
)
def test_a_tie_of_two_classes_flips_as_often_as_a_coin_would(first, rate):
    tie = Prediction([0, 1, 2], 0.4, tied=True)
    rows = [Row("a", "perturbation/tilt", 0, p, n) for n, p in enumerate([first or tie, tie])]
    assert results_of(rows).metrics["perturbation/flip_rate"] == rate
