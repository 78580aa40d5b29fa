"""What a sample of a supernet's networks shows, as a page, Markdown and CSV."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from robustgate.errors import RobustgateError, counted
from robustgate.gates.ranking import Place
from robustgate.reports import scatter
from robustgate.reports.charts import Axis
from robustgate.reports.formatting import figure, signed
from robustgate.reports.leaderboard import bounds
from robustgate.reports.markup import escape, markdown_table, versioned_csv
from robustgate.reports.pages import render_page
from robustgate.reports.study import Effect, effect_text
from robustgate.results.metrics import lower_is_better
from robustgate.safe_text import printable
from robustgate.spec.records import FORMAT_VERSION
from robustgate.spec.supernets import NETWORK_FAMILIES, SAMPLE, Architecture, Sample, Space
from robustgate.storage.files import write_text
from robustgate.storage.ownership import is_signed, require_own, starts_with

FLOPS = "FLOPs"
EFFECTS = (
    "The change in points for each doubling of a dimension, among networks of equal FLOPs, so the "
    "other dimensions shrink to pay for it. The FLOPs row is the change for each doubling of the "
    "cost. The 95% intervals cover other photos and other networks of this supernet, but not "
    "training it again. Those marked \N{DAGGER} exclude zero. The intervals are not corrected "
    "for multiple comparisons."
)
FRONTS = (
    "A network is on a front if no network with as few FLOPs scored as well. That flatters it, so "
    "it was measured again on other photos. Trust the second figure, which has a 95% interval."
)
_FILES = ("supernet.html", "supernet.md", "networks.csv", "fronts.csv", "effects.csv", SAMPLE)
_SIGNATURE = rb'format_version,network,|\{\s*"format_version": ?\d+,\s*"weights_sha256":'
_ABSENT = "\N{EN DASH}"


class Network(NamedTuple):
    number: int  # in the order in which they were drawn
    architecture: Architecture
    parameters: int
    flops: int
    scores: Mapping[str, float]  # by metric


class Chosen(NamedTuple):
    network: Network
    again: Place | None  # on the other photos; None if it masked its gradients there


class Front(NamedTuple):
    chosen: Sequence[Chosen]
    # From the first photos to the others: their mean change, and that of networks chosen at random.
    change: float | None
    change_at_random: float | None


class Findings(NamedTuple):
    sample: Sample
    space: Space
    setting: str
    photos: Mapping[str, int]  # by metric
    networks: Sequence[Network]
    effects: Sequence[Effect]
    fronts: Mapping[str, Front]  # by metric
    notes: Sequence[str]

    @property
    def title(self) -> str:
        family = NETWORK_FAMILIES[self.space.family]
        drawn = f"{len(self.networks):,} of the {counted(self.space.networks, 'network')}"
        return f"{drawn} in a {family} supernet"

    def scores(self, metric: str) -> list[float]:
        return sorted(own.scores[metric] for own in self.networks if metric in own.scores)


def require_room(folder: Path) -> None:
    if folder.is_file():
        raise RobustgateError(f"{folder} is a file. Give --out a folder.")
    paths = (folder / name for name in _FILES)
    require_own(paths, lambda path: is_signed(path) or starts_with(path, _SIGNATURE))


def write_findings(findings: Findings, folder: Path) -> None:
    texts = (
        _html(findings),
        render_markdown(findings),
        _networks_csv(findings),
        _fronts_csv(findings),
        versioned_csv(Effect._fields, findings.effects),
    )
    require_room(folder)
    # The record gives the numbers their meaning, so it is never left beside another sample's.
    (folder / SAMPLE).unlink(missing_ok=True)
    for name, text in zip(_FILES, texts, strict=False):
        write_text(folder / name, text)
    findings.sample.write(folder / SAMPLE)


def layout(architecture: Architecture) -> dict[str, str]:
    """Widths and kernels start with the stem's."""
    stem, stages = architecture.layers.stem, architecture.layers.stages
    lists: dict[str, Sequence[float]] = {
        "size": [architecture.size],
        "widths": [stem.width, *(stage.width for stage in stages)],
        "depths": [stage.depth for stage in stages],
        "kernels": [stem.kernel, *(stage.kernel for stage in stages)],
        "expansions": [stage.expansion for stage in stages],
    }
    return {name: " ".join(f"{value:g}" for value in own) for name, own in lists.items()}


