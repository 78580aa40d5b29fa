"""The built-in suites, which are the YAML files beside this one, and what sections share."""

import re
from pathlib import Path
from typing import Annotated, TypeVar

from pydantic import AfterValidator, BeforeValidator, Field

from robustgate.spec.numbers import Whole
from robustgate.spec.records import Record

BUILT_IN = {path.stem: path for path in sorted(Path(__file__).parent.glob("*.yaml"))}

T = TypeVar("T")


def distinct(items: tuple[T, ...]) -> tuple[T, ...]:
    if not items:
        raise ValueError("is empty. List at least one, or leave the section out.")
    for position, item in enumerate(items):
        if item in items[:position]:
            raise ValueError(f"has {item!r} twice. Remove one.")
    return items


def _one_segment(name: str) -> str:
    if not re.fullmatch(r"[\w-]+", name):
        raise ValueError("cannot be part of a metric's name. Use letters, digits, '-' and '_'.")
    return name


Count = Annotated[Whole, Field(ge=1)]
Names = Annotated[tuple[str, ...], AfterValidator(distinct)]
Segment = Annotated[str, BeforeValidator(str), AfterValidator(_one_segment)]


class Section(Record):
    images: Count | None = None
    recorded: Count | None = None


class RotatedSection(Section):
    per_image: Count | None = None
    complete: Annotated[Whole, Field(ge=0)] = 0
