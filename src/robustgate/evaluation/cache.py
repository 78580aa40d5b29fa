"""The cache of finished shards. Entries are written atomically and verified when read."""

import logging
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from robustgate.errors import RobustgateError
from robustgate.results.table import read_seal, read_table, write_table
from robustgate.storage.cache.in_use import cache_entry
from robustgate.storage.cache.writing import writing_to

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class ShardCache:
    home: Path

    def get(self, key: str) -> pa.Table | None:
        path = self._path(key)
        if not path.exists():
            return None
        try:
            table = read_table(path)
            if read_seal(path) == key:  # or it is whole, but another shard's
                return table
        except (RobustgateError, OSError):
            pass
        logger.warning("The cache entry %s is damaged. Measuring it again.", path)
        return None

    def put(self, key: str, table: pa.Table) -> None:
        with writing_to(self.home):
            write_table(table, self._path(key), seal=key)

    def _path(self, key: str) -> Path:
        return cache_entry("shards", f"{key[:2]}/{key}.parquet", self.home)
