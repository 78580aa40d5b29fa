"""Effects and fronts, on networks whose true scores are known."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from robustgate.reports.supernet import Network
from robustgate.spec.supernets import Space
from robustgate.training.supernets.effects import Scored, effects
from robustgate.training.supernets.findings import front

METRIC = "clean/top1"
STAGES = [{"width": [8, 12, 16, 24, 32], "depth": [1, 2, 3, 4]}] * 2
SPACE = Space(family="resnet", size=[16, 24, 32, 48], stem={"width": 8}, stages=STAGES)
EVERYONE = SPACE.draw(SPACE.networks, seed=0)
LOGS = {name: np.log2([a.dimensions[name] for a in EVERYONE]) for name in EVERYONE[0].dimensions}
LOGS = {name: values - values.mean() for name, values in LOGS.items()}
LOG_FLOPS = 20 + LOGS["depth"] + 2 * LOGS["width"] + 2 * LOGS["size"]
NETWORKS = [Network(at, a, 0, round(2 ** LOG_FLOPS[at]), {}) for at, a in enumerate(EVERYONE)]


def found(table, chosen=None, groups=None):
    chosen = range(len(table)) if chosen is None else chosen
    scored = [Scored(NETWORKS[at], {METRIC: row}) for at, row in zip(chosen, table, strict=True)]
    groups = np.arange(table.shape[1]) if groups is None else groups
    return {effect.factor: effect for effect in effects(scored, METRIC, groups)}


def test_a_score_that_only_follows_the_flops_credits_no_dimension():
    scores = 0.5 + 0.04 * (LOG_FLOPS - 20)
    own = found(np.repeat(scores[:, None], 500, axis=1))
    assert list(own) == ["FLOPs", "depth", "width", "size"]  # kernel and expansion do not vary
    assert [effect.effect for effect in own.values()] == pytest.approx([0.04, 0, 0, 0], abs=1e-6)
    assert [effect.excludes_zero for effect in own.values()] == [True, False, False, False]


def test_at_equal_flops_one_dimensions_gain_is_the_others_loss():
    scores = 0.5 + 0.1 * LOGS["depth"] + 0.02 * (LOG_FLOPS - 20)
    own = found(np.repeat(scores[:, None], 500, axis=1))
    assert own["depth"].effect == pytest.approx(0.1)
    assert own["size"].effect < 0


def test_a_dimension_that_alone_decides_the_flops_has_no_effect_and_nor_do_a_few_networks():
    alike = [at for at, a in enumerate(EVERYONE) if a.size == 16 and a.dimensions["width"] < 8.01]
    table = np.random.default_rng(0).random((len(alike), 50))
    assert list(found(table, alike)) == ["FLOPs"]
    assert found(table[:11], range(11)) == {}


def covered(networks, photos, copies=1, grouped=True, trials=200):
    """Each photo likes large inputs to its own degree, and each network has luck of its own."""
    rng, hits = np.random.default_rng(0), 0
    luck = rng.normal(0, 0.03, len(EVERYONE))
    truth = found((0.5 + 0.03 * LOGS["size"] + luck)[:, None])["size"].effect
    for _ in range(trials):
        chosen = rng.choice(len(EVERYONE), networks, replace=False)
        liking = rng.uniform(-0.27, 0.33, photos)
        chances = 0.5 + LOGS["size"][chosen, None] * liking + luck[chosen, None]
        table = (rng.random(chances.shape) < chances).repeat(copies, axis=1).astype(np.float32)
        own = found(table, chosen, np.arange(photos).repeat(copies) if grouped else None)["size"]
        hits += own.lower <= truth <= own.upper
    return hits / trials


@pytest.mark.parametrize(("networks", "photos"), [(200, 150), (16, 2000)])
def test_intervals_cover_new_photos_and_new_networks(networks, photos):
    assert 0.92 <= covered(networks, photos) < 1


@pytest.mark.slow
def test_related_photos_count_as_one():
    assert covered(300, 60, copies=10) >= 0.92
    assert covered(300, 60, copies=10, grouped=False) < 0.8


@given(
    st.lists(st.tuples(st.integers(1, 6), st.integers(0, 6)), min_size=1, max_size=20),
    st.sampled_from([(METRIC, 1), ("perturbation/flip_rate", -1)]),
)
def test_the_front_is_what_no_other_network_beats(points, direction):
    metric, sign = direction
    networks = [Network(at, None, 0, flops, {metric: s}) for at, (flops, s) in enumerate(points)]
    unbeaten = {
        (flops, score)
        for flops, score in points
        if not any(
            f <= flops and sign * s >= sign * score for f, s in set(points) - {(flops, score)}
        )
    }
    masked = Network(99, None, 0, 0, {})
    assert [points[own.number] for own in front([masked, *networks], metric)] == sorted(unbeaten)
