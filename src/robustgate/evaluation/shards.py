"""Shards: the cells that the cache lacks, cut into the units that an executor runs."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from robustgate.data.manifest import Photo
from robustgate.evaluation.photo_sets import OpenSource
from robustgate.families import families
from robustgate.spec.conditions import CLEAN, Condition

# A run that is stopped loses at most this many photos' work.
SHARD_IMAGES = 50


class Task(NamedTuple):
    """A cell as one model must answer it."""

    role: str  # which of the evaluator's models
    key: str  # with the photo's hash, it finds the row among that model's
    source: str
    position: int
    photo: Photo
    condition: Condition
    label: int | None  # an index into this model's classes, if the photo has one
    outputs: tuple[int, ...] | None  # those that the logits are restricted to

    @property
    def is_attack(self) -> bool:
        return self.condition.family == "attack"

    @property
    def input_condition(self) -> Condition:
        """An attack starts from the clean input."""
        return CLEAN if self.is_attack else self.condition

    def photo_under(self, condition: str) -> str:
        """For an error."""
        return f"{self.photo.path} of {self.source} ({condition})"


class Shard(NamedTuple):
    """All the models' tasks on a few photos, each of which is decoded once."""

    root: Path  # where the photos' files are
    tasks: list[Task]


def cost(conditions: Iterable[Condition]) -> int:
    """In forward passes, for one image under each. An attack's are a rough estimate."""
    return sum(families()[condition.family].passes(condition) for condition in conditions)


def most_cost(conditions: Iterable[Condition]) -> int:
    """What `cost` can come to at most."""
    return sum(families()[condition.family].most_passes(condition) for condition in conditions)


def shard_cost(shard: Shard) -> int:
    return cost(task.condition for task in shard.tasks)


def cut_shards(tasks: Iterable[Task], opener: OpenSource) -> list[Shard]:
    """This also fetches the photos that are not on this machine yet."""
    by_source: defaultdict[str, list[Task]] = defaultdict(list)
    for task in tasks:
        by_source[task.source].append(task)
    shards = []
    for source, own in by_source.items():
        files = opener(source).files
        files.fetch({task.photo.path for task in own})
        blocks: defaultdict[int, list[Task]] = defaultdict(list)
        for task in own:
            blocks[task.position // SHARD_IMAGES].append(task)
        shards += [Shard(files.root.absolute(), blocks[number]) for number in sorted(blocks)]
    return shards


def for_workers(shards: Sequence[Shard]) -> list[Shard]:
    """Dearest first, so that no worker is left with a long one at the end.

    Attacks go by themselves. They take far longer than the rest, which would wait for them.
    """
    parts = (
        Shard(shard.root, [task for task in shard.tasks if task.is_attack == attacks])
        for shard in shards
        for attacks in (False, True)
    )
    return sorted((part for part in parts if part.tasks), key=shard_cost, reverse=True)
