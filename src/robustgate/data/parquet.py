"""Photos inside Parquet files, as the Hugging Face hub keeps them, seen as a folder."""

import csv
import json
import posixpath
import re
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from robustgate.data.file_kinds import PHOTOS, has_suffix, is_photo
from robustgate.errors import RobustgateError, gist, listing
from robustgate.storage.cache.in_use import cache_entry
from robustgate.storage.cache.writing import is_intact, with_receipt
from robustgate.storage.files import digest

PARQUET = ".parquet"
LABELS = "labels.csv"  # made from the other columns, so that they are read as any label file's are

# As in test-00000-of-00004-5f3a.parquet, part-0.parquet and 0000.parquet.
_SHARD_NUMBER = re.compile(
    r"(\d+-of-\d+.*|(?<![^\W_])(0\d*|\d{1,3}|\d{5})|(?<=part.)\d+.*)?\.parquet$"
)
_ROWS_AT_ONCE = 64


def parquet_files(location: Path) -> list[Path]:
    """A file, those that match a pattern such as `test-*.parquet`, or a folder of nothing else."""
    if not location.is_dir():
        if location.suffix.lower() != PARQUET:
            return []
        return [location] if location.is_file() else sorted(location.parent.glob(location.name))
    shards = sorted(location.glob(f"*{PARQUET}"))
    if any(shards and (path.is_dir() or is_photo(path.name)) for path in location.glob("[!.]*")):
        return []
    splits = sorted({_SHARD_NUMBER.sub("", shard.name).rstrip("-_.") for shard in shards})
    if len(splits) > 1:
        raise RobustgateError(
            f"{location} has the Parquet files of {listing(splits)}. Name one of them, as in "
            f"{location.name}/{splits[0]}*{PARQUET}."
        )
    return shards


class _Row(NamedTuple):
    shard: Path
    number: int  # within its shard


class ParquetPhotos:
    """Only the photos that are asked for are written out, and only into the cache."""

    def __init__(self, find_shards: Callable[[], list[Path]], shown: str) -> None:
        self._find_shards, self._shown = find_shards, shown

    @cached_property
    def root(self) -> Path:
        states = ((str(shard), shard.stat()) for shard in self._shards)
        stamps = [(name, own.st_size, own.st_mtime_ns, own.st_ctime_ns) for name, own in states]
        return cache_entry("data", f"parquet-{digest(stamps)[:16]}")

    def paths(self, under: str = "") -> list[str]:
        return [path for path in self._rows if path.startswith(under)]

    def fetch(self, paths: Collection[str]) -> None:
        self.refresh([path for path in paths if not (self.root / path).exists()])

    def refresh(self, paths: Collection[str]) -> None:
        if LABELS in paths:
            self._write_labels()
        missing = [path for path in paths if path != LABELS and not is_intact(self.root / path)]
        for shard in self._shards if missing else ():
            rows = ((self._rows.get(path), path) for path in missing)
            self._write_photos(shard, {r.number: p for r, p in rows if r and r.shard == shard})

    @cached_property
    def _shards(self) -> list[Path]:
        return self._find_shards()

    @cached_property
    def _rows(self) -> dict[str, _Row]:
        """By a path that starts with the row's number, since names may be missing or repeated."""
        rows: dict[str, _Row] = {}
        for shard in self._shards:
            with self._open(shard) as (file, column):
                names = [None] * file.metadata.num_rows
                if "path" in _members(file.schema_arrow.field(column)):
                    names = file.read([f"{column}.path"]).flatten().column(0).to_pylist()
            for number, name in enumerate(names):
                own = re.sub(r"[^\w.-]", "_", posixpath.basename(name or ""))[-100:]
                end = f"-{own}" if has_suffix(own, PHOTOS) else ".jpg"
                rows[f"{len(rows):07}{end}"] = _Row(shard, number)
        return rows

    def _write_labels(self) -> None:
        records: list[dict[str, Any]] = []
        for shard in self._shards:
            with self._open(shard) as (file, _):
                records += _plain_columns(file)
        headings = list(dict.fromkeys(heading for record in records for heading in record))
        with (
            with_receipt(self.root / LABELS) as path,
            path.open("w", encoding="utf-8", newline="") as table,
        ):
            writer = csv.writer(table)
            writer.writerow(["path", *(f"{h}_" if h.casefold() == "path" else h for h in headings)])
            for photo, record in zip(self._rows, records, strict=True):
                writer.writerow([photo, *(record.get(heading) for heading in headings)])

    def _write_photos(self, shard: Path, wanted: dict[int, str]) -> None:
        with self._open(shard) as (file, column):
            end = 0
            for group in range(file.num_row_groups):
                start, end = end, end + file.metadata.row_group(group).num_rows
                if not any(number in wanted for number in range(start, end)):
                    continue
                batches = file.iter_batches(_ROWS_AT_ONCE, [group], [column])
                cells = (cell for batch in batches for cell in batch.column(0))
                for number, cell in enumerate(cells, start):
                    content = cell.as_py() if number in wanted else None
                    if content := content["bytes"] if isinstance(content, dict) else content:
                        with with_receipt(self.root / wanted[number]) as path:
                            path.write_bytes(content)

    @contextmanager
    def _open(self, shard: Path) -> Iterator[tuple[pq.ParquetFile, str]]:
        """With the name of the column that has the photos."""
        try:
            with pq.ParquetFile(shard) as file:
                columns = [field.name for field in file.schema_arrow if _holds_files(field)]
                if len(columns) != 1:
                    raise RobustgateError(
                        f"{self._shown} must have one column with each photo's bytes, and has "
                        f"{listing(columns) or 'none'}. Save it with only that one; or if it has "
                        "paths and labels, save it as a CSV file."
                    )
                yield file, columns[0]
        except pa.ArrowException as error:
            raise RobustgateError(
                f"{shard.name} is not a whole Parquet file ({gist(error)}). Fetch it again, as "
                "with git lfs pull."
            ) from None


def _members(field: pa.Field) -> list[str]:
    return [member.name for member in field.type] if pa.types.is_struct(field.type) else []


def _holds_files(field: pa.Field) -> bool:
    return "bytes" in _members(field) or field.type in (pa.binary(), pa.large_binary())


def _plain_columns(file: pq.ParquetFile) -> list[dict[str, Any]]:
    """Each row's numbers and words, with the names of the hub's `ClassLabel` columns."""
    schema = file.schema_arrow
    plain = [f.name for f in schema if not (_holds_files(f) or pa.types.is_nested(f.type))]
    records: list[dict[str, Any]] = file.read(plain).to_pylist()
    stated = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    for column, feature in stated.get("info", {}).get("features", {}).items():
        if column in plain and (names := feature.get("names")):
            by_number = dict(enumerate(names))  # the hub's -1 is a hidden label, so it gets none
            for record in records:
                record[column] = by_number.get(record[column])
    return records
