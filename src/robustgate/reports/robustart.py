"""Results of RobustART's protocol, laid out as it reports them: a table for each kind of noise."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from robustgate.results.aggregates import ALEXNET_ERRORS
from robustgate.results.masking import masking_findings
from robustgate.results.metrics import matching
from robustgate.results.results import Results

LEGEND = (
    "In percent, under RobustART's protocol. Its published figures are for ImageNet's validation "
    "set and its own weights. None of them has been reproduced with robustgate."
)
_ABSENT = "\N{EN DASH}"


class Table(NamedTuple):
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]  # each starts with a model's name


def robustart_tables(named: Mapping[str, Results]) -> list[Table]:
    """Of results that can be compared with each other. Our own protocol's get no tables."""
    if not all(results.provenance.protocol for results in named.values()):
        return []
    figures = {name: _figures(results) for name, results in named.items()}
    known = list({metric: None for own in figures.values() for metric in own})
    tables = []
    for title, wanted in _layout(known):
        if columns := {head: metric for head, metric in wanted.items() if metric in known}:
            rows = [
                [name, *(f"{100 * own[m]:.2f}" if m in own else _ABSENT for m in columns.values())]
                for name, own in figures.items()
            ]
            tables.append(Table(title, ["Model", *columns], rows))
    return tables


def _figures(results: Results) -> dict[str, float]:
    void = ("attack/",) if masking_findings(results) else ()
    return {name: value for name, value in results.metrics.items() if not name.startswith(void)}


def _layout(known: Sequence[str]) -> Iterator[tuple[str, dict[str, str]]]:
    """Each table's title, and the metric under each of its headings."""

    def each(pattern: str, step: int = 1) -> dict[str, str]:
        return {metric.split("/")[step]: metric for metric in matching(pattern, known)}

    yield "Clean accuracy", {"Top-1": "clean/top1", "Top-5": "clean/top5"}
    for budget in each("attack/*/*/ar", 2):
        worst = {"WCAR": f"attack/worst/{budget}/wcar"}
        yield f"Adversarial robustness (AR), {budget} budget", each(f"attack/*/{budget}/ar") | worst

    errors = {k: metric for k, metric in each("corruption/*/mean_error").items() if k != "all"}
    usual = len(errors.keys() & ALEXNET_ERRORS.keys())
    means = {
        f"Mean of {usual}": "corruption/mean_error",
        f"Mean of {len(errors)}": "corruption/all/mean_error",
    }
    yield "ImageNet-C: error, over the severities", means | errors
    flips = each("perturbation/*/flip_rate")
    yield "ImageNet-P: flip rate", {f"Mean of {len(flips)}": "perturbation/flip_rate"} | flips
    yield (
        "ImageNet-A and -O",
        {"A: top-1": "dataset/imagenet_a/top1", "O: AUPR": "dataset/imagenet_o/aupr"},
    )
    variants = each("system/decoder/*/top1", 2) | each("system/resize/*/top1", 2)
    yield "ImageNet-S: top-1", {"Mean": "system/top1", "Std.": "system/std"} | variants
