"""Suites: which conditions to measure. The built-in ones are the YAML files beside this one."""

import re
from pathlib import Path
from typing import Annotated, TypeVar

from pydantic import AfterValidator, BeforeValidator, Field, field_validator

from robustgate.errors import RobustgateError, suggest
from robustgate.spec.config import as_path, load_yaml
from robustgate.spec.numbers import LinfBudget, Number, Whole
from robustgate.spec.records import Document, Record
from robustgate.spec.urls import SourceText

BUILT_IN = {path.stem: path for path in sorted(Path(__file__).parent.glob("*.yaml"))}
STANDARD_CANVAS = 224

T = TypeVar("T")


def _distinct(items: tuple[T, ...]) -> tuple[T, ...]:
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
Names = Annotated[tuple[str, ...], AfterValidator(_distinct)]
Segment = Annotated[str, BeforeValidator(str), AfterValidator(_one_segment)]
Severity = Annotated[Whole, Field(ge=1, le=5)]


class Section(Record):
    images: Count | None = None


class RotatedSection(Section):
    per_image: Count | None = None
    complete: Annotated[Whole, Field(ge=0)] = 0


class CorruptionSection(RotatedSection):
    names: Names
    severities: Annotated[tuple[Severity, ...], AfterValidator(_distinct)] = (1, 2, 3, 4, 5)
    source: SourceText | None = None


class PerturbationSection(RotatedSection):
    names: Names
    source: SourceText | None = None


class SystemSection(RotatedSection):
    decoders: Names = ()
    resizers: Names = ()


class Budget(Record):
    linf: LinfBudget | None = None
    l2: Number | None = None
    l1: Number | None = None


class AttackSection(Section):
    names: Names = ()
    transfer: dict[Segment, str] = Field(default_factory=dict)  # a name, and its surrogate's card
    budgets: Annotated[dict[Segment, Budget], Field(min_length=1)]
    steps: Annotated[Count, Field(le=10_000)] = 20
    queries: Annotated[Count, Field(le=100_000)] = 5000
    worst_only: bool = False


class DatasetSection(Section):
    sources: Annotated[dict[Segment, SourceText], Field(min_length=1)]


class Suite(Document):
    """`clean` always runs. A family that is left out does not."""

    canvas: Annotated[Whole, Field(ge=16, le=STANDARD_CANVAS)] = STANDARD_CANVAS
    corruption: CorruptionSection | None = None
    perturbation: PerturbationSection | None = None
    system: SystemSection | None = None
    attack: AttackSection | None = None
    dataset: DatasetSection | None = None

    @field_validator("corruption", "perturbation", "system", "attack", "dataset", mode="before")
    @classmethod
    def _not_left_blank(cls, section: object) -> object:
        if section is None:
            raise ValueError("is empty. Say what to measure, or remove the line.")
        return section


def load_suite(suite: str) -> Suite:
    """A built-in suite by its name, or a suite file by its path."""
    path = BUILT_IN.get(suite) or as_path(suite)
    if re.fullmatch(r"\w+", suite) and not path.is_file():
        raise RobustgateError(
            f"There is no suite named '{suite}'. {suggest(suite, BUILT_IN)} "
            "The path of a suite file works too."
        )
    return load_yaml(path, Suite, "suite")
