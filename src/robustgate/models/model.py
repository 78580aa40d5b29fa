"""A model that is ready to be measured: its ONNX file, exported once and kept in the cache."""

import logging
import re
import uuid
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from robustgate.data.decoding import decode_pillow
from robustgate.data.sources import SAMPLE, open_source
from robustgate.models.checkpoints import CheckpointFiles, Weights
from robustgate.models.preprocess import clean_input, to_batch
from robustgate.spec.arrays import Batch
from robustgate.spec.models import Checkpoint, ModelInfo
from robustgate.storage.cache.in_use import cache_entry
from robustgate.storage.cache.writing import writing_to
from robustgate.storage.files import digest, sha256_of, write_text
from robustgate.versions import export_version

if TYPE_CHECKING:
    pass

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Model:
    info: ModelInfo
    onnx: Path
    weights: Weights  # of the torch model, which for an ONNX file is its twin


def export_model(checkpoint: Checkpoint, pulled: CheckpointFiles, cache: Path) -> Model:
    """Export into the cache, unless an intact export of the same checkpoint is there."""
    unused = {"name", "card_sha256", "weights", "twin", "label", "about"}
    inputs = checkpoint.model_dump(mode="json", exclude=unused)
    receipt = cache_entry("onnx", f"{digest(inputs, export_version())}.sha256", cache)
    onnx = None if checkpoint.runs_own_code else _kept_export(receipt, cache)
    if onnx is None:
        # Named by its content, so that no other run ever puts different bytes in its place.
        fresh = receipt.with_name(f"{uuid.uuid4().hex}.onnx.partial")
        with writing_to(cache):
            try:
                _export(checkpoint, pulled, fresh)
                onnx = fresh.replace(cache_entry("onnx", f"{sha256_of(fresh)}.onnx", cache))
            finally:
                with suppress(OSError):
                    fresh.unlink()
            write_text(receipt, onnx.stem)
    return Model(ModelInfo(**dict(checkpoint), onnx_sha256=onnx.stem), onnx, pulled.weights)


def _kept_export(receipt: Path, cache: Path) -> Path | None:
    with suppress(FileNotFoundError):
        if re.fullmatch(b"[0-9a-f]{64}", sha256 := receipt.read_bytes()):
            onnx = cache_entry("onnx", f"{sha256.decode()}.onnx", cache)
            if sha256_of(onnx) == onnx.stem:
                return onnx
        logger.warning("The export that %s names is damaged. Exporting it again.", receipt)
    return None


def _export(checkpoint: Checkpoint, pulled: CheckpointFiles, onnx: Path) -> None:
    if pulled.onnx is not None:
        from robustgate.models.sources.onnx_files import adopt

        adopt(checkpoint, pulled.onnx, onnx)
        return
    from robustgate.models.export import export_onnx
    from robustgate.models.network import build_network

    network = build_network(checkpoint, pulled.weights)
    export_onnx(network, sample_batch(checkpoint), onnx, checkpoint)


def sample_batch(checkpoint: Checkpoint) -> Batch:
    """The sample photos, not the user's, so that changing the data exports nothing again."""
    from robustgate.models.export import PARITY_PHOTOS

    sample = open_source(SAMPLE)
    paths = [sample.files.root / file.path for file in sample.labelled()[:PARITY_PHOTOS]]
    photos = [decode_pillow(path.read_bytes()) for path in paths]
    return to_batch([clean_input(photo, checkpoint.preprocess) for photo in photos])
