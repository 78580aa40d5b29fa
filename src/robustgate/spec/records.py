"""The base of every record, and the JSON files that robustgate writes for itself."""

import re
import reprlib
from collections.abc import Collection
from pathlib import Path
from typing import Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, ValidationError, field_validator, model_validator
from pydantic_core import ErrorDetails

from robustgate.errors import RobustgateError, suggest
from robustgate.storage.files import digest, write_json

FORMAT_VERSION = 1


class Record(BaseModel):
    """Frozen, and strict about keys. Validators word their errors to follow the key's name."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)
    MAX_MIB: ClassVar[int] = 1  # of a YAML file that holds one

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, values: Any) -> Any:
        # A newer format may have new keys; its version is then the error worth showing.
        if isinstance(values, dict) and values.get("format_version", 1) == FORMAT_VERSION:
            for key in values:
                if key not in cls.model_fields:
                    raise ValueError(_unknown(str(key), cls.model_fields))
        return values

    def plain(self) -> dict[str, Any]:
        return self.model_dump(mode="json")

    def digest(self) -> str:
        """Defaults are left out, so that a later release can add a key and keep stored hashes."""
        return digest(self.model_dump(mode="json", exclude_defaults=True))


class Document(Record):
    """A record that is a whole file, and so carries the version of its format."""

    format_version: int = FORMAT_VERSION

    @field_validator("format_version")
    @classmethod
    def _known_format(cls, version: int) -> int:
        if version != FORMAT_VERSION:
            raise ValueError(
                f"is {version}, but this robustgate reads format {FORMAT_VERSION}. "
                "Upgrade robustgate."
            )
        return version

    def write(self, path: Path) -> None:
        write_json(path, self.plain())

    @classmethod
    def read(cls, path: Path, remedy: str) -> Self:
        """Read what `write` wrote. `remedy` says how to make the file again."""
        try:
            return cls.model_validate_json(path.read_bytes())
        except (FileNotFoundError, NotADirectoryError):
            raise RobustgateError(f"{path} is missing. {remedy}") from None
        except ValidationError as error:
            raise RobustgateError(f"{explain(error, str(path))} {remedy}") from None


def _unknown(key: str, known: Collection[str]) -> str:
    """Inside braces, YAML makes a key of whatever stands between two commas."""
    if re.fullmatch(r"\d+ ?%?", key):
        return "has a comma inside a number. Write it like 0.02 or 1000."
    name = re.split("[:=; ]", key)[0]
    if name != key and name in known:
        return f"has no colon and space after '{name}'. Write `{name}: value`."
    return f"has the unknown key '{key}'. {suggest(key, known)}"


def explain(error: ValidationError, file: str) -> str:
    """The first fault, as a sentence that names the file, the place and the value."""
    fault = error.errors()[0]
    steps = (f"[{step}]" if isinstance(step, int) else f".{step}" for step in fault["loc"])
    place = "".join(steps).lstrip(".").removesuffix(".[key]")
    return f"{file}: {place} {_predicate(fault)}" if place else f"{file} {_predicate(fault)}"


_SHAPES = {
    "dict_type": "a mapping of `key: value` lines",
    "model_type": "a mapping of `key: value` lines",
    "tuple_type": "a list, such as [a, b]",
}


def _predicate(fault: ErrorDetails) -> str:
    kind, value = fault["type"], reprlib.repr(fault["input"])
    if kind == "value_error":
        return str(fault["ctx"]["error"])
    if kind == "missing":
        return "is missing. Add it."
    if kind == "json_invalid":
        return "is not valid JSON."
    if fault["input"] is None:
        return "is empty. Give it a value."
    if kind in _SHAPES:
        return f"is {value}, but it should be {_SHAPES[kind]}."
    expected = fault["msg"].split(", unable to")[0].partition(" ")[2]
    return f"is {value}, but it {expected}."
