"""The model under test: exported once, and loaded only when a shard needs it."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from robustgate.data.decoding import decode_pillow
from robustgate.data.sources import SAMPLE, list_source, source_root
from robustgate.errors import RobustgateError
from robustgate.evaluation.inputs import clean_input
from robustgate.evaluation.versions import export_version
from robustgate.files import digest, sha256_of, write_text
from robustgate.models.preprocess import to_batch
from robustgate.results.table import Prediction
from robustgate.spec.arrays import Batch
from robustgate.spec.models import Checkpoint, Model
from robustgate.spec.params import Device, Runtime

if TYPE_CHECKING:
    from robustgate.models.network import PlacedNetwork
    from robustgate.models.runtime import Scorer


@dataclass(frozen=True)
class ModelFiles:
    model: Model
    onnx: Path
    weights: Path


def export_model(checkpoint: Checkpoint, weights: Path, cache: Path) -> ModelFiles:
    """Export into the cache, unless an intact export of the same checkpoint is there."""
    inputs = checkpoint.model_dump(mode="json", exclude={"name", "card_sha256", "weights"})
    onnx = cache / "onnx" / f"{digest(inputs, export_version())}.onnx"
    receipt = onnx.with_suffix(".sha256")
    sha256 = sha256_of(onnx) if onnx.exists() else ""
    if not (sha256 and receipt.exists() and receipt.read_bytes() == sha256.encode()):
        _export(checkpoint, weights, onnx)
        sha256 = sha256_of(onnx)
        write_text(receipt, sha256)
    return ModelFiles(Model(**dict(checkpoint), onnx_sha256=sha256), onnx, weights)


def _export(checkpoint: Checkpoint, weights: Path, onnx: Path) -> None:
    from robustgate.models.export import PARITY_PHOTOS, export_onnx
    from robustgate.models.network import build_network

    # The sample photos, not the user's, so that changing the data exports nothing again.
    root = source_root(SAMPLE)
    contents = [(root / file.path).read_bytes() for file in list_source(SAMPLE, root)]
    photos = [
        clean_input(decode_pillow(content), checkpoint.preprocess)
        for content in contents[:PARITY_PHOTOS]
    ]
    export_onnx(build_network(checkpoint, weights), to_batch(photos), onnx, checkpoint.title)


class Subject:
    """Predictions from the runtime that is judged, and gradients from torch."""

    def __init__(self, files: ModelFiles, runtime: Runtime, device: Device) -> None:
        self.model = files.model
        self._files, self._runtime, self._device = files, runtime, device

    def predict(self, batch: Batch) -> list[Prediction]:
        logits = self._scorer(batch)
        if not np.isfinite(logits).all():
            raise RobustgateError(
                f"{self.model.title} gave NaN or infinite logits, so it cannot be judged. "
                "Check its weights and preprocessing."
            )
        top5 = np.argsort(-logits, axis=1, kind="stable")[:, :5]
        confidence = 1 / np.exp(logits - logits.max(axis=1, keepdims=True), dtype=float).sum(axis=1)
        return list(map(Prediction, top5.tolist(), confidence.tolist()))

    @cached_property
    def network(self) -> "PlacedNetwork":
        from robustgate.models.network import PlacedNetwork, build_network

        return PlacedNetwork(build_network(self.model, self._files.weights), self._device)

    @cached_property
    def _scorer(self) -> "Scorer":
        if self._runtime == "torch":
            return self.network.score
        from robustgate.models.runtime import onnx_scorer

        if sha256_of(self._files.onnx) != self.model.onnx_sha256:
            raise RobustgateError(f"{self._files.onnx} has changed since its export. Run again.")
        return onnx_scorer(self._files.onnx, self._device)
