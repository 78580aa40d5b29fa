"""Policies: the YAML files in `gates/`."""

from collections.abc import Collection
from pathlib import Path
from typing import Annotated, Literal, Self, get_args

from pydantic import Field, ValidatorFunctionWrapHandler, field_validator, model_validator

from robustgate.errors import RobustgateError, suggest
from robustgate.results.metrics import matching
from robustgate.spec.config import load_yaml
from robustgate.spec.numbers import Margin, Rate
from robustgate.spec.records import Document, Record

Rule = Literal["min", "max", "max_drop", "max_rise"]
OnInconclusive = Literal["block", "warn"]
MARGINS: tuple[Rule, ...] = ("max_drop", "max_rise")


class Check(Record):
    metric: str
    min: Rate | None = None
    max: Rate | None = None
    max_drop: Margin | None = None
    max_rise: Margin | None = None
    on_inconclusive: OnInconclusive | None = None

    @field_validator("min", "max", "max_drop", "max_rise", mode="wrap")
    @classmethod
    def _not_left_blank(cls, value: object, handler: ValidatorFunctionWrapHandler) -> object:
        if value is None:
            raise ValueError("is empty. Give it a value, or remove it.")
        return handler(value)

    @model_validator(mode="after")
    def _can_be_met(self) -> Self:
        if not self.rules:
            raise ValueError("has no limit. Add min, max, max_drop or max_rise.")
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError("has min above max, so nothing can pass. Swap them.")
        return self

    @property
    def rules(self) -> dict[Rule, float]:
        limits = {rule: getattr(self, rule) for rule in get_args(Rule)}
        return {rule: limit for rule, limit in limits.items() if limit is not None}


class Policy(Document):
    confidence: Annotated[Rate, Field(ge=0.5, lt=1)] = 0.95
    on_inconclusive: OnInconclusive = "block"
    checks: tuple[Check, ...]

    @field_validator("checks", mode="before")
    @classmethod
    def _checks_something(cls, checks: object) -> object:
        if not checks:
            raise ValueError(
                "is empty, so every model would pass. "
                "Add a check, such as {metric: clean/top1, min: 70%}."
            )
        return checks

    def expand(
        self, metrics: Collection[str], origin: str, *, has_baseline: bool
    ) -> list[tuple[str, Check]]:
        """Each check, once for every metric that it names. One that cannot be run is an error."""
        expanded = []
        for position, check in enumerate(self.checks):
            place = f"{origin}: checks[{position}]"
            if not (names := matching(check.metric, metrics)):
                raise RobustgateError(
                    f"{place}.metric is '{check.metric}', which is not measured. "
                    f"{suggest(check.metric, metrics)} If it is spelt right, add it to the suite."
                )
            margins = [rule for rule in MARGINS if rule in check.rules]
            if margins and not has_baseline:
                raise RobustgateError(
                    f"{place} has {margins[0]}, which needs a baseline, and there is none. "
                    "Give a baseline, or use a policy that has only min and max."
                )
            expanded += [(name, check) for name in names]
        return expanded


def load_policy(path: Path) -> Policy:
    return load_yaml(path, Policy, "policy")
