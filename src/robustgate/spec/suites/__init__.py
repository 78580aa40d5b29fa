"""Suites: which conditions to measure. The built-in ones are the YAML files beside this one."""

import re
from pathlib import Path
from typing import Annotated, TypeVar

from pydantic import AfterValidator, Field, field_validator

from robustgate.errors import RobustgateError, suggest
from robustgate.spec.config import as_path, load_yaml
from robustgate.spec.numbers import LinfBudget, Whole
from robustgate.spec.records import Document, Record

BUILT_IN = {path.stem: path for path in sorted(Path(__file__).parent.glob("*.yaml"))}

T = TypeVar("T")


def _distinct(items: tuple[T, ...]) -> tuple[T, ...]:
    if not items:
        raise ValueError("is empty. List at least one, or leave the section out.")
    for position, item in enumerate(items):
        if item in items[:position]:
            raise ValueError(f"has {item!r} twice. Remove one.")
    return items


Count = Annotated[Whole, Field(ge=1)]
Names = Annotated[tuple[str, ...], AfterValidator(_distinct)]
Severity = Annotated[Whole, Field(ge=1, le=5)]


class CorruptionSection(Record):
    names: Names
    severities: Annotated[tuple[Severity, ...], AfterValidator(_distinct)] = (1, 2, 3, 4, 5)
    per_image: Count | None = None
    images: Count | None = None


class SystemSection(Record):
    decoders: Names = ()
    resizers: Names = ()
    per_image: Count | None = None
    images: Count | None = None


class Budget(Record):
    linf: LinfBudget


class AttackSection(Record):
    names: Names
    budgets: Annotated[dict[str, Budget], Field(min_length=1)]
    steps: Annotated[Count, Field(le=10_000)] = 20
    images: Count | None = None

    @field_validator("budgets")
    @classmethod
    def _one_segment(cls, budgets: dict[str, Budget]) -> dict[str, Budget]:
        for name in budgets:
            if not re.fullmatch(r"[\w-]+", name):
                raise ValueError(
                    f"has the name '{name}', which cannot be part of a metric's name. "
                    "Use letters, digits, '-' and '_'."
                )
        return budgets


class Suite(Document):
    """`clean` always runs. A family that is left out does not."""

    corruption: CorruptionSection | None = None
    system: SystemSection | None = None
    attack: AttackSection | None = None


def load_suite(suite: str) -> Suite:
    """A built-in suite by its name, or a suite file by its path."""
    path = BUILT_IN.get(suite) or as_path(suite)
    if re.fullmatch(r"\w+", suite) and not path.is_file():
        raise RobustgateError(
            f"There is no suite named '{suite}'. {suggest(suite, BUILT_IN)} "
            "The path of a suite file works too."
        )
    return load_yaml(path, Suite, "suite")
