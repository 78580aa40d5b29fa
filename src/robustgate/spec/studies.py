"""Studies: a base recipe, the factors to vary, and how to evaluate each variant."""

import math
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from robustgate.spec.numbers import Whole
from robustgate.spec.recipes import Seed
from robustgate.spec.records import Document, Record
from robustgate.spec.suites import Count, Segment
from robustgate.spec.urls import SourceText

RESOLUTION = "resolution"
MOST_RUNS = 10_000


def _level_name(value: object) -> str:
    return {"True": "on", "False": "off"}.get(str(value), str(value))


def _spelt_out(factors: object) -> object:
    """`mixup: [off, 0.2]` is short for two levels that each set the key `mixup`."""
    if not isinstance(factors, dict):
        return factors
    spelt: dict[object, object] = {}
    for name, levels in factors.items():
        if not isinstance(levels, list | dict):
            spelt[name] = levels
            continue
        pairs = levels.items() if isinstance(levels, dict) else ((v, {name: v}) for v in levels)
        spelt[name] = named = {_level_name(level): keys or {} for level, keys in pairs}
        if len(named) < max(len(levels), 2):
            raise ValueError(f"needs two or more different levels of {name}, to compare.")
    return spelt


def _range(seeds: object) -> object:
    return list(range(min(seeds, MOST_RUNS + 1))) if type(seeds) is int else seeds


def _several(values: tuple[Any, ...]) -> tuple[Any, ...]:
    if len(set(values)) < max(len(values), 2):
        raise ValueError("needs two or more values, all different, to show any variation.")
    return values


Dimension = Annotated[tuple[Count | Annotated[float, Field(gt=0)], ...], AfterValidator(_several)]


class Evaluation(Record):
    data: SourceText
    images: Count | None = None
    suite: str = "pr"
    seed: Whole = 0


class Search(Record):
    space: Annotated[dict[Segment, Dimension], Field(min_length=1)]
    samples: Annotated[Count, Field(le=MOST_RUNS)]
    seed: Seed = 0

    @model_validator(mode="after")
    def _enough_to_tell_apart(self) -> Self:
        fewest, most = len(self.space) + 1, math.prod(map(len, self.space.values()))
        if not fewest <= self.samples <= most:
            raise ValueError(f"has {self.samples} samples. This space takes {fewest} to {most:,}.")
        return self


class Study(Document):
    recipe: str | dict[str, Any]  # a file, or its keys
    evaluate: Evaluation
    seeds: Annotated[tuple[Seed, ...], BeforeValidator(_range), AfterValidator(_several)] = (
        0,
        1,
        2,
    )
    # For each factor, each level's changes to the recipe. The rest are compared with the first.
    factors: Annotated[dict[Segment, dict[str, dict[str, Any]]], BeforeValidator(_spelt_out)] = (
        Field(default_factory=dict)
    )
    design: Literal["grid", "one_at_a_time"] = "grid"
    search: Search | None = None

    @model_validator(mode="after")
    def _varies_within_limits(self) -> Self:
        if not (self.factors or self.search):
            raise ValueError("varies nothing. Add factors, or a search.")
        counts = [len(levels) for levels in self.factors.values()]
        mixes = math.prod(counts) if self.design == "grid" else 1 + sum(counts) - len(counts)
        runs = mixes * (self.search.samples if self.search else 1) * len(self.seeds)
        if runs > MOST_RUNS:
            raise ValueError(
                f"has {runs:,} runs, and the limit is {MOST_RUNS:,}. Vary less, or set "
                "`design: one_at_a_time`."
            )
        return self
