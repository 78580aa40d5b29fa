"""Metrics. Each is the mean of one score per photo, so that the gate can pair photo with photo."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from robustgate.errors import RobustgateError
from robustgate.spec.conditions import CLEAN, Condition

Scores = NDArray[np.float64]  # one for each photo; NaN where the photo has none

HEADLINES = ("clean/top1", "corruption/top1", "system/top1", "attack/worst/*/top1")


@dataclass(frozen=True)
class Metric:
    """A photo scores the share of `conditions` under which it is classified rightly."""

    conditions: tuple[str, ...]
    top5: bool = False  # right means among the five best
    worst: bool = False  # all or nothing, on the photos that got every condition


def catalogue(conditions: Iterable[Condition]) -> dict[str, Metric]:
    """Every metric that these conditions give, each mean before its parts."""
    metrics: dict[str, Metric] = {}
    means: defaultdict[str, list[str]] = defaultdict(list)
    worst: defaultdict[str, list[str]] = defaultdict(list)
    for condition in conditions:
        name = condition.name
        if condition == CLEAN:
            metrics |= {"clean/top1": Metric((name,)), "clean/top5": Metric((name,), top5=True)}
            continue
        if condition.family == "attack":
            worst[f"attack/worst/{condition.level}"].append(name)
        else:
            means[condition.family].append(name)
            means[f"{condition.family}/{condition.kind}"].append(name)
        means[name].append(name)
    metrics |= {f"{group}/top1": Metric(tuple(names)) for group, names in means.items()}
    metrics |= {f"{group}/top1": Metric(tuple(names), worst=True) for group, names in worst.items()}
    return metrics


def matching(pattern: str, names: Iterable[str]) -> list[str]:
    """The metric names that fit a pattern, in which `*` stays within one segment."""
    depth = pattern.count("/")
    return [name for name in names if name.count("/") == depth and fnmatchcase(name, pattern)]


def headlines(metrics: dict[str, float]) -> dict[str, float]:
    return {name: metrics[name] for pattern in HEADLINES for name in matching(pattern, metrics)}


def mean_score(scores: Scores) -> float:
    """Rounded, so that a mean of means that is exactly at a threshold does not fall under it."""
    return round(float(np.nanmean(scores)), 12)


@dataclass(frozen=True)
class Outcomes:
    """The table as conditions-by-images matrices: 1 right, 0 wrong, NaN not measured."""

    images: list[str]
    conditions: dict[str, int]
    top1: NDArray[np.float32]
    top5: NDArray[np.float32]

    @classmethod
    def of(cls, table: pa.Table, conditions: Iterable[Condition]) -> Self:
        names = [condition.name for condition in conditions]
        images = pc.unique(table["image"])
        rows = pc.index_in(table["condition"], pa.array(names, pa.string()))
        if rows.null_count:
            raise RobustgateError("The table has conditions that its plan lacks. Evaluate again.")
        cells = (rows.to_numpy(), pc.index_in(table["image"], images).to_numpy())

        labels = table["label"].to_numpy()
        owners = np.repeat(np.arange(len(table)), pc.list_value_length(table["top5"]).to_numpy())
        in_top5 = np.zeros(len(table), bool)
        in_top5[owners[pc.list_flatten(table["top5"]).to_numpy() == labels[owners]]] = True

        top1, top5 = np.full((2, len(names), len(images)), np.nan, np.float32)
        top1[cells] = pc.fill_null(table["prediction"], -1).to_numpy() == labels
        top5[cells] = in_top5
        if np.count_nonzero(~np.isnan(top1)) != len(table):
            raise RobustgateError("The table has a row twice. Evaluate again.")
        return cls(images.to_pylist(), {name: row for row, name in enumerate(names)}, top1, top5)

    def scores(self, metric: Metric) -> Scores:
        matrix = self.top5 if metric.top5 else self.top1
        cells = matrix[[self.conditions[name] for name in metric.conditions]].astype(np.float64)
        if metric.worst:
            return np.asarray(cells.min(axis=0))
        with np.errstate(invalid="ignore"):  # 0 / 0 is the NaN of a photo that got none
            return np.asarray(np.nansum(cells, axis=0) / (~np.isnan(cells)).sum(axis=0))
