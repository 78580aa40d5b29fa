"""`report.md`, for a pull request or a job summary. It always fits in a GitHub comment."""

import re
from collections.abc import Iterable, Sequence

from robustgate.gates.verdict import Finding, Verdict
from robustgate.reports import wording
from robustgate.reports.formatting import shorten, tabulate
from robustgate.reports.markup import escape, table_row
from robustgate.reports.notes import legend, remarks
from robustgate.reports.selection import excerpt
from robustgate.safe_text import printable
from robustgate.spec.records import FORMAT_VERSION

# GitHub takes 65,536 characters. Bytes are counted here, which errs on the safe side, and the rest
# is kept for the marker and the lines that say what was left out.
_ROOM = 63_000
_MOST_ROWS = 60
_LONGEST_LINE = 600
_LONGEST_CELL = 120


class _Room:
    """The space that is left. Parts ask in order of importance, not in the order they are shown."""

    def __init__(self) -> None:
        self.left = _ROOM

    def holds(self, lines: Iterable[str]) -> bool:
        return sum(map(_size, lines)) <= self.left

    def take(self, lines: Sequence[str], noun: str) -> list[str]:
        """As many of the lines as fit, and a count of the rest."""
        for taken, line in enumerate(lines):
            if not self.holds([line]):
                rest = f"{len(lines) - taken:,} of the {noun}"
                return [*lines[:taken], f"_Left out for space: {rest}. See report.html._"]
            self.left -= _size(line)
        return list(lines)


def render_markdown(verdict: Verdict) -> str:
    room = _Room()
    heading = room.take([f"## {_line(wording.headline(verdict))}"], "headings")
    causes = room.take([f"- {_line(cause)}" for cause in wording.causes(verdict)], "causes")
    setting = room.take([_line(line) for line in wording.setting(verdict)], "settings")
    waivers = room.take(_waivers(verdict, room), "waivers")
    warnings = [_line(line.removeprefix(wording.WARNING)) for line in wording.warnings(verdict)]
    warnings = room.take([line[0].upper() + line[1:] for line in warnings], "warnings")
    table = _table(verdict.findings, room)
    notes = room.take([f"- {_line(remark)}" for remark in remarks(verdict)], "notes")
    key = room.take([_line(sentence) for sentence in legend(verdict)], "legend")
    blocks = [
        *heading,
        "\n".join(causes),
        _alert("WARNING", warnings),
        _alert("IMPORTANT", waivers),
        " \N{MIDDLE DOT} ".join(setting),
        *table,
        " ".join(key),
        "\n".join(notes),
        *room.take([_evidence(verdict), *_next_step(verdict)], "sections"),
        f"<!-- robustgate report, format {FORMAT_VERSION} -->",
    ]
    return "\n\n".join(block for block in blocks if block) + "\n"


def _waivers(verdict: Verdict, room: _Room) -> list[str]:
    """Whole. Only if the waivers alone would overflow the comment is each one abridged."""
    waivers = wording.waivers(verdict)
    lines = [f"**{escape(w.terms)}**<br>{escape(w.reason)}<br>{_line(w.effect)}" for w in waivers]
    for longest in (4000, 1000, 250, 60):
        if room.holds(lines):
            break
        lines = ["_The waivers are abridged for space. See report.html._"]
        lines += [f"{_line(w.terms)} {escape(shorten(w.reason, longest))}" for w in waivers]
    return lines


def _table(findings: Sequence[Finding], room: _Room) -> list[str]:
    for most in range(_MOST_ROWS, 0, -5):
        shown, rest = excerpt(findings, most)
        columns, rows = tabulate(shown)
        lines = [
            table_row(column.title for column in columns),
            table_row("---:" if column.numeric else "---" for column in columns),
            *(table_row(escape(shorten(cell, _LONGEST_CELL)) for cell in row) for row in rows),
        ]
        if room.holds([table := "\n".join(lines)]):
            return [*room.take([table], "tables"), wording.left_out(rest) if rest else ""]
    return [wording.left_out(findings)]


def _evidence(verdict: Verdict) -> str:
    lines = ["<details><summary>What was judged</summary>", ""]
    for role, party in wording.parties(verdict).items():
        lines.append(f"- {role.capitalize()}: {_line(party.title)}")
        lines += [f"  - {name}: {_line(value)}" for name, value in wording.hashes(party).items()]
    lines += [f"- Data: {_line(verdict.data_sha256)}", f"- Policy: {_line(verdict.policy_sha256)}"]
    if verdict.command:
        lines += ["", "To reproduce:", "", _fenced(verdict.command)]
    return "\n".join([*lines, "", "</details>"])


def _next_step(verdict: Verdict) -> list[str]:
    command = wording.explain_command(verdict)
    first = "reproduce this on your machine, then run" if verdict.work else "run"
    return [f"To find the cause, {first}:\n\n{_fenced(command)}"] if command else []


def _fenced(command: str) -> str:
    fence = "```" + max(re.findall("`*", command), key=len)
    return f"{fence}sh\n{printable(command)}\n{fence}"


def _alert(kind: str, paragraphs: Sequence[str]) -> str:
    return f"> [!{kind}]\n> " + "\n>\n> ".join(paragraphs) if paragraphs else ""


def _size(line: str) -> int:
    return len(line.encode()) + len("\n>\n> ")  # the longest thing that goes between two lines


def _line(text: str) -> str:
    return escape(shorten(printable(text), _LONGEST_LINE))
