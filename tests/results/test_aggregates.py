import numpy as np
import pytest
from sklearn import metrics

from robustgate.results import aggregates
from robustgate.results.table import Prediction, Row
from robustgate.spec.conditions import Condition
from tests.support import results_of


@pytest.mark.parametrize("seed", range(5))
def test_weighted_detection_scores_are_scikit_learns(seed):
    rng = np.random.default_rng(seed)
    outlier = rng.random(200) < 0.3
    confidence = (rng.integers(1, 30, 200) - 5 * outlier + 5) / 64  # with many ties
    rows = [
        Row(f"{photo:03}", "dataset/a", None if outlier[photo] else 0, Prediction([0], value))
        for photo, value in enumerate(confidence)
    ]
    outcomes, weights = results_of(rows).outcomes, rng.exponential(size=(1, 200))
    arguments = {"y_true": outlier, "y_score": -confidence, "sample_weight": weights[0]}
    false, true, _ = metrics.roc_curve(**arguments, drop_intermediate=False)
    for measure, expected in [
        (aggregates.aupr, metrics.average_precision_score(**arguments)),
        (aggregates.auroc, metrics.roc_auc_score(**arguments)),
        (aggregates.fpr95, false[true >= 0.95][0]),
    ]:
        found = measure(outcomes, [Condition(name="dataset/a")]).weighted(weights)
        assert found == pytest.approx([expected])
