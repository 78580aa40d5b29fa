"""`to-label.csv`: the unlabelled photos that two models disagree on, for a person to fill in."""

import csv
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from io import StringIO
from pathlib import Path

from robustgate.data.tables import find_column, read_table
from robustgate.errors import RobustgateError, suggest
from robustgate.spec.imagenet import imagenet_words
from robustgate.spec.spelling import folded
from robustgate.storage.files import write_text

TO_LABEL = "to-label.csv"
_HEADER = ("path", "label", "candidate", "baseline")
_FORMULA = tuple("=+-@\t\r")  # what a spreadsheet would run


def read_labels(files: Iterable[Path], classes: Collection[str]) -> dict[str, str]:
    """The class that has been filled in for each photo, in any of these files that exist."""
    names = _spellings(classes)
    labels: dict[str, str] = {}
    for file in dict.fromkeys(files):
        for line, path, typed in filled_rows(file):
            name = typed if typed in classes else names.get(folded(typed))
            if name is None:
                raise RobustgateError(
                    f"{file}, line {line}: {path} is labelled '{typed}', but the models have no "
                    f"such class. {suggest(typed, sorted(classes))} Correct it, or leave it blank."
                )
            if labels.setdefault(path, name) != name:
                raise RobustgateError(
                    f"{file}, line {line}: {path} is labelled '{name}' here and '{labels[path]}' "
                    "before. Keep one."
                )
    return labels


def write_to_label(
    file: Path,
    disagreements: Sequence[tuple[str, str | None, str | None]],
    labels: Mapping[str, str],
) -> None:
    """Each disagreement is a path and two answers. Whatever a person has typed stays as it is."""
    table = [row.cells for row in read_table(file, str(file))] if file.is_file() else []
    header, *rows = table or [list(_HEADER)]
    path, _ = _columns(header, file)
    # A row that has nothing but what was written here goes, once the models agree on its photo.
    typed = [at for at in range(max(map(len, [header, *rows]))) if not _is_ours(header, at)]
    kept = [row for row in rows if any(at < len(row) and row[at] for at in typed)]
    listed = {_unquoted(row[path]) for row in kept if path < len(row)}
    text = StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(header)
    for image, ours, theirs in disagreements:
        if image not in listed and image not in labels:
            cells = zip(_HEADER, (image, "", _shown(ours), _shown(theirs)), strict=True)
            own = {find_column([heading], header): _quoted(cell) for heading, cell in cells}
            writer.writerow(own.get(at, "") for at in range(len(header)))
    writer.writerows(row + [""] * (len(header) - len(row)) for row in kept)
    write_text(file, text.getvalue())


def filled_rows(file: Path) -> Iterator[tuple[int, str, str]]:
    """The line, the path and the label of each."""
    if file.is_file() and (table := read_table(file, str(file))):
        path, label = _columns(table[0].cells, file)
        for line, cells in table[1:]:
            if max(path, label) < len(cells) and cells[label]:
                yield line, _unquoted(cells[path]), _unquoted(cells[label])


def _columns(header: Sequence[str], file: Path) -> tuple[int, int]:
    path, label = (find_column([heading], header) for heading in _HEADER[:2])
    if path is None or label is None:
        raise RobustgateError(
            f"{file} does not start with the headings path and label. Restore them, or move the "
            "file away."
        )
    return path, label


def _is_ours(header: Sequence[str], column: int) -> bool:
    return column in {find_column([heading], header) for heading in _HEADER if heading != "label"}


def _spellings(classes: Collection[str]) -> dict[str, str | None]:
    """In any letter case, and as an answer is shown. None where two classes are spelt alike."""
    names: dict[str, str | None] = {}
    for name in classes:
        for spelling in {
            folded(own) for own in (name, _shown(name), imagenet_words().get(name, name))
        }:
            names[spelling] = None if spelling in names else name
    return names


def _shown(name: str | None) -> str:
    words = imagenet_words().get(name or "")
    return f"{name} {words}" if words else name or ""


def _quoted(cell: str) -> str:
    return f"'{cell}" if cell.lstrip("'").startswith(_FORMULA) else cell


def _unquoted(cell: str) -> str:
    return cell.removeprefix("'") if cell.lstrip("'").startswith(_FORMULA) else cell
