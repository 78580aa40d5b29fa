"""The cache of rows, found by model, photo and condition.

A model's rows lie in files whose names start with the model's key, one file for each finished
shard. In them `image` is the photo's hash, `condition` is the cell's key, and there are no labels.
So any choice of cells, under any file names and labels, reuses any other.
"""

import json
import logging
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from robustgate.errors import RobustgateError
from robustgate.evaluation.shards import Task
from robustgate.families import SHARED_CODE
from robustgate.models.model import Model
from robustgate.results.table import (
    PASSES,
    SCHEMA,
    Row,
    read_seal,
    read_table,
    table_digest,
    to_table,
    write_table,
)
from robustgate.spec.run_config import ROWS, RunConfig
from robustgate.storage.cache.in_use import cache_entry
from robustgate.storage.cache.writing import writing_to
from robustgate.storage.files import digest
from robustgate.versions import code_version

logger = logging.getLogger(__name__)

Indices = NDArray[np.int64]


def model_key(model: Model, config: RunConfig) -> str:
    """A hash of what all a model's rows depend on."""
    scorer = model.torch_sha256 if config.runtime == "torch" else None
    return digest(
        model.info.fingerprint, scorer, config.settings(*ROWS), code_version(*SHARED_CODE)
    )


def to_cached(rows: Sequence[Row], passes: Sequence[Mapping[str, int]] | None = None) -> pa.Table:
    """`passes` has, for an attack's rows, the steps that each rests on."""
    steps = [None] * len(rows) if passes is None else [json.dumps(own) for own in passes]
    return to_table(rows).append_column(PASSES, pa.array(steps, PASSES.type))


class RowCache:
    """One model's rows. Files are written atomically, and verified when they are read."""

    def __init__(self, home: Path, key: str) -> None:
        self._home, self._key = home, key
        # By file: its photos and rows. A sequential test asks many times, and would read it again.
        self._files: dict[str, tuple[frozenset[str], pa.Table | None]] = {}

    def read(self, photos: Collection[str]) -> pa.Table:
        """The rows of every file that has any of these photos."""
        tables = [to_cached([])]
        for path in sorted((self._home / "shards" / self._key[:2]).glob(f"{self._key}.*.parquet")):
            held, table = self._files.get(path.name, (None, None))
            if held is None or (table is None and not held.isdisjoint(photos)):
                table = self._verified(path)
                held = frozenset(table["image"].unique().to_pylist())
                self._files[path.name] = held, None if held.isdisjoint(photos) else table
            if not held.isdisjoint(photos):
                self._use(path.name)
                tables.append(table)
        return pa.concat_tables(tables)

    def write(self, rows: pa.Table) -> None:
        path = self._use(f"{self._key}.{table_digest(rows)[:32]}.parquet")
        self._files.pop(path.name, None)
        with writing_to(self._home):
            write_table(rows, path, seal=self._key)

    def _use(self, name: str) -> Path:
        return cache_entry("shards", f"{self._key[:2]}/{name}", self._home)

    def _verified(self, path: Path) -> pa.Table:
        with suppress(RobustgateError, OSError):
            table = read_table(path, SCHEMA.append(PASSES))
            if read_seal(path) == self._key:  # or it is whole, but another model's
                return table
        if path.exists():  # or it has just been pruned
            logger.warning("The cache entry %s is damaged. Measuring it again.", path)
            with suppress(OSError):
                path.unlink()
        return to_cached([])


def locate(tasks: Sequence[Task], rows: pa.Table) -> tuple[Indices, Indices]:
    """Each task's first row, and how many frames follow from there: 0 if it has no row."""
    starts = np.flatnonzero(rows["frame"].to_numpy() == 0)
    frames = np.diff(starts, append=len(rows))
    photos = pa.array([task.photo.sha256 for task in tasks], pa.string()).dictionary_encode()
    keys = pa.array([task.key for task in tasks], pa.string()).dictionary_encode()

    def numbered(photo: pa.Array, key: pa.Array) -> pa.Array:
        """One number for each pair, which takes far less memory than the two hashes."""
        return pc.add(pc.multiply(photo.cast(pa.int64()), len(keys.dictionary)), key)

    held = numbered(
        pc.index_in(rows["image"], photos.dictionary),
        pc.index_in(rows["condition"], keys.dictionary),
    )
    found = pc.index_in(numbered(photos.indices, keys.indices), held.take(starts).combine_chunks())
    at = pc.fill_null(found, len(starts)).to_numpy()
    return np.append(starts, 0)[at], np.append(frames, 0)[at]
