"""Policies: the YAML files in `gates/`."""

from collections.abc import Mapping
from datetime import date
from pathlib import Path
from typing import Annotated, Literal, Self, get_args

from pydantic import Field, ValidationInfo, field_validator, model_validator

from robustgate.errors import RobustgateError, suggest
from robustgate.results.metrics import Metric, ceiling, matching
from robustgate.spec.config import load_yaml
from robustgate.spec.numbers import Rate, parse_margin, parse_number, parse_rate
from robustgate.spec.records import Document, Record

Rule = Literal["min", "max", "max_drop", "max_rise", "max_negative_flips"]
Reference = Literal["baseline", "anchor"]
OnInconclusive = Literal["block", "warn"]
MARGINS: tuple[Rule, ...] = ("max_drop", "max_rise", "max_negative_flips")


class Check(Record):
    metric: str
    min: float | None = None
    max: float | None = None
    max_drop: float | None = None
    max_rise: float | None = None
    max_negative_flips: float | None = None
    on_inconclusive: OnInconclusive | None = None

    @field_validator("min", "max", "max_drop", "max_rise", mode="before")
    @classmethod
    def _in_the_metrics_unit(cls, value: object, info: ValidationInfo) -> float:
        if value is None:
            raise ValueError("is empty. Give it a value, or remove it.")
        most = ceiling(info.data.get("metric", ""))
        if most == 1:
            return parse_margin(value) if info.field_name in MARGINS else parse_rate(value)
        if (number := parse_number(value)) > most:
            raise ValueError(f"is {value}, but the metric is at most {most:g}. For percent, add %.")
        return number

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


class Waiver(Record):
    check: str
    reason: str
    fingerprint: str
    expires: date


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
        self, metrics: Mapping[str, Metric], origin: str, *, has_baseline: bool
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
            margin = next((rule for rule in MARGINS if rule in check.rules), None)
            if margin and not has_baseline:
                raise RobustgateError(
                    f"{place} has {margin}, which needs a baseline, and there is none. "
                    "Give a baseline, or use a policy that has only min and max."
                )
            if margin and (whole := [name for name in names if not metrics[name].per_photo]):
                raise RobustgateError(
                    f"{place} has {margin}, but {whole[0]} is not a mean over photos, so it "
                    "cannot be compared photo by photo. Use min or max for it."
                )
            expanded += [(name, check) for name in names]
        return expanded


def load_policy(path: Path) -> Policy:
    return load_yaml(path, Policy, "policy")
