"""What a study found: each variant's scores, and each factor's effect with its interval."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy import stats

from robustgate.errors import RobustgateError
from robustgate.gates.pairing import difference
from robustgate.reports.study import Effect, Findings, Score
from robustgate.results.caveats import caveats
from robustgate.results.masking import masking_findings
from robustgate.results.metrics import headlines
from robustgate.results.results import Results
from robustgate.training.variants import Contrast, Variant

CONFIDENCE = 0.95


def summarise(
    variants: Sequence[Variant], contrasts: Sequence[Contrast], runs: Sequence[Sequence[Results]]
) -> Findings:
    """`runs` has each variant's results, for each seed."""
    first = runs[0][0]
    for variant, seeds in zip(variants, runs, strict=True):
        fault = next(filter(None, (difference(first, results) for results in seeds)), None)
        if fault:
            raise RobustgateError(
                f"{variants[0].title} and {variant.title} cannot be compared: {fault}. Run again."
            )
    shared = set.intersection(*(set(results.metrics) for seeds in runs for results in seeds))
    metrics = [
        m
        for m in headlines(first.metrics)
        if m in shared and first.catalogue[m].definition.per_photo
    ]
    masked = np.array([any(map(masking_findings, seeds)) for seeds in runs])
    scores, effects = [], []
    for metric in metrics:
        table = np.array([[results.scores(metric) for results in seeds] for seeds in runs])
        table = table[..., ~np.isnan(table).any(axis=(0, 1))]  # variants by seeds by photos
        void = masked & metric.startswith("attack/")
        for variant, means, hidden in zip(variants, table.mean(axis=2), void, strict=True):
            if not hidden:
                scores.append(Score(variant.title, metric, means.mean(), means.std(ddof=1)))
        for factor, change, among, weights in contrasts:
            if not np.any(weights, where=void):
                found = interval(np.tensordot(weights, table, axes=1))
                effects.append(Effect(factor, change, among, metric, *found))
    notes = dict.fromkeys(note for seeds in runs for results in seeds for note in caveats(results))
    photos = {metric: first.readings[metric].photos for metric in metrics}
    return Findings(len(runs[0]), photos, scores, effects, list(notes))


def interval(changes: NDArray[np.float64]) -> tuple[float, float, float]:
    """The mean of a table of seeds by photos, and its bounds for new seeds and new photos.

    Both means' variances hold the part that is neither's own, so their sum errs on the wide side.
    """
    seeds, photos = changes.shape
    by_seed = changes.mean(axis=1).var(ddof=1) / seeds
    by_photo = variance_over_photos(changes.mean(axis=0), np.arange(photos))
    # Each part gets its own t. Pooling the degrees of freedom covers too little with three seeds.
    t_seeds, t_photos = stats.t.ppf((1 + CONFIDENCE) / 2, [seeds - 1, photos + 1])
    mean, reach = float(changes.mean()), math.sqrt(t_seeds**2 * by_seed + t_photos**2 * by_photo)
    return mean, mean - reach, mean + reach


def variance_over_photos(changes: NDArray[np.float64], groups: NDArray[np.intp]) -> float:
    """Of the mean of the photos' changes. Those with one number in `groups` are drawn together.

    One photo that gains and one that loses are added, so that no interval has zero width.
    """
    totals = np.bincount(groups, changes - changes.mean())
    return float(np.square(totals).sum() + 2) / (len(changes) + 1) / len(changes)
