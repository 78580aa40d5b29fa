"""Which of depth, width, kernel, expansion and input size buys a score, at equal FLOPs."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy import stats

from robustgate.reports.study import Effect
from robustgate.reports.supernet import FLOPS, Network
from robustgate.results.masking import masking_findings
from robustgate.results.metrics import HEADLINES, Reading, matching
from robustgate.results.results import Results
from robustgate.spec.supernets import Architecture
from robustgate.training.effects import CONFIDENCE, variance_over_photos

Floats = NDArray[np.float64]

FEWEST_NETWORKS = 12  # for an effect: with fewer, too little is left to judge their scatter by
# Of a dimension's variance. With less left at equal FLOPs, it only stands for the FLOPs.
_LEAST_FREE_SHARE = 0.02


class Scored(NamedTuple):
    """All that is kept of a network's results."""

    network: Network
    photos: Mapping[str, NDArray[np.float32]]  # by metric, the score of each photo that has one
    masks_gradients: bool = False  # it then has no attack scores

    @classmethod
    def of(cls, number: int, architecture: Architecture, results: Results) -> Self:
        masked, about = bool(masking_findings(results)), results.provenance.model.about
        metrics = [m for m in _metrics(results) if not (masked and m.startswith("attack/"))]
        scores = {metric: results.scores(metric) for metric in metrics}
        scores = {metric: own[~np.isnan(own)] for metric, own in scores.items()}
        means = {metric: Reading.of(own).value for metric, own in scores.items() if len(own)}
        assert about is not None
        network = Network(number, architecture, about.parameters or 0, about.flops or 0, means)
        return cls(network, {metric: scores[metric].astype(np.float32) for metric in means}, masked)


def _metrics(results: Results) -> list[str]:
    """The headline metrics that are means over photos."""
    names = (m for own in (*HEADLINES, "custom/top1") for m in matching(own, results.catalogue))
    means = (name for name in names if results.catalogue[name].definition.per_photo)
    return [name for name in means if name != "corruption/mean_error"]  # which is 1 - top-1


def observations(results: Results, metric: str) -> NDArray[np.intp]:
    """For each photo that has a score, the number of its group of related photos."""
    groups = results.provenance.photos_of(results.catalogue[metric].conditions[0]).groups
    images = np.array(results.outcomes.images)[~np.isnan(results.scores(metric))]
    return np.unique([groups.get(image, image) for image in images], return_inverse=True)[1]


def effects(scored: Sequence[Scored], metric: str, groups: NDArray[np.intp]) -> Iterator[Effect]:
    """The slope of the score for each doubling of the FLOPs, and of each dimension at equal FLOPs.

    A dimension has a regression of its own, beside a parabola in the logarithm of the FLOPs. The
    other dimensions are left out of it, since they are what pays for more of this one.
    """
    scored = [own for own in scored if metric in own.photos]
    if len(scored) < FEWEST_NETWORKS:
        return
    table = np.stack([own.photos[metric] for own in scored])
    flops = np.log2([own.network.flops for own in scored])
    curve = np.vander(flops - flops.mean(), 3, increasing=True)
    if _varies_apart(flops, curve[:, :1]):
        yield _effect(FLOPS, "all", metric, _slope(flops, curve[:, :1], table, groups))
    dimensions = [own.network.architecture.dimensions for own in scored]
    for name in dimensions[0]:
        values = np.log2([own[name] for own in dimensions])
        if _varies_apart(values, curve):
            yield _effect(name, "equal FLOPs", metric, _slope(values, curve, table, groups))


def _effect(factor: str, among: str, metric: str, slope: tuple[float, float]) -> Effect:
    value, reach = slope
    return Effect(factor, "for each doubling", among, metric, value, value - reach, value + reach)


def _varies_apart(values: Floats, held: Floats) -> bool:
    left = values - held @ np.linalg.lstsq(held, values)[0]
    return bool(np.ptp(values) > 1e-9 and left.var() > _LEAST_FREE_SHARE * values.var())


def _slope(
    values: Floats, held: Floats, table: NDArray[np.float32], groups: NDArray[np.intp]
) -> tuple[float, float]:
    """On `values`, with the columns of `held` held fixed, and its interval's half-width.

    `table` has networks by photos. All the networks saw the same photos, so more networks do not
    shrink the photos' part. The networks' part is the HC3 estimate. Each holds the variance that
    is neither's own, so their sum errs on the wide side.
    """
    design, means = np.column_stack([values, held]), table.mean(axis=1, dtype=np.float64)
    inverse = np.linalg.pinv(design)
    weights, leverage = inverse[0], (design * inverse.T).sum(axis=1)
    residuals = (means - design @ (inverse @ means)) / np.maximum(1 - leverage, 1e-6)
    by_network = np.square(weights * residuals).sum()
    by_photo = variance_over_photos(weights @ table, groups)
    freedom = [len(design) - design.shape[1], groups.max() + 2]
    t_networks, t_photos = stats.t.ppf((1 + CONFIDENCE) / 2, freedom)
    return float(weights @ means), math.sqrt(t_networks**2 * by_network + t_photos**2 * by_photo)
