"""Slices: the photos of one class, or with one value in a column of the label file."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from robustgate.errors import RobustgateError, suggest
from robustgate.results.metrics import Metric
from robustgate.results.results import Results

CLASS = "class"


class Slice(NamedTuple):
    name: str
    images: tuple[str, ...]


def cut_slices(
    chosen: Mapping[str, str], metric: Metric, results: Results, place: str
) -> list[Slice]:
    """One slice for each combination of values that fits, among the photos that `metric` has."""
    columns = {column: _values(column, metric, results, place) for column in chosen}
    outcomes = results.outcomes
    measured = {
        outcomes.images[p] for c in metric.conditions for p in outcomes.answers[c.name].photo
    }
    fitting = {
        column: _fitting(column, chosen[column], set(values.values()), place)
        for column, values in columns.items()
    }
    members: defaultdict[str, list[str]] = defaultdict(list)
    for image in next(iter(columns.values())):
        own = {column: fitting[column].get(values.get(image)) for column, values in columns.items()}
        if None not in own.values():
            members[", ".join(f"{column}={value}" for column, value in own.items())].append(image)
    slices = [Slice(name, tuple(members[name])) for name in sorted(members)]
    slices = [piece for piece in slices if not measured.isdisjoint(piece.images)]
    if not slices:
        raise RobustgateError(
            f"{place} has none of the photos that its metric was measured on. "
            "Use more photos, or another slice."
        )
    return slices


def _values(column: str, metric: Metric, results: Results, place: str) -> Mapping[str, str]:
    """By image. A photo that has not yet had the metric's own conditions may get them later."""
    first, provenance = metric.conditions[0], results.provenance
    if column == CLASS:
        family = [c for c in provenance.conditions if c.family == first.family]
        images, classes = results.outcomes.images, provenance.model.classes
        return {
            images[photo]: classes[label]
            for condition in ([first] if first.family == "dataset" else family)
            for rows in [results.outcomes.answers[condition.name]]
            for photo, label in zip(rows.photo.tolist(), rows.label.tolist(), strict=True)
            if label >= 0
        }
    data = provenance.photos_of(first)
    if column not in data.columns:
        hint = suggest(column, [CLASS, *data.columns])
        raise RobustgateError(
            f"{place} names '{column}', which is not a column of {data.source}. {hint} "
            "Columns come from a label file. For the pipeline's results, run this in the "
            "project's root, with the photos and labels that were measured."
        )
    return data.columns[column]


def _fitting(column: str, pattern: str, values: set[str], place: str) -> dict[str | None, str]:
    """The values that fit, each with the name of its slice. `*` is any text.

    A model's classes are distinct however alike they look. A column is typed by hand, so its
    spellings of one word, such as rear and Rear, are one slice.
    """
    if column == CLASS and pattern in values:
        return {pattern: pattern}
    wanted = re.compile(".*".join(map(re.escape, _folded(pattern).split("*"))), re.DOTALL)
    found = sorted(value for value in values if wanted.fullmatch(_folded(value)))
    if not found:
        hint = suggest(pattern, sorted(values)) if values else "Remove the slice."
        raise RobustgateError(
            f"{place}.{column} is '{pattern}', which none of the photos has. {hint}"
        )
    if column == CLASS:
        return {value: value for value in found}
    # The last spelling names the slice: the policy's if the photos have it, else the lower case.
    names = {_folded(value): value for value in (*found, *({pattern} & values))}
    return {value: names[_folded(value)] for value in found}


def _folded(text: str) -> str:
    return " ".join(unicodedata.normalize("NFC", text).casefold().split())
