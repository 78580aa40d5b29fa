"""`predictions.parquet`: a row for each (image, condition, frame)."""

import hashlib
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from robustgate.errors import RobustgateError, gist
from robustgate.spec.records import FORMAT_VERSION
from robustgate.storage.files import replacing

_FORMAT_KEY = b"robustgate.format_version"
_DIGEST_KEY = b"robustgate.sha256"
_SEAL_KEY = b"robustgate.provenance_sha256"
_DIGESTS: dict[int, str] = {}  # by the id of a table, which is immutable, for as long as it lives

SCHEMA = pa.schema(
    [
        ("image", pa.string()),
        ("condition", pa.string()),
        ("frame", pa.int32()),
        ("label", pa.int32()),
        ("prediction", pa.int32()),
        ("top5", pa.list_(pa.field("element", pa.int32()))),
        ("confidence", pa.float32()),
        ("flag", pa.string()),
    ]
)
# The cache's rows also say what work an attack's row rests on: JSON, with each step's passes.
PASSES = pa.field("passes", pa.string())


# On an attack's row: a sign of gradient masking on that photo, or that the surrogate got it wrong.
Flag = Literal[
    "random_output",
    "softmax_output",
    "saturated_output",
    "zero_gradient",
    "misleading_gradient",
    "surrogate_wrong",
]


class Prediction(NamedTuple):
    # Best first, and shorter for a model with fewer classes. None where one ties with the sixth.
    top5: Sequence[int | None]
    confidence: float  # the softmax probability of the best class
    tied: bool = False  # the best two scores are equal

    @property
    def best(self) -> int | None:
        """A tie is no answer, or the order of the classes would decide whether it is right."""
        return None if self.tied else self.top5[0]


class Row(NamedTuple):
    image: str
    condition: str
    label: int | None  # None for an outlier
    prediction: Prediction | None  # None where a decoder could not read the file
    frame: int = 0
    flag: Flag | None = None


def to_table(rows: Sequence[Row]) -> pa.Table:
    answers = [row.prediction for row in rows]
    columns = [
        [row.image for row in rows],
        [row.condition for row in rows],
        [row.frame for row in rows],
        [row.label for row in rows],
        [answer.best if answer else None for answer in answers],
        [answer.top5 if answer else [] for answer in answers],
        [answer.confidence if answer else None for answer in answers],
        [row.flag for row in rows],
    ]
    return pa.table(columns, schema=SCHEMA)


def table_digest(table: pa.Table) -> str:
    """A hash of the values, which does not depend on how they are chunked or compressed."""
    if id(table) not in _DIGESTS:
        _DIGESTS[id(table)] = _digest(table)
        weakref.finalize(table, _DIGESTS.pop, id(table), None)
    return _DIGESTS[id(table)]


def _digest(table: pa.Table) -> str:
    sha256 = hashlib.sha256()

    def add(values: pa.ChunkedArray, dtype: str) -> None:
        sha256.update(np.ascontiguousarray(pc.fill_null(values, -1).to_numpy(), dtype).data)

    for name in ("image", "condition", "flag", *{PASSES.name} & set(table.column_names)):
        distinct = pc.unique(table[name])
        sha256.update("\0".join(map(str, distinct.to_pylist())).encode())
        add(pc.index_in(table[name], distinct), "<i4")
    for name in ("frame", "label", "prediction"):
        add(table[name], "<i4")
    add(pc.list_value_length(table["top5"]), "<i4")
    add(pc.list_flatten(table["top5"]), "<i4")
    add(table["confidence"], "<f4")
    return sha256.hexdigest()


def write_table(table: pa.Table, path: Path, seal: str = "") -> None:
    """`seal` is a hash of the provenance, so that an edit to that shows too."""
    metadata = {_FORMAT_KEY: str(FORMAT_VERSION), _DIGEST_KEY: table_digest(table), _SEAL_KEY: seal}
    texts = [field.name for field in table.schema if field.type == pa.string()]
    # Dictionaries of numbers, and statistics, take longer to write than all the rest.
    options = {"compression": "zstd", "use_dictionary": texts, "write_statistics": False}
    with replacing(path) as partial:
        pq.write_table(table.replace_schema_metadata(metadata), partial, **options)


def read_table(path: Path, schema: pa.Schema = SCHEMA) -> pa.Table:
    """Read what `write_table` wrote, and refuse it if any value has changed since."""
    if not path.is_file():
        raise RobustgateError(f"{path} is missing. Evaluate again.")
    try:
        with pq.ParquetFile(path) as file:
            stored = file.read()
        metadata = stored.schema.metadata or {}
        if (version := int(metadata.get(_FORMAT_KEY, FORMAT_VERSION))) != FORMAT_VERSION:
            raise RobustgateError(
                f"{path} has format {version}, but this robustgate reads format "
                f"{FORMAT_VERSION}. Upgrade robustgate."
            )
        table = stored.select(schema.names).cast(schema).replace_schema_metadata()
        intact = metadata.get(_DIGEST_KEY) == table_digest(table).encode()
    except (pa.ArrowException, OSError, KeyError, ValueError) as error:
        raise RobustgateError(f"{path} is damaged ({gist(error)}). Evaluate again.") from None
    if not intact:
        raise RobustgateError(f"{path} has been changed since it was written. Evaluate again.")
    return table


def read_seal(path: Path) -> str:
    """For a file that `read_table` has accepted."""
    return str(pq.read_schema(path).metadata.get(_SEAL_KEY, b"").decode(errors="replace"))
