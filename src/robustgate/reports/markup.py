"""Markdown and CSV in which users' text stays text."""

import csv
import io
import re
from collections.abc import Iterable, Sequence

from robustgate.safe_text import printable
from robustgate.spec.records import FORMAT_VERSION

# What could start markup, a table cell or a formula.
_MARKUP = re.compile(r"[\\`*\[\]<>|~$&#]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.")
# GitHub finds mentions, references and emoji after it has read the escapes, so only a character in
# between stops them.
_TRIGGER = re.compile(r"[@#](?=\w)|(?<!\w):(?=[\w+-]+:)")
_ZERO_WIDTH_SPACE = "&#8203;"


def escape(text: str) -> str:
    escaped = _MARKUP.sub(lambda match: "\\" + match[0], text)
    return _TRIGGER.sub(lambda match: match[0] + _ZERO_WIDTH_SPACE, escaped)


def table_row(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"


def markdown_table(header: Sequence[str], rows: Iterable[Sequence[str]], words: int) -> str:
    """The first so many columns hold `words`, and the others numbers."""
    first, *rest = (table_row(escape(printable(c)) for c in row) for row in (header, *rows))
    rule = table_row("---" if column < words else "---:" for column in range(len(header)))
    return "\n".join([first, rule, *rest])


def csv_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(_inert, row) for row in (header, *rows))
    return text.getvalue()


def versioned_csv(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    return csv_table(["format_version", *header], ((FORMAT_VERSION, *row) for row in rows))


def _inert(cell: object) -> object:
    """A spreadsheet would run text that starts like a formula."""
    if not isinstance(cell, str):
        return round(float(cell), 6) if isinstance(cell, float) else cell
    return "'" * cell.lstrip().startswith(("=", "+", "-", "@")) + printable(cell)
