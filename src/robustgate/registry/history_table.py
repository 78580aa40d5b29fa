"""A model's history as two tables of plain text."""

from collections.abc import Sequence
from datetime import UTC, datetime

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from robustgate.registry.champion import Action, Change
from robustgate.registry.history import History, Version
from robustgate.reports.formatting import figure, shorten
from robustgate.safe_text import printable

_ACTIONS: dict[Action, str] = {
    "first": "first champion",
    "promote": "promoted",
    "force": "FORCED",
    "rollback": "rolled back",
}
_LONGEST_TITLE = 48


def render_history(history: History) -> str:
    champion = f"version {history.champion} is the champion" if history.champion else "no champion"
    parts = [printable(f"{history.name}: {champion}")]
    if history.versions:
        parts.append(_versions(history))
    if history.changes:
        header = ("When (UTC)", "Change", "From", "To", "Verdict", "By", "Reason")
        parts.append(_table(header, [_change(c) for c in history.changes], right=("From", "To")))
    return "\n\n".join((*parts, *history.notes))


def _versions(history: History) -> str:
    metrics = _one_for_each_family(history.versions)
    # Figures from different photos cannot be compared, so each row then names its own.
    settings = {version.measured_on for version in history.versions if version.measured_on}
    mixed = len(settings) > 1
    headings = ["/\n".join(metric.rsplit("/", 1)) for metric in metrics]
    rows = [
        [
            f"{'* ' if version.version == history.champion else ''}{version.version}",
            shorten(version.title, _LONGEST_TITLE),
            f"{version.registered:%Y-%m-%d}",
            *(figure(m, version.metrics[m]) if m in version.metrics else "" for m in metrics),
            _verdict(version),
            *[version.measured_on or ""] * mixed,
        ]
        for version in history.versions
    ]
    header = ("Version", "Model", "Registered", *headings, "Verdict", *["Measured on"] * mixed)
    table = _table(header, rows, right=("Version", *headings))
    footer = [] if mixed else [printable(f"Measured on {setting}.") for setting in settings]
    return "\n".join((table, *footer))


def _one_for_each_family(versions: Sequence[Version]) -> list[str]:
    """So that a row fits a screen. The JSON has the other headline metrics."""
    chosen: dict[str, str] = {}
    for version in reversed(versions):
        for metric in version.metrics:
            chosen.setdefault(metric.partition("/")[0], metric)
    return list(chosen.values())


def _verdict(version: Version) -> str:
    if version.verdict is None or version.against is None:
        return version.verdict or ""
    other = "itself" if version.against == version.version else version.against
    return f"{version.verdict} against {other}"


def _change(change: Change) -> list[str]:
    return [
        _minute(change.at),
        _ACTIONS[change.action],
        str(change.previous or ""),
        str(change.version),
        change.verdict or "",
        change.by,
        " ".join((change.reason or "").split()),
    ]


def _minute(moment: datetime) -> str:
    return f"{moment.astimezone(UTC):%Y-%m-%d %H:%M}"


def _table(header: Sequence[str], rows: Sequence[Sequence[str]], right: Sequence[str]) -> str:
    """Cells are `Text`, so that brackets in a name or a reason are not taken for markup."""
    columns = (Column(Text(h), justify="right" if h in right else "left") for h in header)
    table = Table(*columns, box=None, pad_edge=False)
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    console = Console(width=10_000, color_system=None)  # wide, so that no row is wrapped
    with console.capture() as captured:
        console.print(table)
    return "\n".join(line.rstrip() for line in captured.get().splitlines())
