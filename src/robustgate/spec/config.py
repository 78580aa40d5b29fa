"""Reading the files that people write: cards, suites, policies and params."""

import json
import math
import re
from copy import deepcopy
from functools import lru_cache
from itertools import chain
from pathlib import Path
from typing import TypeVar

from pydantic import ValidationError
from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from robustgate.errors import RobustgateError, gist, suggest
from robustgate.spec.records import Record, explain

R = TypeVar("R", bound=Record)

_MAX_EXPANDED = 2 << 20
# What these keys list are names, so 001, 1.10, 1e3, true, null and dates stay as they were typed.
_NAME_LISTS = ("classes", "slice")
_CORRECT_IT = "Correct the YAML there."
# By a part of the parser's own words.
_REMEDIES = {
    "'\\t'": "Indent with spaces.",
    "escape": "Put a Windows path in single quotes, or write it with /.",
    "hexdecimal": "Put a Windows path in single quotes, or write it with /.",
    "duplicate key": "Keep one.",
    "alias": "Put a value that starts with * in quotes.",
}


def read_text(path: Path, what: str, max_mib: int) -> str:
    """A text file in any form of Unicode. Older encodings look alike, so none is guessed."""
    if not path.is_file():
        neighbours = sorted(str(other) for other in path.parent.glob("*") if other.is_file())
        similar = [other for other in neighbours if other.endswith(path.suffix or ".yaml")]
        hint = suggest(str(path), similar) if similar else "Check the path."
        raise RobustgateError(f"There is no {what} at {path}. {hint}")
    if path.stat().st_size > max_mib << 20:
        raise RobustgateError(f"{path} is over {max_mib} MiB, too large for a {what}. Check it.")
    raw = path.read_bytes()
    try:
        return raw.decode(json.detect_encoding(raw))
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise RobustgateError(f"{path}: line {line} is not UTF-8. Save it as UTF-8.") from None


def load_yaml(path: Path, record: type[R], what: str) -> R:
    """Parse YAML 1.2, as DVC does, and validate it."""
    text = read_text(path, what, record.MAX_MIB)
    return validate(deepcopy(_parse(text, str(path), what)), record, str(path))


@lru_cache(maxsize=8)  # a card with 20,000 classes takes seconds, and a command reads it often
def _parse(text: str, origin: str, what: str) -> object:
    # No-break spaces come with text pasted from web pages, and YAML reads them as letters.
    text = text.replace("\N{NO-BREAK SPACE}", " ")
    yaml = YAML(typ="safe", pure=True)
    try:
        tree = yaml.compose(text)
        if tree and _expanded_size(tree, {}) > max(_MAX_EXPANDED, 2 * len(text)):
            raise RobustgateError(
                f"{origin} is over {_MAX_EXPANDED >> 20} MiB with its aliases (*name) written "
                f"out, too large for a {what}. Use fewer, and none inside its own anchor."
            )
        _keep_names_as_typed(tree)
        values = tree and yaml.constructor.construct_document(tree)
    except MarkedYAMLError as error:
        line = error.problem_mark.line + 1
        problem = str(error.problem).split(" with value")[0]
        remedy = next((say for sign, say in _REMEDIES.items() if sign in problem), _CORRECT_IT)
        fault = _stray_line(text, line) or f"line {line}: {problem}. {remedy}"
        raise RobustgateError(f"{origin}, {fault}") from None
    except (YAMLError, ValueError, TypeError, RecursionError) as error:
        raise RobustgateError(f"{origin} is not valid YAML: {gist(error)}. Correct it.") from None
    if values is None:
        raise RobustgateError(f"{origin} is empty. Write the {what} in it.")
    if isinstance(values, str) and (stray := _stray_line(text, len(text))):
        raise RobustgateError(f"{origin}, {stray}")
    return values


def _expanded_size(node: Node, sizes: dict[int, float]) -> float:
    """In characters. Each node is visited once, however many aliases it has."""
    if id(node) not in sizes:
        sizes[id(node)] = math.inf  # what an alias inside its own anchor comes to
        if isinstance(node, ScalarNode):
            sizes[id(node)] = 1 + len(node.value)
        else:
            children = chain(*node.value) if isinstance(node, MappingNode) else node.value
            sizes[id(node)] = 1 + sum(_expanded_size(child, sizes) for child in children)
    return sizes[id(node)]


def _keep_names_as_typed(node: Node | None, key: object = None) -> None:
    if key == "options":  # a factory's arguments, which are its own to interpret
        return
    children = []
    if isinstance(node, MappingNode):
        children = [(name.value, value) for name, value in node.value]
    elif isinstance(node, SequenceNode):
        children = [(None, item) for item in node.value]
    for name, child in children:
        if key in _NAME_LISTS and isinstance(child, ScalarNode) and child.value:
            child.tag = "tag:yaml.org,2002:str"
        _keep_names_as_typed(child, key if name == "<<" else name)


def _stray_line(text: str, last: int) -> str | None:
    """YAML reads a title, or `key = value`, as the start of a long text, and fails further on."""
    for number, line in enumerate(text.splitlines()[:last], start=1):
        if line.startswith(("{", "[")):  # JSON, whose lines follow no such rule
            return None
        if re.match(r"[\w`=*]", line) and not re.search(r":(\s|$)", line):
            return (
                f"line {number} is not a `key: value` line. Put a colon and a space after a key, "
                "and # before a title or a note."
            )
    return None


def validate(values: object, record: type[R], origin: str) -> R:
    try:
        return record.model_validate(values)
    except ValidationError as error:
        raise RobustgateError(explain(error, origin)) from None


def as_path(text: str) -> Path:
    """A path as typed in a config file, which may have been written on Windows."""
    return Path(text.replace("\\", "/")).expanduser()
