"""A label file: a table with a photo and its label in each row, and perhaps more columns."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from robustgate.data.folders import PHOTOS, has_suffix
from robustgate.data.tables import Row, find_column
from robustgate.errors import RobustgateError, listing

LABEL_SUFFIXES = frozenset({".csv", ".tsv", ".txt"})

_KAGGLE_LABEL = "predictionstring"  # a WordNet id and a box, for each object in the photo
# Headings, without case, spaces or underscores. Where several are present, the earlier one counts.
_PATH_HEADINGS = (
    *("path", "filepath", "imagepath", "imgpath", "file", "filename", "fname", "image"),
    *("imagename", "img", "photo", "imageid", "id", "name"),
)
_LABEL_HEADINGS = (
    *("label", "labels", "class", "classname", "labelname", "classid", "target", "wnid"),
    *("synset", "category", _KAGGLE_LABEL),
)


class Listed(NamedTuple):
    """One photo, as a label file lists it."""

    line: int
    name: str  # a path with forward slashes, or an id that has no suffix
    label: str
    others: dict[str, str]  # the further columns


class _Columns(NamedTuple):
    path: int
    label: int
    headings: Sequence[str] = ("", "")  # casefolded; empty for a column that has none


def read_listing(rows: Sequence[Row], origin: str) -> list[Listed]:
    rows = [row for row in rows if not row.cells[0].startswith("#") or _photo_cells(row)]
    header, body = _header_and_body(rows)
    if not body:
        raise RobustgateError(
            f"{origin} lists no photos. Give each a line of its path and its label, such as "
            "cat/1.jpg,cat."
        )
    columns = _columns(header, body[0], origin)
    further = {
        heading: position
        for position, heading in enumerate(columns.headings)
        if heading and position not in (columns.path, columns.label)
    }
    boxes = find_column([_KAGGLE_LABEL], columns.headings) == columns.label
    listed = []
    for row in body:
        if header and row.cells == header.cells:  # files that were joined end to end
            continue
        cells = _whole(row, columns, origin)
        label = cells[columns.label].split()[0] if boxes else cells[columns.label]
        others = {heading: cells[position] for heading, position in further.items()}
        listed.append(Listed(row.line, cells[columns.path].replace("\\", "/"), label, others))
    return listed


def _header_and_body(rows: Sequence[Row]) -> tuple[Row | None, Sequence[Row]]:
    """What comes before the header, or before the first photo, is a title."""
    for position, row in enumerate(rows):
        if _photo_cells(row):
            above = rows[position - 1] if position else None
            return above if above and len(above.cells) > 1 else None, rows[position:]
        named = (find_column(known, row.cells) for known in (_PATH_HEADINGS, _LABEL_HEADINGS))
        if None not in named:
            return row, rows[position + 1 :]
    first = next((position for position, row in enumerate(rows) if len(row.cells) > 1), len(rows))
    if first < len(rows) and find_column(_PATH_HEADINGS, rows[first].cells) is not None:
        return rows[first], rows[first + 1 :]
    return None, rows[first:]


def _columns(header: Row | None, first: Row, origin: str) -> _Columns:
    label = find_column(_LABEL_HEADINGS, header.cells) if header else None
    if header is None or label is None:
        return _two_columns(header, first, origin)
    photos, named = _photo_cells(first), find_column(_PATH_HEADINGS, header.cells)
    headings = [cell.casefold() for cell in header.cells]
    if twice := [name for name, count in Counter(headings).items() if name and count > 1]:
        raise RobustgateError(
            f"{origin}, line {header.line}: two columns are called '{twice[0]}'. Rename one."
        )
    if named is not None and (named in photos or not photos):
        return _Columns(named, label, headings)
    if len(photos) != 1 or photos[0] == label:
        raise RobustgateError(
            f"{origin}, line {header.line}: it is unclear which of {listing(header.cells)} has "
            "the photos. Call that column path."
        )
    return _Columns(photos[0], label, headings)


def _two_columns(header: Row | None, first: Row, origin: str) -> _Columns:
    """Where no heading says which is the label, it is the one that is not the photo."""
    if len(first.cells) > 2:
        raise RobustgateError(
            f"{origin}, line {first.line}: there are {len(first.cells)} cells, and no header "
            "says which is the label. Start the file with one, such as path,label,camera."
        )
    named = find_column(_PATH_HEADINGS, header.cells) if header else None
    path = int(_photo_cells(first) == [1] or named == 1)
    # Words are checked against the model's classes, but a fold or a count would pass as an index.
    if header and named is not None and first.cells[0 if path else -1].isdecimal():
        raise RobustgateError(
            f"{origin}, line {header.line}: none of {listing(header.cells)} is known to be the "
            "label. Call that column label."
        )
    return _Columns(path, 1 - path)


def _whole(row: Row, columns: _Columns, origin: str) -> list[str]:
    width = max(len(columns.headings), columns.path + 1)
    cells = row.cells + [""] * (width - len(row.cells))
    if len(cells) > width:
        fault = f"has {len(cells)} cells, not {width}. Put quotes around a cell with a separator"
    elif not cells[columns.path]:
        fault = "names no photo. Add its path, or remove the line"
    elif not cells[columns.label]:
        fault = f"gives {cells[columns.path]} no label. Add one, or remove the line"
    elif "\n" in cells[columns.path] + cells[columns.label]:
        fault = "has a quote that is not closed. Close it"
    else:
        return cells
    raise RobustgateError(f"{origin}, line {row.line} {fault}.")


def _photo_cells(row: Row) -> list[int]:
    return [position for position, cell in enumerate(row.cells) if has_suffix(cell, PHOTOS)]
