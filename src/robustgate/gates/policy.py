"""Policies: the YAML files in `gates/`."""

import re
from collections.abc import Mapping
from datetime import UTC, date, datetime
from pathlib import Path
from typing import Annotated, Literal, Self, get_args

from pydantic import Field, ValidationInfo, field_validator, model_validator

from robustgate.errors import RobustgateError, suggest
from robustgate.results.metrics import Metric, ceiling, lower_is_better, matching
from robustgate.spec.config import load_yaml
from robustgate.spec.numbers import Rate, Whole, parse_margin, parse_number, parse_rate
from robustgate.spec.params import Text
from robustgate.spec.records import Document, Record

Rule = Literal["min", "max", "max_drop", "max_rise", "max_negative_flips", "tolerance"]
Reference = Literal["baseline", "anchor"]
OnInconclusive = Literal["block", "warn"]
OnClassChange = Literal["block", "pass"]
MARGINS: tuple[Rule, ...] = ("max_drop", "max_rise", "max_negative_flips", "tolerance")


class Check(Record):
    metric: str
    slice: dict[str, str] = Field(default_factory=dict)  # `class` or a column, and its value
    min: float | None = None
    max: float | None = None
    max_drop: float | None = None
    max_rise: float | None = None
    max_negative_flips: float | None = None
    tolerance: float | None = None  # a loss that is proven to be larger has regressed
    against: Reference | None = None  # None: the baseline, and the anchor if there is one
    on_inconclusive: OnInconclusive | None = None

    @field_validator(*get_args(Rule), mode="before")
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

    @field_validator("slice", mode="before")
    @classmethod
    def _one_value_each(cls, chosen: object) -> object:
        if not isinstance(chosen, dict) or not all(
            type(value) in (str, int, bool, date) for value in chosen.values()
        ):
            raise ValueError(
                'should give one value for each column, such as {class: cat} or {camera: "*"}.'
            )
        return {str(column).casefold(): str(value) for column, value in chosen.items()}

    @model_validator(mode="after")
    def _can_be_met(self) -> Self:
        if not self.rules:
            raise ValueError(
                "has no limit. Add min, max, max_drop, max_rise, max_negative_flips or tolerance."
            )
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError("has min above max, so nothing can pass. Swap them.")
        if self.main_margin and (self.tolerance or 0) > self.rules[self.main_margin]:
            raise ValueError(
                f"has a tolerance above its {self.main_margin}, so one loss would have to be both "
                f"allowed and refused. Lower the tolerance to {self.main_margin} or less."
            )
        if self.against and not self.margins:
            raise ValueError("has against, but no margin to compare by. Add one, or remove it.")
        return self

    @property
    def rules(self) -> dict[Rule, float]:
        """`tolerance` is a rule by itself only where there is no margin for it to go with."""
        limits = {rule: getattr(self, rule) for rule in get_args(Rule)}
        limits["tolerance"] = None if self.main_margin else self.tolerance
        return {rule: limit for rule, limit in limits.items() if limit is not None}

    @property
    def main_margin(self) -> Rule | None:
        """The one against a loss. A check may also have the other, to hold a figure in a band."""
        rules: list[Rule] = ["max_drop", "max_rise"]
        by_harm = reversed(rules) if lower_is_better(self.metric) else rules
        return next((rule for rule in by_harm if getattr(self, rule) is not None), None)

    @property
    def margins(self) -> list[Rule]:
        return [rule for rule in self.rules if rule in MARGINS]


class Waiver(Record):
    """Lets one model through one check, for a while."""

    check: Text  # a check's metric as the policy has it, or one finding's name
    reason: str
    fingerprint: str
    expires: date  # its last day, in UTC

    @field_validator("reason")
    @classmethod
    def _says_something(cls, reason: str) -> str:
        if not reason.strip():
            raise ValueError("is empty. Say why this regression is accepted.")
        return " ".join(reason.split())

    @field_validator("fingerprint", mode="before")
    @classmethod
    def _whole(cls, fingerprint: object) -> str:
        if not re.fullmatch("[0-9a-f]{64}", text := str(fingerprint).strip().lower()):
            raise ValueError(f"is '{fingerprint}'. Copy the candidate's 64 digits from its report.")
        return text

    @field_validator("expires", mode="before")
    @classmethod
    def _a_day(cls, day: object) -> date:
        try:
            return date.fromisoformat(str(day))
        except ValueError:
            raise ValueError(f"is '{day}'. Write the last day as YEAR-MONTH-DAY.") from None

    @property
    def expired(self) -> bool:
        return self.expires < datetime.now(UTC).date()


