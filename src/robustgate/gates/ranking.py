"""Ranking several models on one metric, with the gate's own paired test."""

import itertools
import math
from collections.abc import Sequence
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from robustgate.gates.bounds import Floats
from robustgate.gates.pairing import difference
from robustgate.gates.statistics import Terms, resampled, summary_test
from robustgate.results.masking import masking_findings
from robustgate.results.metrics import ceiling, lower_is_better
from robustgate.results.results import Results
from robustgate.spec.run_config import Changes

CONFIDENCE = 0.95


class Place(NamedTuple):
    value: float
    lower: float
    upper: float
    photos: int
    # The ranks that the photos leave open. They differ where the model ties with another.
    best: int
    worst: int


class _Estimate(NamedTuple):
    """Of a metric scaled to [0, 1]. Two models' `draws` are paired."""

    value: float
    photos: int
    draws: Floats  # each photo's score, or the bootstrap's resamples
    scale: int  # from the draws' variance to one photo's


def comparable_groups(everyone: Sequence[Results]) -> list[list[Results]]:
    """Those that saw the same images and were scored in the same way, the largest group first."""
    groups: list[list[Results]] = []
    for results in everyone:
        if (own := next((g for g in groups if not why_apart(g[0], results)), None)) is None:
            groups.append(own := [])
        own.append(results)
    return sorted(groups, key=len, reverse=True)


def why_apart(one: Results, other: Results) -> str | None:
    ours, theirs = (side.provenance.settings(Changes.OUTPUTS) for side in (one, other))
    # Devices differ only in rounding, and a team's results come from several machines.
    for name in ours:
        if name != "device" and ours[name] != theirs[name]:
            return f"their {name}s are {ours[name]} and {theirs[name]}"
    return difference(one, other)


def rank(group: Sequence[Results], metric: str) -> list[Place | None]:
    """None for a model that lacks the metric, or whose attacks failed since it masks its gradients.

    One model is above another if a two-sided test says so, corrected for the number of pairs.
    """
    found = {at: e for at, results in enumerate(group) if (e := _estimate(results, metric))}
    pairs, sign = list(itertools.permutations(found, 2)), -1 if lower_is_better(metric) else 1
    above, below = [0] * len(group), [0] * len(group)
    for first, second in pairs:
        one, other = found[first], found[second]
        mean, variance = (
            sign * (one.value - other.value),
            one.scale * np.var(one.draws - other.draws),
        )
        terms = Terms(0, 0, 1 - CONFIDENCE, (1 - CONFIDENCE) / len(pairs))
        test = summary_test(min(one.photos, other.photos), mean, variance, terms)
        if test.outcome == "regressed":
            above[first] += 1
            below[second] += 1
    places: list[Place | None] = [None] * len(group)
    for at, estimate in found.items():
        value, lower, upper = (ceiling(metric) * figure for figure in _interval(estimate))
        best, worst = 1 + above[at], len(found) - below[at]
        places[at] = Place(value, lower, upper, estimate.photos, best, worst)
    return places


def _estimate(results: Results, name: str) -> _Estimate | None:
    if name not in results.readings or (name.startswith("attack/") and masking_findings(results)):
        return None
    (value, photos), metric, most = results.readings[name], results.catalogue[name], ceiling(name)
    if metric.definition.per_photo:
        scores = results.scores(name)
        return _Estimate(value / most, photos, scores[~np.isnan(scores)] / most, 1)
    draws = resampled(metric.of(results.outcomes).weighted, len(results.outcomes.images))
    return _Estimate(value / most, photos, draws / most, photos + 1)


def _interval(estimate: _Estimate) -> tuple[float, float, float]:
    """Agresti and Coull's, with the scores' own variance, so that it suits means of conditions."""
    (mean, photos, draws, scale), z = estimate, NormalDist().inv_cdf((1 + CONFIDENCE) / 2)
    total = photos + z * z
    centre = (photos * mean + z * z / 2) / total
    square = (photos * (scale * float(draws.var()) + mean**2) + z * z / 2) / total
    reach = z * math.sqrt((square - centre**2) / total)
    return mean, max(min(centre - reach, mean), 0), min(max(centre + reach, mean), 1)
