"""Text tables as people and spreadsheets save them, cut into cells."""

import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from io import StringIO
from pathlib import Path
from typing import NamedTuple

from robustgate.data.file_kinds import PHOTOS
from robustgate.errors import RobustgateError, gist
from robustgate.spec.config import read_text

MAX_TABLE_MIB = 64

# Ties go to the earlier one: a comma is the likeliest of them to be part of a cell.
SEPARATORS = "\t;|,"
_LINES_SAMPLED = 200
_LEADING_PATH = re.compile(
    rf"""^([^"\s][^"]*?(?:{"|".join(map(re.escape, sorted(PHOTOS)))}))(?= )""", re.IGNORECASE
)


class TableRow(NamedTuple):
    line: int
    cells: list[str]  # trimmed, and without the empty ones at the end


def read_table(path: Path, origin: str) -> list[TableRow]:
    """Every row that is not blank, titles and headers included. `origin` names the file."""
    lines = [
        line.strip(" ") for line in StringIO(read_text(path, "label file", MAX_TABLE_MIB), None)
    ]
    separator = find_separator([line for line in lines if line.strip()]) or " "
    if separator == " ":  # such files never quote a path, even one that has spaces
        lines = [_LEADING_PATH.sub(r'"\1"', line.replace("\t", " ")) for line in lines]
    return list(_rows(lines, separator, origin))


def find_separator(lines: Sequence[str]) -> str | None:
    """The one that cuts the most lines alike, or None if most lines have none.

    `csv.Sniffer` gives up on a title row, on Excel's `sep=;` line and on rows of unequal length.
    """
    lines = lines[:_LINES_SAMPLED]

    def agreement(separator: str) -> tuple[int, int]:
        unquoted = (re.sub('"[^"]*"', "", line) for line in lines)
        counts = Counter(line.count(separator) for line in unquoted if separator in line)
        return counts.total(), max(counts.values(), default=0)

    best = max(SEPARATORS, key=agreement)
    return best if 2 * agreement(best)[0] >= len(lines) else None


def find_column(headings: Sequence[str], header: Sequence[str]) -> int | None:
    """The place of the first of `headings` that it has, whatever its case and punctuation."""
    cells = [bare(cell) for cell in header]
    return next((cells.index(heading) for heading in headings if heading in cells), None)


def bare(heading: str) -> str:
    return re.sub(r"[\W_]", "", heading.casefold())


def _rows(lines: Sequence[str], separator: str, origin: str) -> Iterator[TableRow]:
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    start = 1
    try:
        for raw in reader:
            cells = [cell.strip() for cell in raw]
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                yield TableRow(start, cells)
            start = reader.line_num + 1
    except csv.Error as error:
        raise RobustgateError(
            f"{origin}, line {start}: {gist(error)}. Look there for a quote that is not closed."
        ) from None
