import numpy as np
import pytest

import robustgate
from robustgate.gates.calibration import equal_models_differ_by
from robustgate.gates.policy import load_policy
from robustgate.results.table import Prediction, Row
from tests.project.support import run
from tests.support import COLOURS, describe_model, results_of, write

KINDS = [f"corruption/{kind}/1" for kind in ("fog", "snow", "frost", "contrast")]


def seed(folder, number, lost=None):
    """Its accuracy under each corruption is off by about 5 points, in a way of its own."""
    rng, hardness = np.random.default_rng(number), np.random.default_rng(99).random(900)
    rows = []
    for condition in ("clean", *KINDS):
        accuracy = 0.85 if condition == "clean" else rng.normal(0.6, 0.05)
        for photo, right in enumerate(hardness + rng.normal(0, 0.05, 900) < accuracy):
            answer = (photo + (not right)) % 3
            answer = (answer + 1) % 3 if answer == lost else answer
            rows.append(Row(f"{photo}.jpg", condition, photo % 3, Prediction([answer], 0.5)))
    results_of(rows, describe_model(onnx_sha256=f"{number}{lost}")).save(folder / f"{number}{lost}")
    return folder / f"{number}{lost}"


def test_the_policy_passes_other_seeds_and_still_blocks_a_lost_class(tmp_path):
    four, policy = [seed(tmp_path, number) for number in range(4)], tmp_path / "policy.yaml"
    result = run("calibrate", *four, "--out", policy)
    assert result.exit_code == 0, result.output
    assert "can no longer see" in result.output
    assert "no check on perturbation/flip_rate" in result.output
    rules = load_policy(policy)
    (each,) = (check for check in rules.checks if check.metric == "corruption/*/top1")
    assert (rules.calibrated_on, 0.12 < each.tolerance < each.max_drop < 0.5) == (4, True)
    assert all(robustgate.gate(seed(tmp_path, n), four[0], policy).passed for n in range(4, 9))
    verdict = robustgate.gate(seed(tmp_path, 4, lost=2), four[0], policy)
    assert f"class={COLOURS[2]}" in [
        finding.slice for finding in verdict.findings if finding.blocks
    ]


@pytest.mark.parametrize(("models", "metrics", "shared"), [(3, 1, 0), (4, 15, 0), (4, 15, 0.7)])
def test_one_more_model_seldom_loses_more_than_is_allowed(models, metrics, shared):
    rng, beyond = np.random.default_rng(0), 0
    for _ in range(400):
        own, common = rng.normal(size=(metrics, models + 2)), rng.normal(size=models + 2)
        means = 0.03 * (np.sqrt(1 - shared) * own + np.sqrt(shared) * common)
        allowed = equal_models_differ_by([np.repeat(m[:models, None], 5, axis=1) for m in means])
        beyond += (means[:, -1] - means[:, -2]).max() > allowed
    assert beyond / 400 <= 0.05


def test_fewer_models_give_a_wider_tolerance():
    def allowed(means):
        return equal_models_differ_by([np.repeat(np.array(means)[:, None], 5, axis=1)])

    assert allowed([0.5, 0.52]) > 2 * allowed([0.5, 0.52] * 3) > 0 == allowed([0.5, 0.5])


def test_what_could_not_give_a_sound_policy_is_refused(tmp_path):
    one, other, out = seed(tmp_path, 0), seed(tmp_path, 1), tmp_path / "policy.yaml"
    mine = write(tmp_path / "mine.yaml", "checks: []")
    for words, cause in [
        ((one, "--out", out), "two or more"),
        ((one, one, "--out", out), "given twice"),
        ((one, other, seed(tmp_path, 2, lost=1), "--out", out), "never predicts the class green"),
        ((one, other, "--out", mine), "would be lost"),
    ]:
        result = run("calibrate", *words)
        assert (result.exit_code, cause in " ".join(result.output.split())) == (2, True)
    assert (out.exists(), mine.read_text()) == (False, "checks: []")
    assert [run("calibrate", one, other, "--out", out).exit_code for _ in range(2)] == [0, 0]
