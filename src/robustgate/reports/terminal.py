"""Verdicts and metrics for a terminal or a CI log. Table rows are never wrapped."""

import textwrap
from collections.abc import Sequence
from pathlib import Path

from rich.cells import cell_len
from rich.console import Console

from robustgate.diagnosis.explanation import Explanation
from robustgate.gates.verdict import Finding, Verdict
from robustgate.reports import wording
from robustgate.reports.explanation import HTML, sentences
from robustgate.reports.formatting import figure, shorten, tabulate
from robustgate.reports.notes import notes
from robustgate.reports.selection import Status, excerpt, status
from robustgate.results.caveats import caveats
from robustgate.results.metrics import headlines
from robustgate.results.results import Results
from robustgate.safe_text import printable

_COLOURS = {"pass": "green", "regressed": "red", "inconclusive": "yellow"}
_ROW_STYLES: dict[Status, str] = {
    "failed": "red",
    "undecided": "yellow",
    "waived": "magenta",
    "warned": "yellow",
    "unfinished": "dim",
}
_PROSE_WIDTH = 96
_MOST_ROWS = 40
_LONGEST_CELL = 72  # one long name would push every row's figures off the screen


def print_verdict(verdict: Verdict, folder: Path | None = None) -> None:
    _say(wording.headline(verdict), f"bold {_COLOURS[verdict.outcome]}")
    _say("\n".join(wording.setting(verdict)))
    _say_notes(wording.warnings(verdict))
    for terms, *details in wording.waivers(verdict):
        _say()
        _say(terms, "bold magenta")
        _say("\n".join(_wrapped(detail, "  ") for detail in details))
    _say_table(verdict.findings)
    if causes := wording.causes(verdict):
        _say()
        _say("\n".join(causes), "bold")
    _say_notes(notes(verdict))
    explain = wording.explain_command(verdict, folder)
    commands = {"reproduce": verdict.command, "find the cause": explain}
    if lines := [f"To {purpose}: {printable(own)}" for purpose, own in commands.items() if own]:
        _say("\n".join(["", *lines]))


def print_explanation(explanation: Explanation, folder: Path) -> None:
    _say("\n\n".join(map(_wrapped, sentences(explanation))))
    _say_notes([printable(note) for note in explanation.notes])
    if explanation.repair and (verdict := explanation.repair.verdict):
        _say(f"\n{wording.headline(verdict)}", f"bold {_COLOURS[verdict.outcome]}")
        _say(_wrapped(f"{wording.setting(verdict)[0]}: {wording.tally(verdict.findings)}"))
        _say_notes(wording.causes(verdict))
    _say(f"\nThe charts and the photos: {printable(str(folder / HTML))}")


def print_results(results: Results) -> None:
    _say(printable(results.provenance.model.title), "bold")
    rows = [(name, figure(name, value)) for name, value in headlines(results.metrics).items()]
    _say("\n".join(_aligned(rows, (False, True))))
    _say_notes([printable(note) for note in caveats(results)])


def _say(text: str = "", style: str | None = None) -> None:
    Console().out(text, style=style, highlight=False)


def _say_table(findings: Sequence[Finding]) -> None:
    shown, rest = excerpt(findings, _MOST_ROWS)
    columns, rows = tabulate(shown)
    rows = [[shorten(cell, _LONGEST_CELL) for cell in row] for row in rows]
    header, *lines = _aligned([[c.title for c in columns], *rows], [c.numeric for c in columns])
    _say()
    _say(header, "bold")
    for line, finding in zip(lines, shown, strict=True):
        _say(line, _ROW_STYLES.get(status(finding)))
    if rest:
        _say(_wrapped(wording.left_out(rest)))


def _say_notes(notes: Sequence[str]) -> None:
    if notes:
        _say()
    for note in notes:
        _say(_wrapped(note), "bold red" if note.startswith(wording.WARNING) else None)


def _wrapped(text: str, indent: str = "") -> str:
    width = _PROSE_WIDTH - len(indent)
    lines = textwrap.fill(text, width, break_long_words=False, break_on_hyphens=False)
    return textwrap.indent(lines, indent)


def _aligned(rows: Sequence[Sequence[str]], numeric: Sequence[bool]) -> list[str]:
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]

    def padded(cell: str, width: int, right: bool) -> str:
        padding = " " * (width - cell_len(cell))
        return padding + cell if right else cell + padding

    return ["  ".join(map(padded, row, widths, numeric)).rstrip() for row in rows]
