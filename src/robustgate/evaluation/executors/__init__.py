"""Executors map shards to rows. Where they do it changes neither the rows nor their cache keys."""

from collections.abc import Generator, Mapping, Sequence
from pathlib import Path
from typing import Protocol

import pyarrow as pa

from robustgate.evaluation.shards import Shard
from robustgate.progress import Advance

Measured = Generator[tuple[Shard, pa.Table], None, None]


class Executor(Protocol):
    """Made for one model and one `Settings`. It loads nothing until it is run."""

    def run(self, shards: Sequence[Shard], roots: Mapping[str, Path], advance: Advance) -> Measured:
        """Yield each of `shards` with its rows, in any order, as soon as they are complete.

        `roots` has the folder of each source's files, and `advance` is given `cost(shards)` in all.
        """
