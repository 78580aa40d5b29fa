import numpy as np
import pytest

from robustgate.diagnosis.shares import gains_of_parts, is_real, loss_of, share_of


@pytest.mark.parametrize(
    ("images", "lost", "truth"), [(60, 0.4, 0.95), (250, 0.1, 0.5), (250, 0.2, 0.02)]
)
def test_a_shares_bounds_cover_the_truth(images, lost, truth):
    rng, covered = np.random.default_rng(0), 0
    for _ in range(100):
        noise = rng.choice([-1, 0, 1], (2, images), p=[0.02, 0.96, 0.02])
        is_lost = rng.random(images) < lost
        losses = np.where(is_lost, 1, noise[0])
        gains = np.where(is_lost, rng.random(images) < truth, noise[1])
        share = share_of("part", gains.astype(float), losses.astype(float))
        covered += share.lower <= truth <= share.upper
    assert covered >= 92


def test_a_hybrid_that_has_always_agreed_is_not_yet_certain():
    def width(images):
        losses = np.resize([1.0, 0, 0, 0], images)
        share = share_of("part", losses, losses)
        assert share.lower < share.recovered == 1 < share.upper
        return share.upper - share.lower

    assert width(2000) < 0.05 < 0.3 < width(80)


def test_equally_good_models_seldom_show_a_real_loss():
    rng = np.random.default_rng(0)
    draws = rng.choice([-1.0, 0, 1], (2000, 300), p=[0.1, 0.8, 0.1])
    assert sum(map(is_real, draws)) <= 30
    assert sum(map(is_real, np.where(rng.random(draws.shape) < 0.15, 1, draws))) >= 1950


def test_a_loss_is_the_baseline_less_the_candidate():
    loss = loss_of("clean", np.resize([1.0, 1, 1, 0], 400), np.resize([1.0, 1, 0, 0], 400))
    assert (loss.baseline, loss.candidate, loss.lost, loss.images) == (0.75, 0.5, 0.25, 400)
    assert (loss.lower, loss.upper) == pytest.approx((0.205, 0.295), abs=0.01)


def test_parts_that_only_help_together_divide_their_gain():
    def score(parts):
        return np.array([0.6 * (parts >= {"a", "b"}) + 0.3 * ("c" in parts)])

    orders = ([score(set(order[:n])) for n in range(4)] for order in ("abc", "cba"))
    assert np.concatenate(gains_of_parts(*orders)) == pytest.approx([0.3, 0.3, 0.3])
