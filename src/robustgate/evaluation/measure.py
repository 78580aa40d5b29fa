"""Turning shards into rows. A photo is decoded once for all the shards that need it."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow as pa

from robustgate.attacks import rough_cost
from robustgate.evaluation.feeding import FEEDS
from robustgate.evaluation.inputs import Inputs, make_inputs
from robustgate.evaluation.shards import Shard, Task
from robustgate.evaluation.workers import prefetch, single_threaded_libraries
from robustgate.models.batching import Batcher
from robustgate.models.predictor import Predictor
from robustgate.progress import Advance
from robustgate.results.table import Prediction, Row, to_table
from robustgate.spec.arrays import Pixels
from robustgate.spec.conditions import CLEAN, Condition

if TYPE_CHECKING:
    from robustgate.evaluation.attacking import Attacker

_SEQUENCE_COST = 31  # forward passes, for the estimate of time left

# A prediction for each frame, by condition and the photo's hash; empty where a decoder failed.
Answers = dict[tuple[str, str], list[Prediction]]


def cost(shards: Sequence[Shard]) -> int:
    """The total that `Measurer.advance` will have been given once these shards are done."""
    passes = sum(_passes(job) for block in _blocks(shards) for job in _jobs(block))
    attacked = (task for shard in shards if shard.family == "attack" for task in shard.tasks)
    return passes + sum(rough_cost(c) for task in attacked for c in task.conditions)


@dataclass(frozen=True)
class Measurer:
    predictor: Predictor
    roots: Mapping[str, Path]  # where each source's files are
    seed: int
    batch_size: int
    workers: int
    advance: Advance

    def run(self, shards: Sequence[Shard]) -> Iterator[tuple[Shard, pa.Table]]:
        """Yield each shard's rows as soon as they are complete."""
        blocks = [(block, _jobs(block)) for block in _blocks(shards)]
        all_jobs = (job for _, jobs in blocks for job in jobs)
        with (
            single_threaded_libraries(),
            closing(prefetch(self._prepare, all_jobs, self.workers)) as prepared,
        ):
            for block, jobs in blocks:
                answers, crops = self._score(jobs, islice(prepared, len(jobs)), block[0].classes)
                for shard in sorted(block, key=lambda shard: shard.family == "attack"):
                    attack = shard.family == "attack"
                    rows = self._attack(shard, answers, crops) if attack else _rows(shard, answers)
                    yield shard, to_table(list(rows))

    def _prepare(self, job: Task) -> Inputs:
        content = job.photo.read(self.roots[job.source])
        return make_inputs(content, job.conditions, self.predictor.info.preprocess, self.seed)

    def _score(
        self, jobs: list[Task], prepared: Iterator[Inputs], classes: Sequence[int] | None
    ) -> tuple[Answers, dict[str, Pixels]]:
        """The answers that need only forward passes, and each photo's clean crop."""
        slots: dict[tuple[str, str], list[int]] = {}
        crops: dict[str, Pixels] = {}

        def images() -> Iterator[Pixels]:
            offset = 0
            for job, inputs in zip(jobs, prepared, strict=True):
                for name, frames in inputs.frames.items():
                    slots[name, job.photo.sha256] = [offset + frame for frame in frames]
                if CLEAN.name in inputs.frames:
                    crops[job.photo.sha256] = inputs.images[inputs.frames[CLEAN.name][0]]
                offset += len(inputs.images)
                yield from inputs.images
                self.advance(_passes(job))

        predictions: list[Prediction] = []
        for logits in FEEDS[self.predictor.device](self.predictor, images(), self._batcher):
            predictions += self.predictor.rank(logits, classes)
        return {key: [predictions[slot] for slot in slots[key]] for key in slots}, crops

    def _attack(self, shard: Shard, answers: Answers, crops: dict[str, Pixels]) -> Iterator[Row]:
        from robustgate.evaluation.arena import Target

        targets = [
            Target(position, sha256, task.label or 0, crops[sha256], answers[CLEAN.name, sha256][0])
            for position, task in enumerate(shard.tasks)
            for sha256 in [task.photo.sha256]
        ]
        attacked = self._attacker.run(targets, shard.tasks[0].conditions)
        for position, task in enumerate(shard.tasks):
            for condition in task.conditions:
                prediction, flag = attacked[condition.name][position]
                yield Row(task.image, condition.name, task.label, prediction, flag=flag)

    @cached_property
    def _batcher(self) -> Batcher:
        return Batcher(self.batch_size)

    @cached_property
    def _attacker(self) -> "Attacker":
        from robustgate.evaluation.attacking import Attacker

        return Attacker(self.predictor, self.seed, self.batch_size, self.advance)


def _blocks(shards: Sequence[Shard]) -> list[list[Shard]]:
    blocks: defaultdict[tuple[str, int], list[Shard]] = defaultdict(list)
    for shard in shards:
        blocks[shard.block].append(shard)
    return [blocks[block] for block in sorted(blocks)]


def _jobs(block: list[Shard]) -> list[Task]:
    """For each file, all the inputs that the block needs. Attacks start from the clean one."""
    wanted: defaultdict[str, dict[Condition, None]] = defaultdict(dict)
    tasks = {}
    for shard in block:
        for task in shard.tasks:
            tasks[task.photo.sha256] = task
            conditions = (CLEAN,) if shard.family == "attack" else task.conditions
            wanted[task.photo.sha256] |= dict.fromkeys(conditions)
    return [replace(task, conditions=tuple(wanted[sha256])) for sha256, task in tasks.items()]


def _passes(job: Task) -> int:
    return sum(_SEQUENCE_COST if c.family == "perturbation" else 1 for c in job.conditions)


def _rows(shard: Shard, answers: Answers) -> Iterator[Row]:
    for task in shard.tasks:
        for condition in task.conditions:
            frames = answers[condition.name, task.photo.sha256]
            for frame, prediction in enumerate(frames) if frames else [(0, None)]:
                yield Row(task.image, condition.name, task.label, prediction, frame)
