"""A label file: a table with a photo and its label in each row, and perhaps more columns."""

import os
import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path, PureWindowsPath
from typing import NamedTuple
from urllib.parse import unquote

from robustgate.data.file_kinds import PHOTOS, has_suffix, is_photo
from robustgate.data.folders import Files, Folder, storable
from robustgate.data.remote_folders import UnlistableError
from robustgate.data.tables import TableRow, bare, find_column, read_table
from robustgate.errors import RobustgateError, listing, suggest
from robustgate.spec.imagenet import imagenet_classes

_KAGGLE_LABEL = "predictionstring"  # a WordNet id and a box, for each object in the photo
# Headings, without case, spaces or underscores. Where several are present, the earlier one counts.
_PATH_HEADINGS = (
    *("path", "filepath", "imagepath", "imgpath", "file", "filename", "fname", "image"),
    *("imagename", "img", "photo", "imageid", "id", "name"),
)
_LABEL_HEADINGS = (
    *("label", "labels", "class", "classname", "labelname", "classid", "target", "wnid"),
    *("synset", "category", "choice", _KAGGLE_LABEL),
)
_TICKS = {"0": False, "0.0": False, "false": False, "1": True, "1.0": True, "true": True}
# A path on the machine that the labels were made on: absolute, with a drive, or a URL.
_FOREIGN = re.compile(r"/|[A-Za-z]:/|\w+://")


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


def read_label_file(
    path: Path, origin: str, files: Files, column: str | None = None
) -> dict[str, Listed]:
    """By path, in order. A photo that is not there yet keeps the name that it was listed by.

    `column` is the heading of the labels, where the user has chosen one.
    """
    listed, passed_over = _entries(read_table(path, origin), origin, column)
    find = _finder([entry.name for entry in listed], files)
    _require_no_photo(passed_over, find, files, origin)
    by_path: dict[str, Listed] = {}
    for entry in listed:
        place = f"{origin}, line {entry.line}"
        found = list(map(storable, find(entry.name))) or [_relative(entry.name, files, place)]
        if len(found) > 1:
            raise RobustgateError(
                f"{place}: '{entry.name}' could be {listing(found)}. Write its whole path."
            )
        first = by_path.setdefault(found[0], entry)
        if (first.label, first.others) != (entry.label, entry.others):
            what = "two labels" if first.label != entry.label else "two different rows"
            raise RobustgateError(
                f"{origin} gives {entry.name} {what}, on lines {first.line} and {entry.line}. "
                "Keep one."
            )
    return _with_wordnet_ids(dict(sorted(by_path.items())))


def _entries(
    table: Sequence[TableRow], origin: str, column: str | None
) -> tuple[list[Listed], list[TableRow]]:
    """With the rows that were taken for titles, comments or a header of unknown words."""
    rows = [row for row in table if not row.cells[0].startswith("#") or _photo_cells(row)]
    header, body = _header_and_body(rows)
    if not body:
        raise RobustgateError(
            f"{origin} lists no photos. Give each a line of its path and its label, such as "
            "cat/1.jpg,cat."
        )
    if header and not column:
        header, body = _from_ticks(header, body, origin)
    columns = _columns(header, body[0], origin, column)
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
    read = {row.line for row in body}
    if header and find_column((*_PATH_HEADINGS, *_LABEL_HEADINGS), header.cells) is not None:
        read.add(header.line)
    return listed, [row for row in table if row.line not in read]


def _require_no_photo(
    rows: Sequence[TableRow], find: Callable[[str], list[str]], files: Files, origin: str
) -> None:
    """A row whose photo has an unusual suffix, or none, looks like a title or a comment."""
    paths: set[str] = set()
    if not isinstance(files, Folder) and any(len(row.cells) > 1 for row in rows):
        with suppress(UnlistableError):
            paths = set(files.paths())
    for row in rows:
        for name in filter(is_photo, (cell.replace("\\", "/") for cell in row.cells)):
            is_here = isinstance(files, Folder) and os.path.isfile(files.root / name)  # noqa: PTH113
            if is_here or find(name) or posixpath.normpath(name) in paths:
                raise RobustgateError(
                    f"{origin}, line {row.line} names the photo {name}, but reads as a title or "
                    "a comment. Start the file with a header, such as path,label, and write ./ "
                    "before a name that starts with #."
                )


def _header_and_body(rows: Sequence[TableRow]) -> tuple[TableRow | None, Sequence[TableRow]]:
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


