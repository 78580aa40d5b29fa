import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest

from robustgate import paired_test
from robustgate.gates.bounds import anytime_bound, exact_bound
from robustgate.gates.statistics import look_at
from tests.support import refused


@pytest.mark.parametrize(("losses", "gains"), [(0.05, 0), (0.15, 0.1), (0.5, 0.45)])
def test_the_anytime_bound_holds_however_often_it_is_looked_at(losses, gains):
    rng, runs = np.random.default_rng(0), 150
    draws = rng.choice([1.0, -1, 0], (runs, 400), p=[losses, gains, 1 - losses - gains])
    ever_wrong = sum(
        any(anytime_bound(run[:n], 0.1) < losses - gains for n in range(10, 401, 15))
        for run in draws
    )
    assert ever_wrong / runs <= 0.1


def test_models_that_never_disagree_are_settled_almost_as_soon_as_they_can_be():
    fewest = math.log(0.05) / math.log(0.95)  # 58: a loss of 5% shows no sooner, under any test
    assert anytime_bound(np.zeros(int(fewest)), 0.05) > 0.05
    assert anytime_bound(np.zeros(int(1.4 * fewest)), 0.05) < 0.05


@given(st.lists(st.floats(-1, 1), max_size=60))
def test_the_anytime_bound_is_above_the_mean_and_ignores_the_order(values):
    differences = np.array(values, float)
    bound = anytime_bound(differences, 0.05)
    assert (np.mean(values) if values else 1) - 1e-6 <= bound <= 1
    assert bound == anytime_bound(differences[::-1], 0.05)


def test_the_exact_bound_is_clopper_and_pearsons():
    interval = binomtest(1, 18, alternative="less").proportion_ci(0.99)
    assert exact_bound(9, -8, 0.01) == pytest.approx(2 * interval.high - 1)
    assert exact_bound(9, 9, 0.01) == 1


@pytest.mark.parametrize("stages", [1, 2, 3])
@pytest.mark.parametrize("anytime", [True, False])
def test_the_looks_share_the_whole_error_rate_and_no_more(stages, anytime):
    looks = [look_at(stage, stages, complete=True, anytime=anytime) for stage in range(stages)]
    assert sum(map(sum, looks)) == pytest.approx(1)
    assert look_at(0, stages, complete=False, anytime=anytime) == (looks[0].anytime, 0)


def test_a_tolerance_blocks_a_proven_loss_that_the_margin_would_pass():
    ours, theirs = [0] * 50 + [1] * 950, [1] * 1000
    assert paired_test(ours, theirs, max_drop=0.1).outcome == "pass"
    assert paired_test(ours, theirs, max_drop=0.1, tolerance=0.02).outcome == "regressed"
    assert paired_test(ours, theirs, max_drop=0.1, tolerance=0.045).outcome == "pass"
    with refused("tolerance is 0.2"):
        paired_test(ours, theirs, max_drop=0.1, tolerance=0.2)
