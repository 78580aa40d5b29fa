"""The forward passes that `pr`'s rotation saves, for one width of the gate's own interval.

Width falls with the root of the number of photos, so the saving is the ratio of passes for each
photo over the squared ratio of widths. The photos are repeated until there are plenty.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow.parquet as pq
from numpy.typing import NDArray

import robustgate
from robustgate.evaluation.suites import plan_suite
from robustgate.spec.rotation import conditions_for

from .figures import Figure, percentages
from .grid import GRID
from .rig import MODELS, Rig

_PHOTOS, _REPEATS, _SEEDS = 200, 50, 5

Right = NDArray[np.float64]  # models by conditions by photos


def measure(rig: Rig) -> Iterator[Figure]:
    plan = plan_suite("pr", ["corruption/*"])[-1]
    names = [condition.name for condition in plan.conditions]
    right, index = _outcomes(rig, names), {name: at for at, name in enumerate(names)}
    photos = np.arange(_REPEATS * right.shape[2]) % right.shape[2]
    full = right.mean(axis=1)[:, photos]
    rotated = []
    for seed in range(_SEEDS):
        given = (conditions_for(plan, position, seed) for position in range(len(photos)))
        turns = np.array([[index[condition.name] for condition in own] for own in given])
        rotated.append(right[:, turns, photos[:, None]].mean(axis=2))
    yield Figure(
        "Fewer passes for one interval width on `corruption/top1`, ResNet-18 against -50",
        [len(names) / plan.turns * (_width(full) / _width(scores)) ** 2 for scores in rotated],
        "x",
        must=5,
        aim=7,
        ours=f"`pr`, {plan.turns} for each photo: top-1 {percentages(rotated[0].mean(axis=1))}",
        peer=f"all {len(names)}: top-1 {percentages(full.mean(axis=1))}",
    )


def _width(scores: NDArray[np.float64]) -> float:
    test = robustgate.paired_test(scores[0], scores[1], max_drop=0.03)
    return test.upper - test.lower


def _outcomes(rig: Rig, names: list[str]) -> Right:
    """The original generator's, where the data has them. Measuring takes 30,000 passes."""
    if not (stored := rig.data / "reference/paired-outcomes.parquet").is_file():
        rigs = (replace(rig, model=model) for model in MODELS.values())
        return np.stack([own.ours(_PHOTOS, GRID).results.outcomes.right(names) for own in rigs])
    rows = pq.read_table(stored).to_pandas()
    rows["condition"] = "corruption/" + rows["corruption"] + "/" + rows["severity"].astype(str)
    grid = rows.pivot(index="condition", columns="path").loc[names]
    return np.stack([grid[model] == grid["label"] for model in MODELS]).astype(np.float64)