def _from_ticks(
    header: TableRow, body: Sequence[TableRow], origin: str
) -> tuple[TableRow, Sequence[TableRow]]:
    """A table that has a column of 0 and 1 for each class, as one with a column of labels."""
    width = len(header.cells)
    table = [row.cells + [""] * (width - len(row.cells)) for row in body]
    classes = [at for at in range(width) if all(own[at].casefold() in _TICKS for own in table)]
    ticked = [[header.cells[at] for at in classes if _TICKS[own[at].casefold()]] for own in table]
    # A class may be called `target`. But a label of 0 or 1 may stand beside other such columns.
    label = find_column(_LABEL_HEADINGS, header.cells)
    is_one_hot = label in classes and len(classes) > 2 and all(len(own) == 1 for own in ticked)
    if len(classes) < 2 or not (label is None or is_one_hot):
        return header, body

    def without_ticks(row: TableRow, cells: list[str], label: str) -> TableRow:
        return TableRow(
            row.line, [label, *(own for at, own in enumerate(cells) if at not in classes)]
        )

    rows = []
    for row, cells, labels in zip(body, table, ticked, strict=True):
        if len(labels) != 1:
            raise RobustgateError(
                f"{origin}, line {row.line} gives its photo {listing(labels) or 'no class'}. "
                f"Give each photo exactly one 1; or if one column has the labels, write "
                f"{origin}#label=COLUMN."
            )
        rows.append(without_ticks(row, cells, labels[0]))
    return without_ticks(header, header.cells, "label"), rows


def _columns(header: TableRow | None, first: TableRow, origin: str, column: str | None) -> _Columns:
    label = (
        find_column([bare(column)] if column else _LABEL_HEADINGS, header.cells) if header else None
    )
    if column and label is None:
        hint = suggest(column, header.cells) if header else "Start it with a header."
        raise RobustgateError(f"{origin} has no column '{column}'. {hint}")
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


def _two_columns(header: TableRow | None, first: TableRow, origin: str) -> _Columns:
    """Where no heading says which is the label, it is the one that is not the photo."""
    if header and len(first.cells) > 2:
        raise RobustgateError(
            f"{origin}, line {header.line}: none of {listing(header.cells, 12)} is known to be the "
            f"label. Call that column label, or write {origin}#label=COLUMN."
        )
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


def _whole(row: TableRow, columns: _Columns, origin: str) -> list[str]:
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


def _photo_cells(row: TableRow) -> list[int]:
    return [position for position, cell in enumerate(row.cells) if has_suffix(cell, PHOTOS)]


def _finder(names: Sequence[str], files: Files) -> Callable[[str], list[str]]:
    """Ids, and file names without their folders, are looked up among the photos."""
    if all(map(_FOREIGN.match, names)) and not any(map(os.path.exists, names)):
        return _foreign_finder(files)
    ids = not any(has_suffix(name, PHOTOS) for name in names)
    if not ids and any("/" in name for name in names):
        return lambda _: []
    known: defaultdict[str, list[str]] = defaultdict(list)
    try:
        paths = list(filter(is_photo, files.paths()))
    except UnlistableError:
        if ids:
            raise
        paths = []
    # If some are where the file says, the rest are missing, and namesakes must not stand in.
    if ids or set(names).isdisjoint(paths):
        for path in paths:
            whole = posixpath.splitext(path)[0] if ids else path
            for key in {whole, posixpath.basename(whole)}:
                known[key].append(path)
    return lambda name: known.get(name, [])


def _foreign_finder(files: Files) -> Callable[[str], list[str]]:
    """For paths from another machine, which end in the path that a photo has here."""
    by_name: defaultdict[str, list[str]] = defaultdict(list)
    with suppress(UnlistableError):
        for path in filter(is_photo, files.paths()):
            by_name[posixpath.basename(path)].append(path)

    def find(name: str) -> list[str]:
        # Label Studio serves local files as /data/local-files/?d=PATH.
        for foreign in (name, unquote(name.replace("?d=", "").partition("?")[0])):
            file = posixpath.basename(foreign)
            if tails := [path for path in by_name.get(file, ()) if foreign.endswith(f"/{path}")]:
                return [max(tails, key=len)]
        # It keeps no folders for the files that are uploaded, and puts a prefix before each name.
        original = re.sub("^[0-9a-f]{8}-", "", file)
        return by_name.get(file) or by_name.get(original, []) if "/data/upload/" in name else []

    return find


def _relative(name: str, files: Files, place: str) -> str:
    path = posixpath.normpath(name)
    if isinstance(files, Folder) and Path(path).is_absolute():
        return Path(os.path.relpath(path, files.root)).as_posix()
    outside = path.split("/")[0] in ("", "..") and not isinstance(files, Folder)
    if outside or "://" in name or PureWindowsPath(path).drive:
        raise RobustgateError(
            f"{place} has a path outside the photos' folder. Write it from there, like cat/1.jpg."
        )
    return path


def _with_wordnet_ids(by_path: dict[str, Listed]) -> dict[str, Listed]:
    """Indices that only repeat the WordNet folders become those, and so choose the same subset."""
    pairs = {(path.split("/")[0], entry.label) for path, entry in by_path.items()}
    if not all(label.isdecimal() for _, label in pairs):
        return by_path
    if not pairs <= {(wnid, str(index)) for index, wnid in enumerate(imagenet_classes())}:
        return by_path
    return {path: entry._replace(label=path.split("/")[0]) for path, entry in by_path.items()}
