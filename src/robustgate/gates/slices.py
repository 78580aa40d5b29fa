"""Slices: the photos of one class, or with one value in a column of the label file."""

import re
from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from robustgate.errors import RobustgateError, suggest
from robustgate.results.metrics import Metric
from robustgate.results.provenance import DataSummary
from robustgate.results.results import Results
from robustgate.spec.conditions import Condition
from robustgate.spec.spelling import folded

CLASS = "class"

_MOST_VALUES, _LEAST_PHOTOS_PER_VALUE = 12, 10
_PERSONAL_HEADING = re.compile(
    r"^group$|\b(id|name|user|patient|person|customer|owner|email|author)s?\b"
)
_PERSONAL_VALUE = re.compile(r"\d{3}|@")


class Slice(NamedTuple):
    name: str
    images: tuple[str, ...]
    observations: int
    of_class: str | None = None  # if it is a whole class
    only_class: str | None = None  # if it has no photo of another


def cut_slices(
    chosen: Mapping[str, str],
    metric: Metric,
    results: Results,
    place: str,
    likely_classes: Mapping[str, str] | None,
) -> list[Slice]:
    """One slice for each combination of values that fits, among the photos that `metric` has.

    `likely_classes` stand in for the labels of data that has none.
    """
    first = metric.conditions[0]
    data = results.provenance.photos_of(first)
    classes = likely_classes if likely_classes is not None and data.unlabelled else None
    if CLASS in chosen and classes == {}:  # nothing had to be measured
        return []
    columns = {
        column: (classes or classes_of(results, first))
        if column == CLASS
        else _column(column, data, place)
        for column in chosen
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
    measured = _measured(metric, results)
    slices = []
    for name, images in sorted(members.items()):
        if not measured.isdisjoint(images):
            observations = len({data.groups.get(image, image) for image in images})
            only = columns[CLASS][images[0]] if CLASS in chosen else None
            whole = only if len(chosen) == 1 else None
            slices.append(Slice(name, tuple(images), observations, whole, only))
    if not slices:
        raise RobustgateError(
            f"{place} has none of the photos that its metric was measured on. "
            "Use more photos, or another slice."
        )
    return slices


def classes_of(results: Results, condition: Condition) -> dict[str, str]:
    """By image, for the photos that the condition's family is measured on."""
    provenance = results.provenance
    if listed := provenance.photos_of(condition).photos:
        return {image: name for image, name in listed if name is not None}
    family = [c for c in provenance.conditions if c.family == condition.family]
    images, classes = results.outcomes.images, provenance.model.classes
    return {
        images[photo]: classes[label]
        for own in ([condition] if condition.family == "dataset" else family)
        for rows in [results.outcomes.answers[own.name]]
        for photo, label in zip(rows.photo.tolist(), rows.label.tolist(), strict=True)
        if label >= 0
    }


def _measured(metric: Metric, results: Results) -> set[str]:
    """The photos that have the metric's conditions, or that a sequential run may give them."""
    provenance, outcomes, first = results.provenance, results.outcomes, metric.conditions[0]
    if listed := provenance.photos_of(first).photos:
        (plan,) = (plan for plan in provenance.families if plan.family == first.family)
        return {image for image, _ in listed[: plan.images]}
    return {outcomes.images[p] for c in metric.conditions for p in outcomes.answers[c.name].photo}


def _column(column: str, data: DataSummary, place: str) -> Mapping[str, str]:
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
    wanted = re.compile(".*".join(map(re.escape, folded(pattern).split("*"))), re.DOTALL)
    found = sorted(value for value in values if wanted.fullmatch(folded(value)))
    if not found:
        hint = suggest(pattern, sorted(values)) if values else "Remove the slice."
        raise RobustgateError(
            f"{place}.{column} is '{pattern}', which none of the photos has. {hint}"
        )
    if column == CLASS:
        return {value: value for value in found}
    # The last spelling names the slice: the policy's if the photos have it, else the lower case.
    names = {folded(value): value for value in (*found, *({pattern} & values))}
    return {value: names[folded(value)] for value in found}


def categories(columns: Mapping[str, Mapping[str, str]]) -> list[str]:
    """The columns to slice by unasked, such as a camera or a light.

    A slice's value is shown in reports, so those that look like ids or addresses are left out.
    """
    chosen = []
    for name, values in columns.items():
        distinct = set(map(folded, values.values()))
        is_few = 1 < len(distinct) <= min(_MOST_VALUES, len(values) / _LEAST_PHOTOS_PER_VALUE)
        is_personal = _PERSONAL_HEADING.search(name.replace("_", " "))
        if is_few and not is_personal and not any(map(_PERSONAL_VALUE.search, distinct)):
            chosen.append(name)
    return chosen
