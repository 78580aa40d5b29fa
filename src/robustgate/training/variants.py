"""From a study to its variants, and the comparisons among them that answer its questions."""

import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from robustgate.errors import RobustgateError
from robustgate.models.declarations import Declaration, declare
from robustgate.spec.cards import Card
from robustgate.spec.config import as_path, load_yaml, validate
from robustgate.spec.recipes import Recipe
from robustgate.spec.studies import RESOLUTION, Search, Study
from robustgate.storage.credentials import hide_credentials
from robustgate.storage.files import digest


class Variant(NamedTuple):
    levels: Mapping[str, str]  # by factor
    sample: Mapping[str, float]  # by dimension of the search space

    @property
    def title(self) -> str:
        return ", ".join(f"{key}={value}" for key, value in {**self.levels, **self.sample}.items())

    @property
    def folder(self) -> str:
        """Readable, and the same on any file system."""
        name = self.title.replace(", ", "+").replace("=", "-")
        safe = re.sub(r"[^a-z0-9_.+-]", "_", name.lower())[:100]
        return safe if safe == name else f"{safe}-{digest(name)[:8]}"


class Contrast(NamedTuple):
    """An effect: a weighted sum of the variants' scores, whose weights add up to zero."""

    factor: str
    change: str
    among: str
    weights: Sequence[float]


def variants_of(study: Study) -> list[Variant]:
    first = {factor: next(iter(levels)) for factor, levels in study.factors.items()}
    if study.design == "grid":
        every = itertools.product(*study.factors.values())
        mixes = [dict(zip(first, levels, strict=True)) for levels in every]
    else:
        mixes = [first]
        mixes += [first | {f: level} for f in first for level in list(study.factors[f])[1:]]
    samples = _samples(study.search) if study.search else [{}]
    return [Variant(levels, sample) for levels in mixes for sample in samples]


def recipe_for(study: Study, variant: Variant, path: Path) -> Recipe:
    """Paths in it start from the folder of `path`, the study's file."""
    keys: dict[str, Any] = {}
    setters: dict[str, str] = {}
    for factor, level in variant.levels.items():
        for key, value in study.factors[factor][level].items():
            if key == "seed" or setters.setdefault(key, factor) != factor:
                raise RobustgateError(
                    f"{path}: both {setters.get(key, 'seeds')} and {factor} set {key}. "
                    "Leave it to one."
                )
            keys[key] = value
    origin = f"{path}, for {hide_credentials(variant.title)}"
    return validate(_base(study, origin, path.parent) | keys, Recipe, origin)


def model_for(recipe: Recipe, variant: Variant, root: Path) -> Declaration:
    declared = declare(recipe.model, root)
    options = dict(variant.sample)
    if not options:
        return declared
    if recipe.supernet:
        raise RobustgateError(
            "The study has a search, but its recipe has a supernet, which has a space of its own. "
            "Remove one, or use robustgate supernet sample."
        )
    card = declared.card.model_dump(exclude_none=True)
    if RESOLUTION in options:
        card["preprocess"]["size"] = options.pop(RESOLUTION)
    card["options"] |= options
    origin = f"{declared.origin} with {variant.title}"
    return declared.model_copy(update={"card": validate(card, Card, origin), "origin": origin})


def contrasts(study: Study, variants: Sequence[Variant]) -> Iterator[Contrast]:
    for factor, levels in study.factors.items():
        first, *others = levels
        for level in others:
            change = f"{level} against {first}"
            for among, kept in _subsets(study, variants, factor):
                sides = np.array(
                    [[v.levels[factor] == one for v in variants] for one in (level, first)]
                )
                new, old = (side / side.sum() for side in sides & kept)
                yield Contrast(factor, change, among, new - old)
    if study.search:
        slopes = np.linalg.pinv(_design([variant.sample for variant in variants]))[1:]
        for dimension, weights in zip(study.search.space, slopes, strict=True):
            yield Contrast(dimension, "for each doubling", "all", weights)


def _subsets(study: Study, variants: Sequence[Variant], factor: str) -> Iterator[tuple[str, Any]]:
    """The variants over which a factor's effect is averaged: all, then each level of another."""
    others = {name: list(levels) for name, levels in study.factors.items() if name != factor}
    if study.design == "one_at_a_time":
        yield "the base", [all(v.levels[f] == others[f][0] for f in others) for v in variants]
        return
    yield "all", [True] * len(variants)
    for other, levels in others.items():
        for level in levels:
            yield f"{other}={level}", [variant.levels[other] == level for variant in variants]


def _base(study: Study, origin: str, root: Path) -> dict[str, Any]:
    if not isinstance(study.recipe, str):
        return study.recipe
    path = root / as_path(study.recipe)
    if path.parent.resolve() != root.resolve():
        raise RobustgateError(
            f"{origin}: the paths in {path} would start from another folder than the study's. "
            "Put the two side by side."
        )
    return load_yaml(path, Recipe, "recipe").model_dump(exclude_unset=True)


def _samples(search: Search) -> list[dict[str, float]]:
    """Distinct points. Asking for more keeps those that there were."""
    rng, found = np.random.default_rng(search.seed), dict[tuple[float, ...], None]()
    while len(found) < search.samples:
        found[tuple(values[rng.integers(len(values))] for values in search.space.values())] = None
    samples = [dict(zip(search.space, point, strict=True)) for point in found]
    if np.linalg.matrix_rank(_design(samples)) <= len(search.space):
        raise RobustgateError(
            f"These {search.samples} samples cannot tell the search's dimensions apart. "
            "Raise search.samples."
        )
    return samples


def _design(samples: Sequence[Mapping[str, float]]) -> Any:
    return np.array([[1, *np.log2(list(sample.values()))] for sample in samples])
