"""Files of class names, as people type them and as training tools write them."""

import csv
import json
import re
from collections.abc import Sequence
from pathlib import Path

from robustgate.errors import RobustgateError
from robustgate.spec.config import read_text

_MAX_MIB = 16
_SEPARATORS = "\t;|,"
_NUMBERED = (
    re.compile(r'"?(?P<number>\d+)"?\s*[\s;|,:]\s*(?P<name>["\w].*)'),
    # Not after a mere space, since `grade 1` is a name.
    re.compile(r'(?P<name>.+?)\s*[\t;|,:]\s*"?(?P<number>\d+)"?'),
)


def read_class_file(path: Path) -> list[object]:
    """The names, in the order of the model's outputs."""
    text = read_text(path, "class list", _MAX_MIB)
    if path.suffix.lower() == ".json":
        return _from_json(text, path)
    lines = [_trimmed(line) for line in text.splitlines()]
    lines = [line for line in lines if line and not line.startswith("# ")]
    if len(lines) == 1:
        separator = next((mark for mark in _SEPARATORS if mark in lines[0]), ",")
        cells = next(csv.reader(lines, delimiter=separator, skipinitialspace=True))
        return [cell.strip() for cell in cells]
    return _by_number(lines, path) or [_unquoted(line) for line in lines]


def title_hint(classes: Sequence[str], outputs: int) -> str:
    """Nothing tells a title from a name, until there is one name too many."""
    return f" If '{classes[0]}' is a title, remove it." if len(classes) == outputs + 1 else ""


def _trimmed(line: str) -> str:
    """Without a spreadsheet's empty columns. A separator alone is an empty row."""
    return line.strip().rstrip(_SEPARATORS + " ")


def _unquoted(name: str) -> str:
    return name[1:-1].replace('""', '"') if re.fullmatch('".+"', name) else name


def _by_number(lines: Sequence[str], path: Path) -> list[object] | None:
    """Lines such as `0 cat` or `cat,0`. What stands above them is a title or a header."""
    for pattern in _NUMBERED:
        rows = [pattern.fullmatch(line) for line in lines]
        body = rows[next((place for place, row in enumerate(rows) if row), len(rows)) :]
        pairs = [(int(row["number"]), _unquoted(row["name"])) for row in body if row]
        # Where most lines have no number, or none is the first, they are names such as `50 km/h`.
        if len(pairs) == len(body) >= max(2, len(lines) - 2) and min(pairs)[0] <= 1:
            return _in_order(pairs, path)
    return None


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
                "the classes without gaps or repeats. If the numbers are part of the names, list "
                "the names in the card."
            )
    return [name for _, name in ordered]