def spread(findings: Findings, metric: str) -> str:
    scores = findings.scores(metric)
    least, median, most = (figure(metric, scores[at]) for at in (0, len(scores) // 2, -1))
    photos, lower = counted(findings.photos[metric], "photo"), lower_is_better(metric)
    return f"From {least} to {most}, with a median of {median}, on {photos}." + (
        " Lower is better." * lower
    )


def luck(metric: str, front: Front) -> str:
    if front.change is None or front.change_at_random is None:
        return ""
    return (
        f"On the other photos these changed by {signed(metric, front.change)} points on average, "
        f"and networks chosen at random by {signed(metric, front.change_at_random)}."
    )


def render_markdown(findings: Findings) -> str:
    blocks = [f"# {findings.title}", escape(printable(findings.setting))]
    cells = {(own.factor, own.metric): effect_text(own) for own in findings.effects}
    if factors := dict.fromkeys(factor for factor, _ in cells):
        rows = ([f, *(cells.get((f, m), _ABSENT) for m in findings.photos)] for f in factors)
        table = markdown_table(["Doubling", *findings.photos], rows, words=1)
        blocks += ["## What each dimension buys", EFFECTS, table]
    blocks += ["## Cost against robustness", FRONTS]
    for metric, front in findings.fronts.items():
        header = ["Network", *map(str.capitalize, layout(findings.networks[0].architecture))]
        header += [FLOPS, "First", "Again"]
        table = markdown_table(header, _front_rows(metric, front), words=6)
        blocks += [f"### {escape(metric)}", spread(findings, metric), table, luck(metric, front)]
    blocks.append("\n".join(f"- {escape(printable(note))}" for note in findings.notes))
    blocks.append(f"<!-- robustgate supernet, format {FORMAT_VERSION} -->")
    return "\n\n".join(filter(None, blocks)) + "\n"


def _front_rows(metric: str, front: Front) -> Iterator[list[str]]:
    for network, again in front.chosen:
        yield [
            *(str(network.number), *layout(network.architecture).values()),
            *(scatter.magnitude(network.flops), figure(metric, network.scores[metric])),
            f"{figure(metric, again.value)} ({bounds(metric, again)})" if again else _ABSENT,
        ]


def _networks_csv(findings: Findings) -> str:
    header = ["network", *layout(findings.networks[0].architecture), "parameters", "flops"]
    rows = (
        [
            *(own.number, *layout(own.architecture).values()),
            *(own.parameters, own.flops, *map(own.scores.get, findings.photos)),
        ]
        for own in findings.networks
    )
    return versioned_csv([*header, *findings.photos], rows)


def _fronts_csv(findings: Findings) -> str:
    rows = (
        (network.number, metric, network.flops, network.scores[metric], *(again or [None] * 3)[:3])
        for metric, front in findings.fronts.items()
        for network, again in front.chosen
    )
    return versioned_csv(["network", "metric", "flops", "first", "again", "lower", "upper"], rows)


def _frame(findings: Findings, metric: str) -> scatter.Frame:
    places = [again for _, again in findings.fronts[metric].chosen if again]
    values = [*findings.scores(metric), *(end for own in places for end in (own.lower, own.upper))]
    return scatter.frame([network.flops for network in findings.networks], values, metric)


def _html(findings: Findings) -> str:
    ends = [0.0, *(end for own in findings.effects for end in (own.lower, own.upper))]
    padding = 0.04 * (max(ends) - min(ends)) or 1
    return render_page(
        "supernet.html.jinja",
        findings=findings,
        axis=Axis(min(ends) - padding, max(ends) + padding),
        frames={metric: _frame(findings, metric) for metric in findings.fronts},
        legends={"effects": EFFECTS, "fronts": FRONTS},
        magnitude=scatter.magnitude,
        bounds=bounds,
        effect_text=effect_text,
        figure=figure,
        layout=layout,
        lower_is_better=lower_is_better,
        luck=luck,
        spread=spread,
    )
