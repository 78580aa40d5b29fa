"""The cache of finished shards. Entries are written atomically and verified when read."""

import logging
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from robustgate.errors import RobustgateError
from robustgate.results.table import read_table, write_table

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class ShardCache:
    home: Path

    def get(self, key: str) -> pa.Table | None:
        path = self._path(key)
        if not path.exists():
            return None
        try:
            return read_table(path)
        except RobustgateError:
            logger.warning("The cache entry %s is damaged. Measuring it again.", path)
            return None

    def put(self, key: str, table: pa.Table) -> None:
        write_table(table, self._path(key))

    def _path(self, key: str) -> Path:
        return self.home / "shards" / key[:2] / f"{key}.parquet"
