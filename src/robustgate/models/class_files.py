"""Files of class names, as people type them and as training tools write them."""

import csv
import json
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from robustgate.data.tables import SEPARATORS, find_column, find_separator
from robustgate.errors import RobustgateError
from robustgate.spec.config import read_text

_MAX_MIB = 16
# `0 cat` and `0: cat`, but not `0 - zero`; `cat: 0`, but not `grade 1`. Those are whole names.
_NUMBER_FIRST = re.compile(r'(\d+|"\d+") *[ :]\s*(?![^\w\s]+\s)([^\s;|,].*)')
_NUMBER_LAST = re.compile(r'(?!\d+ *,)([^\t;|]+?)\s*:\s*(\d+|"\d+")')
_NUMBER_HEADINGS = ("id", "index", "idx", "classid", "classindex", "labelid", "number", "label")
_NAME_HEADINGS = ("name", "classname", "labelname", "displayname", "class", "label", "category")
_IF_SEPARATORS = "Put quotes around a name that has a separator in it."
_IF_NOT_NUMBERED = "If the numbers are part of the names, put each name in quotes."


def read_class_file(path: Path) -> list[object]:
    """The names, in the order of the model's outputs."""
    text = read_text(path, "class list", _MAX_MIB)
    if path.suffix.lower() == ".json":
        return _from_json(text, path)
    # A spreadsheet saves its empty columns and rows as bare separators.
    lines = [line.strip().rstrip(SEPARATORS + " ") for line in text.splitlines()]
    lines = [line for line in lines if line and not line.startswith("# ")]
    separator = find_separator(lines) or ","
    if len(lines) == 1:
        return list(_cells(lines[0], separator))
    matches = (_NUMBER_FIRST.fullmatch(line) or _NUMBER_LAST.fullmatch(line) for line in lines)
    rows = [
        list(map(_unquoted, match.groups())) if match else _cells(line, separator)
        for line, match in zip(lines, matches, strict=True)
    ]
    return _by_number(rows, path) or [_unquoted(line) for line in lines]


def told_apart(names: Sequence[object]) -> list[object]:
    """ImageNet's short names have `crane` twice. Such a name is followed by its output's index."""
    counts = Counter(name for name in names if isinstance(name, str) and name)
    return [
        f"{name} ({index})" if isinstance(name, str) and counts[name] > 1 else name
        for index, name in enumerate(names)
    ]


def title_hint(classes: Sequence[str], outputs: int) -> str:
    """Nothing tells a title from a name, until there is one name too many."""
    return f" If '{classes[0]}' is a title, remove it." if len(classes) == outputs + 1 else ""


def _cells(line: str, separator: str) -> list[str]:
    cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    return [cell.strip() for cell in cells]


def _unquoted(name: str) -> str:
    return name[1:-1].replace('""', '"') if re.fullmatch('".+"', name) else name


def _by_number(rows: Sequence[list[str]], path: Path) -> list[object] | None:
    """None unless a column numbers the rows. What stands above those is a title or a header."""
    width = max(map(len, rows), default=0)
    numbering = [column for column in range(width) if _counts_rows(rows, column)]
    if not numbering and _counts_rows(rows, -1):
        raise RobustgateError(f"{path} has rows of different lengths. {_IF_SEPARATORS}")
    if not numbering:
        return None
    start = min(_numbers(rows, numbering[0]))
    header, body = rows[start - 1] if start else [], rows[start:]
    headed = find_column(_NUMBER_HEADINGS, [header[c] for c in numbering if c < len(header)])
    number = numbering[headed or 0]
    name = _name_column(header, body, number, path)
    numbers = _numbers(body, number)
    for place, row in enumerate(body):
        if place not in numbers or len(row) <= name:
            raise RobustgateError(
                f"{path} numbers its classes, but '{' '.join(row)}' lacks a number or a name. "
                f"Complete or remove that line. {_IF_NOT_NUMBERED}"
            )
    return _in_order([(numbers[place], row[name]) for place, row in enumerate(body)], path)


def _numbers(rows: Sequence[list[str]], column: int) -> dict[int, int]:
    """By row, of those that have a number in this column and something beside it. 1.0 is 1."""
    return {
        place: int(row[column].removesuffix(".0"))
        for place, row in enumerate(rows)
        if len(row) > max(column, 1) and row[column].removesuffix(".0").isdecimal()
    }


def _counts_rows(rows: Sequence[list[str]], column: int) -> bool:
    """Where most rows have no number, or none is 0 or 1, they are names such as `50 km/h`."""
    numbers = _numbers(rows, column).values()
    return len(numbers) >= max(2, len(rows) / 2) and min(numbers) <= 1


def _name_column(header: list[str], body: Sequence[list[str]], number: int, path: Path) -> int:
    others = [column for column in range(max(map(len, body))) if column != number]
    words = [column for column in others if len(_numbers(body, column)) < len(body)] or others
    if len(words) == 1:
        return words[0]
    headings = [header[column] for column in words] if words[-1] < len(header) else []
    headed = find_column(_NAME_HEADINGS, headings)
    if headed is None:
        raise RobustgateError(
            f"{path} has {len(words)} columns that could be the names. Start it with a header "
            f"that calls one of them name. {_IF_SEPARATORS}"
        )
    return words[headed]


def _from_json(text: str, path: Path) -> list[object]:
    """A list, transformers' `id2label`, or torchvision's `class_to_idx`."""
    try:
        content = json.loads(text)
    except (ValueError, RecursionError):
        content = None
    if isinstance(content, list):
        return content
    if isinstance(content, dict) and content:
        if all(type(number) is int for number in content.values()):
            return _in_order([(number, name) for name, number in content.items()], path)
        if all(number.isdecimal() for number in content):
            return _in_order([(int(number), name) for number, name in content.items()], path)
    raise RobustgateError(
        f'{path} is not a JSON class list. Write ["cat", "dog"], {{"0": "cat", "1": "dog"}} or '
        '{"cat": 0, "dog": 1}.'
    )


def _in_order(pairs: Sequence[tuple[int, object]], path: Path) -> list[object]:
    ordered = sorted(pairs, key=lambda pair: pair[0])
    for expected, (number, name) in enumerate(ordered, start=int(ordered[0][0] == 1)):
        if number != expected:
            raise RobustgateError(
                f"{path} gives '{name}' the number {number}, where {expected} should come. Number "
                f"the classes without gaps or repeats. {_IF_NOT_NUMBERED}"
            )
    return [name for _, name in ordered]
