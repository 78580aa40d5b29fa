"""Verdicts and metrics for a terminal or a CI log. Table rows are never cut or wrapped."""

import textwrap
from collections.abc import Sequence

from rich.console import Console

from robustgate.gates.verdict import Verdict
from robustgate.reports import wording
from robustgate.results.caveats import caveats
from robustgate.results.metrics import headlines
from robustgate.results.results import Results

_COLOURS = {"pass": "green", "regressed": "red", "inconclusive": "yellow"}
_PROSE_WIDTH = 96


def print_verdict(verdict: Verdict) -> None:
    _say(wording.headline(verdict), f"bold {_COLOURS[verdict.outcome]}")
    _say(wording.setting(verdict))
    _say()
    rows = [wording.HEADER, *map(wording.cells, verdict.findings)]
    header, *lines = _aligned(rows, wording.NUMERIC)
    _say(header, "bold")
    for line, finding in zip(lines, verdict.findings, strict=True):
        _say(line, None if finding.outcome == "pass" else _COLOURS[finding.outcome])
    if causes := wording.causes(verdict):
        _say()
        _say("\n".join(causes), "bold")
    _say_notes(wording.notes(verdict))


def print_results(results: Results) -> None:
    _say(wording.printable(results.provenance.model.title), "bold")
    rows = [(name, wording.figure(name, x)) for name, x in headlines(results.metrics).items()]
    _say("\n".join(_aligned(rows, (False, True))))
    _say_notes([wording.printable(note) for note in caveats(results)])


def _say(text: str = "", style: str | None = None) -> None:
    Console().out(text, style=style, highlight=False)


def _say_notes(notes: Sequence[str]) -> None:
    if notes:
        _say()
    for note in notes:
        wrapped = textwrap.fill(note, _PROSE_WIDTH, break_long_words=False, break_on_hyphens=False)
        _say(wrapped, "bold red" if note.startswith("WARNING") else None)


def _aligned(rows: Sequence[Sequence[str]], numeric: Sequence[bool]) -> list[str]:
    """Columns that hold nothing below their first row are left out."""
    columns = []
    for column, right in zip(zip(*rows, strict=True), numeric, strict=True):
        if len(column) == 1 or any(column[1:]):
            width = max(map(len, column))
            columns.append([cell.rjust(width) if right else cell.ljust(width) for cell in column])
    return ["  ".join(row).rstrip() for row in zip(*columns, strict=True)]
