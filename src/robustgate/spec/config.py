"""Reading the files that people write: cards, suites, policies and params."""

import codecs
from pathlib import Path
from typing import TypeVar

from pydantic import ValidationError
from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from robustgate.errors import RobustgateError, gist, suggest
from robustgate.spec.records import Record, explain

R = TypeVar("R", bound=Record)


def read_text(path: Path, what: str, max_mib: int = 1) -> str:
    """A small text file, in UTF-8 or the UTF-16 that Windows PowerShell writes."""
    if not path.is_file():
        neighbours = sorted(str(other) for other in path.parent.glob("*") if other.is_file())
        similar = [other for other in neighbours if other.endswith(path.suffix or ".yaml")]
        hint = suggest(str(path), similar) if similar else "Check the path."
        raise RobustgateError(f"There is no {what} at {path}. {hint}")
    if path.stat().st_size > max_mib << 20:
        raise RobustgateError(f"{path} is over {max_mib} MiB, too large for a {what}. Check it.")
    raw = path.read_bytes()
    utf16 = raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        return raw.decode("utf-16" if utf16 else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise RobustgateError(f"{path}: line {line} is not UTF-8. Save it as UTF-8.") from None


def load_yaml(path: Path, record: type[R], what: str) -> R:
    """Parse YAML 1.2, as DVC does, and validate it."""
    # No-break spaces come with text pasted from web pages, and YAML reads them as letters.
    text = read_text(path, what).replace("\N{NO-BREAK SPACE}", " ")
    try:
        values = YAML(typ="safe", pure=True).load(text)
    except MarkedYAMLError as error:
        problem = str(error.problem).split(" with value")[0]
        remedy = "Indent with spaces." if "'\\t'" in problem else "Correct the YAML there."
        line = error.problem_mark.line + 1
        raise RobustgateError(f"{path}, line {line}: {problem}. {remedy}") from None
    except (YAMLError, ValueError, RecursionError) as error:
        raise RobustgateError(f"{path} is not valid YAML: {gist(error)}. Correct it.") from None
    if values is None:
        raise RobustgateError(f"{path} is empty. Write the {what} in it.")
    return validate(values, record, str(path))


def validate(values: object, record: type[R], origin: str) -> R:
    try:
        return record.model_validate(values)
    except ValidationError as error:
        raise RobustgateError(explain(error, origin)) from None


def as_path(text: str) -> Path:
    """A path as typed in a config file, which may have been written on Windows."""
    return Path(text.replace("\\", "/")).expanduser()
