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
        column: _fitting(chosen[column], set(values.values()), f"{place}.{column}")
        for column, values in columns.items()
    }
    members: defaultdict[str, list[str]] = defaultdict(list)
    for image in next(iter(columns.values())):
        own = {column: values.get(image) for column, values in columns.items()}
        if all(value in fitting[column] for column, value in own.items()):
            members[", ".join(f"{column}={value}" for column, value in own.items())].append(image)
    slices = [Slice(name, tuple(members[name])) for name in sorted(members)]
    if not (slices := [piece for piece in slices if not measured.isdisjoint(piece.images)]):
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
            "Columns come from a label file."
        )
    return data.columns[column]


def _fitting(pattern: str, values: set[str], place: str) -> set[str]:
    """`*` is any text. Letter case counts only where it tells two values apart."""
    if pattern in values:
        return {pattern}
    wanted = re.compile(".*".join(map(re.escape, _plain(pattern).split("*"))), re.DOTALL)
    if not (found := {value for value in values if wanted.fullmatch(_plain(value))}):
        hint = suggest(pattern, sorted(values)) if values else "Remove the slice."
        raise RobustgateError(f"{place} is '{pattern}', which none of the photos has. {hint}")
    return found


def _plain(text: str) -> str:
    return unicodedata.normalize("NFC", text).casefold()
