import numpy as np
import pytest
from sklearn.metrics import balanced_accuracy_score, f1_score, roc_auc_score

from robustgate.results.table import Prediction, Row
from tests.gates.support import judge
from tests.support import describe_model, refused, results_of

CONDITIONS = ("clean", "corruption/fog/1", "corruption/fog/2", "corruption/snow/1")


def answers(labels, accuracy, classes, rng):
    wrong = (labels + rng.integers(1, classes, len(labels))) % classes
    return np.where(rng.random(len(labels)) < accuracy, labels, wrong)


def results(labels, predictions, classes, name="a", confidences=None):
    """`predictions` has a row for each of the first conditions."""
    confidences = np.full(np.shape(predictions), 0.6) if confidences is None else confidences
    rows = [
        Row(f"{photo}.jpg", condition, label, Prediction([best, (best + 1) % classes], confidence))
        for condition, own, sure in zip(CONDITIONS, predictions, confidences, strict=False)
        for photo, (label, best, confidence) in enumerate(zip(labels, own, sure, strict=True))
    ]
    names = tuple(map(str, range(classes)))
    return results_of(rows, describe_model(classes=names, source=f"timm:{name}", onnx_sha256=name))


@pytest.mark.filterwarnings("ignore:y_pred contains classes")
@pytest.mark.parametrize(("classes", "present"), [(2, 2), (5, 5), (30, 12)])
def test_they_are_scikit_learns(classes, present):
    rng = np.random.default_rng(classes)
    labels = (present * rng.random(90) ** 2).astype(int)
    predictions = np.stack([answers(labels, 0.7, classes, rng) for _ in CONDITIONS])
    confidences = rng.integers(33, 64, predictions.shape) / 64
    metrics = results(labels, predictions, classes, confidences=confidences).metrics
    for group, rows in {"clean": [0], "corruption/fog": [1, 2], "corruption": [1, 2, 3]}.items():
        true, given = np.tile(labels, len(rows)), predictions[rows].ravel()
        expected = {
            "balanced_accuracy": balanced_accuracy_score(true, given),
            "macro_f1": f1_score(true, given, average="macro"),
        }
        if classes == 2:
            sure = confidences[rows].ravel()
            expected["auroc"] = roc_auc_score(true, np.where(given == 1, sure, 1 - sure))
        assert {name: metrics[f"{group}/{name}"] for name in expected} == pytest.approx(expected)
    assert ("clean/auroc" in metrics) == (classes == 2)


@pytest.mark.parametrize("metric", ["balanced_accuracy", "macro_f1", "auroc"])
def test_a_policy_blocks_the_loss_of_a_rare_class_that_accuracy_hides(metric):
    labels = np.repeat([0, 1], [1900, 100])
    worse = np.where(np.arange(2000) >= 1960, 0, labels)
    baseline, check = results(labels, [labels], 2), {"metric": f"clean/{metric}", "max_drop": 0.05}
    candidate = results(labels, [worse], 2, "b")
    assert judge(candidate, baseline, {"max_drop": 0.05}).passed
    assert judge(candidate, baseline, check).outcome == "regressed"
    assert judge(results(labels, [labels], 2, "c"), baseline, check).passed


def test_a_class_of_one_photo_neither_hides_a_loss_nor_proves_there_is_none():
    labels = np.append(np.arange(1800) % 9, 9)
    worse = np.where(np.arange(1801) < 400, (labels + 1) % 9, labels)
    baseline, metric = results(labels, [labels], 10), {"metric": "clean/balanced_accuracy"}
    lost = judge(results(labels, [worse], 10, "b"), baseline, metric | {"tolerance": 0.03})
    same = judge(results(labels, [labels], 10, "c"), baseline, metric | {"max_drop": 0.03})
    assert (lost.outcome, same.outcome) == ("regressed", "inconclusive")


def test_auroc_is_left_out_where_rounding_would_decide_it():
    labels, answered = np.arange(100) % 2, np.arange(100) // 50
    assert (
        "clean/auroc" not in results(labels, [answered], 2, confidences=np.ones((1, 100))).metrics
    )
    assert results(labels, [labels], 2, confidences=np.ones((1, 100))).metrics["clean/auroc"] == 1


def test_auroc_needs_two_classes():
    labels = np.arange(30) % 3
    with refused("clean/auroc"):
        judge(results(labels, [labels], 3), None, {"metric": "clean/auroc", "min": 0.5})


@pytest.mark.parametrize("metric", ["balanced_accuracy", "macro_f1"])
def test_the_bounds_hold_where_classes_have_one_or_two_photos(metric):
    """A bootstrap that weighted each class's own counts would see no doubt in such a class."""
    rng, labels, changes, lower, upper = np.random.default_rng(0), np.arange(150) % 100, [], [], []
    for _ in range(60):
        ours, theirs = (
            results(labels, [answers(labels, accuracy, 100, rng)], 100, name)
            for name, accuracy in (("a", 0.7), ("b", 0.8))
        )
        (finding,) = judge(ours, theirs, {"metric": f"clean/{metric}", "max_drop": "50%"}).findings
        changes.append(finding.candidate - finding.baseline)
        lower.append(finding.lower)
        upper.append(finding.upper)
    truth = np.mean(changes)
    assert np.mean(np.array(lower) > truth) <= 0.05
    assert np.mean(np.array(upper) < truth) <= 0.05
    assert np.median(upper) - np.median(lower) < 8 * np.std(changes)