class Policy(Document):
    confidence: Annotated[Rate, Field(ge=0.5, lt=1)] = 0.95
    on_inconclusive: OnInconclusive = "block"
    # A card, a source, git:REF, a models:/ URI, or "none". By default, a project's first release.
    anchor: Text | None = None
    on_added_class: OnClassChange = "pass"
    on_dropped_class: OnClassChange = "block"
    calibrated_on: Annotated[Whole, Field(ge=2)] | None = None  # so many equally good models
    checks: tuple[Check, ...]
    waivers: tuple[Waiver, ...] = ()

    @field_validator("checks", mode="before")
    @classmethod
    def _checks_something(cls, checks: object) -> object:
        if not checks:
            raise ValueError(
                "is empty, so every model would pass. "
                "Add a check, such as {metric: clean/top1, min: 70%}."
            )
        return checks

    @field_validator("waivers", mode="before")
    @classmethod
    def _none_left(cls, waivers: object) -> object:
        return () if waivers is None else waivers

    @model_validator(mode="after")
    def _anchor_is_used(self) -> Self:
        if not self.named_anchor and any(check.against == "anchor" for check in self.checks):
            raise ValueError("has a check against the anchor, but names none. Add anchor: CARD.")
        if self.named_anchor and not self.has_margins_for_an_anchor:
            raise ValueError("names an anchor, but no margin applies to it. Add one, or remove it.")
        return self

    @property
    def named_anchor(self) -> str | None:
        return self.anchor if self.anchor and self.anchor.casefold() != "none" else None

    @property
    def has_margins_for_an_anchor(self) -> bool:
        return any(check.margins and check.against != "baseline" for check in self.checks)

    @property
    def columns(self) -> list[str]:
        """Those of a label file that its checks slice by."""
        return sorted({name for check in self.checks for name in check.slice} - {"class"})

    def expand(
        self, metrics: Mapping[str, Metric], origin: str, *, has_baseline: bool
    ) -> list[tuple[str, Check]]:
        """Each check, once for every metric that it names. One that cannot be run is an error."""
        expanded = []
        for position, check in enumerate(self.checks):
            place = f"{origin}: checks[{position}]"
            if not (names := metrics_of(check, metrics)):
                raise RobustgateError(
                    f"{place}.metric is '{check.metric}', which is not measured. "
                    f"{suggest(check.metric, metrics)} If it is spelt right, add it to the suite."
                )
            if check.margins and check.against != "anchor" and not has_baseline:
                raise RobustgateError(
                    f"{place} has {check.margins[0]}, which needs a baseline, and there is none. "
                    "Give a baseline, or use a policy that has only min and max."
                )
            others = [name for name in names if not metrics[name].definition.is_accuracy]
            if check.max_negative_flips is not None and others:
                raise RobustgateError(
                    f"{place} has max_negative_flips, but {others[0]} does not count right "
                    "answers. Put it on a top1 or top5 metric."
                )
            for name in names:
                _require_fallible(check, name, place)
            expanded += [(name, check) for name in names]
        return expanded


def metrics_of(check: Check, metrics: Mapping[str, Metric]) -> list[str]:
    """Without labels, a margin on top1 under noise is taken to be on consistency."""
    names = matching(check.metric, metrics)
    is_about_a_change = check.min is None and check.max is None and check.max_negative_flips is None
    if names or not (is_about_a_change and check.metric.endswith("/top1")):
        return names
    return matching(check.metric.removesuffix("top1") + "consistency", metrics)


def _require_fallible(check: Check, metric: str, place: str) -> None:
    """Refuse a rule that no worse model could fail, whatever the baseline."""
    if metric.endswith("/chance_aupr"):
        raise RobustgateError(
            f"{place} checks {metric}, which depends on the photos alone. Check aupr instead."
        )
    lower = lower_is_better(metric)
    opposites = {"min": "max", "max_drop": "max_rise"}
    wrong = opposites if lower else {high: low for low, high in opposites.items()}
    for rule, limit in check.rules.items():
        if wrong.get(rule) in check.rules:  # the far end of a band
            continue
        if rule in wrong:
            raise RobustgateError(
                f"{place} has {rule}, but {'lower' if lower else 'higher'} is better for "
                f"{metric}, so it would stop only gains. Write {wrong[rule]}."
            )
        if limit <= 0 if rule == "min" else limit >= ceiling(metric):
            raise RobustgateError(
                f"{place}.{rule} is {limit:g}, which every value of {metric} meets. Tighten it, "
                "or remove it."
            )


def load_policy(path: Path) -> Policy:
    return load_yaml(path, Policy, "policy")
