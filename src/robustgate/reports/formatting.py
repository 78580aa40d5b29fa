"""Names, numbers and the table of findings, as plain text."""

from collections.abc import Sequence
from typing import NamedTuple

from robustgate.gates.verdict import Finding
from robustgate.reports.selection import Status, status
from robustgate.safe_text import printable

RESULTS: dict[Status, str] = {
    "failed": "FAIL",
    "undecided": "INCONCLUSIVE",
    "waived": "WAIVED",
    "warned": "inconclusive",
    "passed": "pass",
    "unchanged": "pass (unchanged)",
    "unfinished": "not finished",
}


class FindingRow(NamedTuple):
    metric: str
    rule: str
    photos: str
    baseline: str
    candidate: str
    change: str
    flips: str
    bounds: str
    result: str


class Column(NamedTuple):
    field: str
    title: str
    numeric: bool = True


_COLUMNS = (
    Column("metric", "Metric", numeric=False),
    Column("rule", "Rule", numeric=False),
    Column("photos", "Photos"),
    Column("baseline", "Baseline"),
    Column("candidate", "Candidate"),
    Column("change", "Change"),
    Column("flips", "Neg. flips"),
    Column("bounds", "Bounds"),
    Column("result", "Result", numeric=False),
)


def tabulate(findings: Sequence[Finding]) -> tuple[list[Column], list[list[str]]]:
    """The columns that hold anything, and a row of them for each finding."""
    rows = [finding_row(finding) for finding in findings]
    columns = [c for c in _COLUMNS if any(getattr(row, c.field) for row in rows)]
    return columns, [[getattr(row, column.field) for column in columns] for row in rows]


def finding_row(finding: Finding) -> FindingRow:
    metric = finding.metric
    return FindingRow(
        metric=printable(finding.name),
        rule=rule(finding),
        photos=f"{finding.images:,}" if finding.images else "",
        baseline=figure(metric, finding.baseline),
        candidate=figure(metric, finding.candidate),
        change=signed(metric, finding.difference),
        flips=figure(metric, finding.negative_flips),
        bounds=_bounds(finding),
        result=RESULTS[status(finding)] + (" (cannot inform)" if finding.moot else ""),
    )


def rule(finding: Finding) -> str:
    if finding.is_class_change:
        return finding.rule.replace("_", " ")
    limits = f"{finding.rule} {limit(finding.metric, finding.limit)}"
    if finding.tolerance is not None:
        limits += f", tolerance {limit(finding.metric, finding.tolerance)}"
    return limits + (" vs anchor" if finding.against == "anchor" else "")


def limit(metric: str, value: float) -> str:
    return f"{value:g}" if is_distance(metric) else f"{value * 100:.4g}%"


def figure(metric: str, value: float | None) -> str:
    if value is None:
        return ""
    return f"{value:.2f}" if is_distance(metric) else f"{value:z.1%}"


def signed(metric: str, change: float | None) -> str:
    if change is None:
        return ""
    return f"{change:+z.2f}" if is_distance(metric) else f"{change * 100:+z.1f}"


def is_distance(metric: str) -> bool:
    """Every other metric is shown as a percentage."""
    return metric.endswith("/top5_distance")


def shorten(text: str, most: int) -> str:
    """Cut the middle, since long names tend to differ at their ends."""
    if len(text) <= most:
        return text
    head = (most - 1) * 2 // 3
    return f"{text[:head]}\N{HORIZONTAL ELLIPSIS}{text[head + 1 - most :]}"


def _bounds(finding: Finding) -> str:
    if finding.lower is None or finding.upper is None:
        return ""
    show = figure if finding.rule == "max_negative_flips" else signed
    return f"{show(finding.metric, finding.lower)} to {show(finding.metric, finding.upper)}"
