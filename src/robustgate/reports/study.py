"""A study's findings, as Markdown and CSV."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from robustgate.errors import counted
from robustgate.reports.markup import escape, markdown_table, versioned_csv
from robustgate.safe_text import printable
from robustgate.spec.records import FORMAT_VERSION
from robustgate.storage.files import write_text

_LEGEND = (
    "Effects are in points, with 95% intervals for new seeds and new photos. Those marked "
    "\N{DAGGER} exclude zero. The intervals are not corrected for multiple comparisons."
)


class Score(NamedTuple):
    variant: str
    metric: str
    mean: float
    deviation: float  # among the seeds


class Effect(NamedTuple):
    factor: str
    change: str
    among: str
    metric: str
    effect: float
    lower: float
    upper: float

    @property
    def excludes_zero(self) -> bool:
        return self.lower > 0 or self.upper < 0


class Findings(NamedTuple):
    seeds: int
    photos: Mapping[str, int]  # by metric
    scores: Sequence[Score]
    effects: Sequence[Effect]
    notes: Sequence[str]


def study_files(folder: Path) -> list[Path]:
    return [folder / name for name in ("study.md", "scores.csv", "effects.csv")]


def write_study(findings: Findings, folder: Path) -> None:
    write_text(folder / "study.md", render_study(findings))
    write_text(folder / "scores.csv", versioned_csv(Score._fields, findings.scores))
    write_text(folder / "effects.csv", versioned_csv(Effect._fields, findings.effects))


def effect_text(row: Effect) -> str:
    effect, lower, upper = (f"{100 * value:+z.1f}" for value in row[-3:])
    return f"{effect} ({lower} to {upper})" + " \N{DAGGER}" * row.excludes_zero


def render_study(findings: Findings) -> str:
    scores: defaultdict[tuple[str, ...], dict[str, str]] = defaultdict(dict)
    for variant, metric, mean, deviation in findings.scores:
        scores[variant,][metric] = f"{100 * mean:.1f} \N{PLUS-MINUS SIGN} {100 * deviation:.1f}"
    effects: defaultdict[tuple[str, ...], dict[str, str]] = defaultdict(dict)
    for row in findings.effects:
        effects[row[:3]][row.metric] = effect_text(row)

    def table(header: list[str], cells: Mapping[tuple[str, ...], Mapping[str, str]]) -> str:
        # Only a model that masks its gradients leaves a gap.
        rows = (
            [*key, *(own.get(m, "masked") for m in findings.photos)] for key, own in cells.items()
        )
        return markdown_table([*header, *findings.photos], rows, words=len(header))

    sizes = {metric: f"{photos:,}" for metric, photos in findings.photos.items()}
    blocks = [
        "## Scores",
        f"In percent: the mean and standard deviation of {counted(findings.seeds, 'seed')}.",
        table(["Variant"], scores | {("Photos",): sizes}),
        "## Effects",
        _LEGEND,
        table(["Factor", "Change", "Among"], effects),
        "\n".join(f"- {escape(printable(note))}" for note in findings.notes),
        f"<!-- robustgate study, format {FORMAT_VERSION} -->",
    ]
    return "\n\n".join(filter(None, blocks)) + "\n"
