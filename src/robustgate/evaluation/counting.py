"""The forward passes that rows took, counted alike whether they are new or cached."""

import json
from collections.abc import Sequence

import pyarrow as pa

from robustgate.attacks import TWIN_PASSES
from robustgate.evaluation.row_cache import locate
from robustgate.evaluation.shards import SHARD_IMAGES, Task
from robustgate.results.table import PASSES


def count_passes(tasks: Sequence[Task], rows: pa.Table, *, has_twin: bool) -> int:
    """One for each frame, and for attacks the steps that they took. `rows` are the cache's."""
    starts, frames = locate(tasks, rows)
    steps: dict[tuple[str, str], int] = {}
    attacks = [at for at, task in enumerate(tasks) if task.is_attack]
    for at, noted in zip(attacks, rows[PASSES.name].take(starts[attacks]).to_pylist(), strict=True):
        steps |= {(tasks[at].photo.sha256, step): n for step, n in json.loads(noted).items()}
    twin_passes = passes_for_twin(tasks) if has_twin else 0
    return int(frames.sum()) - len(attacks) + sum(steps.values()) + twin_passes


def passes_for_twin(tasks: Sequence[Task]) -> int:
    white_box = (task for task in tasks if task.is_attack and not task.condition.black_box)
    return TWIN_PASSES * len({task.position // SHARD_IMAGES for task in white_box})
