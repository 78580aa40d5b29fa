import numpy as np
import pytest

from robustgate.gates.ranking import comparable_groups, rank
from tests.support import make_results


def model(right, name, photos=400, **changes):
    return make_results({"clean": [1] * right + [0] * (photos - right)}, name, **changes)


def test_an_accuracys_interval_is_agresti_and_coulls():
    (place,) = rank([model(81, "a", photos=100)], "clean/top1")
    assert place == pytest.approx((0.81, 0.7214, 0.8757, 100, 1, 1), abs=1e-4)


def test_ties_span_the_ranks_that_are_open():
    group = [model(right, str(right)) for right in (100, 300, 310, 320, 390)]
    places = [place[-2:] for place in rank(group, "clean/top1")]
    assert places == [(5, 5), (3, 4), (2, 4), (2, 3), (1, 1)]


def test_pairing_orders_models_whose_intervals_overlap():
    worse, better = rank([model(200, "a"), model(225, "b")], "clean/top1")
    assert worse.upper > better.lower
    assert (worse.best, better.worst) == (2, 1)


def test_equal_models_are_seldom_told_apart():
    rng = np.random.default_rng(0)

    def any_ordered():
        group = [make_results({"clean": list(rng.random(200) < 0.7)}, str(n)) for n in range(5)]
        return any(place.best > 1 for place in rank(group, "clean/top1"))

    assert np.mean([any_ordered() for _ in range(100)]) <= 0.08


def test_a_metric_that_is_no_mean_is_ranked_by_the_bootstrap():
    def attacked(survivors):
        left = [1] * survivors + [0] * (200 - survivors)
        return make_results({"clean": [1] * 200, "attack/fgsm/small": left}, str(survivors))

    places = rank(list(map(attacked, (40, 42, 120))), "attack/fgsm/small/ar")
    assert [place[-2:] for place in places] == [(2, 3), (2, 3), (1, 1)]
    assert places[2][:3] == pytest.approx((0.6, 0.531, 0.665), abs=0.006)


@pytest.mark.parametrize(
    "changes", [{"seed": 1}, {"photos": 399}, {"precision": "float16"}, {"noise_version": 7}]
)
def test_results_measured_another_way_are_kept_apart(changes):
    odd, one, other = model(9, "c", **changes), model(1, "a"), model(2, "b")
    assert comparable_groups([odd, one, other]) == [[one, other], [odd]]
