"""Turning shards into rows. A photo is decoded once for all the shards that need it."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import pyarrow as pa

from robustgate.evaluation.inputs import Inputs, make_inputs
from robustgate.evaluation.plan import Shard, Task
from robustgate.evaluation.progress import Advance
from robustgate.evaluation.subject import Subject
from robustgate.evaluation.workers import prefetch, single_threaded_libraries
from robustgate.models.preprocess import to_batch
from robustgate.results.table import Prediction, Row, to_table
from robustgate.spec.arrays import Pixels
from robustgate.spec.conditions import CLEAN, Condition

# Roughly how many forward passes one attack row costs. Only the estimate of time left uses it.
_ATTACK_COST = 10

Answers = dict[tuple[str, str], Prediction | None]  # by condition, and the photo's hash


def cost(shards: Sequence[Shard]) -> int:
    """The total that `Measurer.advance` will have been given once these shards are done."""
    passes = sum(len(job.conditions) for block in _blocks(shards) for job in _jobs(block))
    return passes + _ATTACK_COST * sum(shard.rows for shard in shards if shard.family == "attack")


@dataclass(frozen=True)
class Measurer:
    subject: Subject
    root: Path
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
                answers, crops = self._score(jobs, islice(prepared, len(jobs)))
                for shard in sorted(block, key=lambda shard: shard.family == "attack"):
                    if shard.family == "attack":
                        answers |= self._attack(shard, answers, crops)
                    yield shard, _rows(shard, answers)

    def _prepare(self, job: Task) -> Inputs:
        preprocess = self.subject.model.preprocess
        return make_inputs(job.photo.read(self.root), job.conditions, preprocess, self.seed)

    def _score(
        self, jobs: list[Task], prepared: Iterator[Inputs]
    ) -> tuple[Answers, dict[str, Pixels]]:
        """The answers that need only forward passes, and each photo's clean crop."""
        slots: dict[tuple[str, str], int | None] = {}
        crops: dict[str, Pixels] = {}

        def images() -> Iterator[Pixels]:
            offset = 0
            for job, inputs in zip(jobs, prepared, strict=True):
                for name, index in inputs.index.items():
                    slots[name, job.photo.sha256] = None if index is None else offset + index
                if (clean := inputs.index.get(CLEAN.name)) is not None:
                    crops[job.photo.sha256] = inputs.images[clean]
                offset += len(inputs.images)
                yield from inputs.images
                self.advance(len(job.conditions))

        predictions: list[Prediction] = []
        stream = images()
        while batch := list(islice(stream, self.batch_size)):
            predictions += self.subject.predict(to_batch(batch))
        answers = {key: None if slot is None else predictions[slot] for key, slot in slots.items()}
        return answers, crops

    def _attack(self, shard: Shard, answers: Answers, crops: dict[str, Pixels]) -> Answers:
        from robustgate.evaluation.attacking import Attacker, Target

        targets = []
        for task in shard.tasks:
            sha256 = task.photo.sha256
            clean = answers[CLEAN.name, sha256]
            assert clean is not None
            targets.append(Target(sha256, task.label, crops[sha256], clean))
        attacker = Attacker(
            self.subject, self.seed, self.batch_size, lambda rows: self.advance(rows * _ATTACK_COST)
        )
        found = attacker.run(targets, shard.tasks[0].conditions)
        return {(name, sha256): found[name][sha256] for name in found for sha256 in found[name]}


def _blocks(shards: Sequence[Shard]) -> list[list[Shard]]:
    blocks: defaultdict[int, list[Shard]] = defaultdict(list)
    for shard in shards:
        blocks[shard.block].append(shard)
    return [blocks[number] for number in sorted(blocks)]


def _jobs(block: list[Shard]) -> list[Task]:
    """For each photo, all the inputs that the block needs. Attacks start from the clean one."""
    wanted: defaultdict[str, dict[Condition, None]] = defaultdict(dict)
    tasks = {}
    for shard in block:
        for task in shard.tasks:
            tasks[task.photo.sha256] = task
            conditions = (CLEAN,) if shard.family == "attack" else task.conditions
            wanted[task.photo.sha256] |= dict.fromkeys(conditions)
    return [Task(task.photo, task.label, tuple(wanted[sha256])) for sha256, task in tasks.items()]


def _rows(shard: Shard, answers: Answers) -> pa.Table:
    return to_table(
        [
            Row(task.photo.path, c.name, task.label, answers[c.name, task.photo.sha256])
            for task in shard.tasks
            for c in task.conditions
        ]
    )
