"""The model under test: exported once, and loaded only when a shard needs it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from robustgate.data.decoding import decode_pillow
from robustgate.data.sources import SAMPLE, open_source
from robustgate.errors import RobustgateError
from robustgate.evaluation.inputs import clean_input
from robustgate.evaluation.versions import export_version
from robustgate.files import digest, sha256_of, write_text
from robustgate.models.preprocess import to_batch
from robustgate.results.table import Prediction
from robustgate.spec.arrays import Batch, Logits
from robustgate.spec.models import Checkpoint, Model
from robustgate.spec.params import Device, Runtime

if TYPE_CHECKING:
    from robustgate.models.network import PlacedNetwork
    from robustgate.models.runtime import Scorer


@dataclass(frozen=True)
class ModelFiles:
    model: Model
    onnx: Path
    weights: Path | None


def export_model(checkpoint: Checkpoint, weights: Path | None, cache: Path) -> ModelFiles:
    """Export into the cache, unless an intact export of the same checkpoint is there."""
    inputs = checkpoint.model_dump(mode="json", exclude={"name", "card_sha256", "weights"})
    onnx = cache / "onnx" / f"{digest(inputs, export_version())}.onnx"
    receipt = onnx.with_suffix(".sha256")
    # A factory may import code that we have no hash of, so its export is never taken on trust.
    sha256 = sha256_of(onnx) if onnx.exists() and not checkpoint.code else ""
    if not (sha256 and receipt.exists() and receipt.read_bytes() == sha256.encode()):
        _export(checkpoint, weights, onnx)
        sha256 = sha256_of(onnx)
        write_text(receipt, sha256)
    return ModelFiles(Model(**dict(checkpoint), onnx_sha256=sha256), onnx, weights)


def _export(checkpoint: Checkpoint, weights: Path | None, onnx: Path) -> None:
    if weights and not checkpoint.has_gradients:
        from robustgate.models.sources.onnx_files import adopt

        adopt(checkpoint, weights, onnx)
        return
    from robustgate.models.export import PARITY_PHOTOS, export_onnx
    from robustgate.models.network import build_network

    # The sample photos, not the user's, so that changing the data exports nothing again.
    sample = open_source(SAMPLE)
    paths = [sample.files.root / file.path for file in sample.labelled()[:PARITY_PHOTOS]]
    photos = [clean_input(decode_pillow(p.read_bytes()), checkpoint.preprocess) for p in paths]
    export_onnx(build_network(checkpoint, weights), to_batch(photos), onnx, checkpoint)


class Subject:
    """Predictions from the runtime that is judged, and gradients from torch."""

    def __init__(self, files: ModelFiles, runtime: Runtime, device: Device) -> None:
        if runtime == "torch" and not files.model.has_gradients:
            raise RobustgateError(f"{files.model.title} has no torch model. Use the onnx runtime.")
        self.model, self.device = files.model, device
        self._files, self._runtime = files, runtime

    def logits(self, batch: Batch) -> Logits:
        logits = self._scorer(batch)
        if logits.shape != (len(batch), len(self.model.classes)):
            raise RobustgateError(
                f"{self.model.title} gives outputs of shape {list(logits.shape[1:])} for an image, "
                f"but has {len(self.model.classes):,} classes. List one for each logit in its card."
            )
        if not np.isfinite(logits).all():
            raise RobustgateError(
                f"{self.model.title} gave NaN or infinite logits, so it cannot be judged. "
                "Check its weights and preprocessing."
            )
        return logits

    @staticmethod
    def rank(logits: Logits, classes: Sequence[int] | None = None) -> list[Prediction]:
        """With `classes`, the other outputs are dropped before the softmax and the ranking."""
        kept = np.arange(logits.shape[1]) if classes is None else np.array(classes)
        scores = logits.astype(np.float64)
        # A model that ends in a softmax must not get a second one, which would flatten confidence.
        ready = (scores.min(axis=1) >= 0) & (np.abs(scores.sum(axis=1) - 1) < 1e-5)
        scores[ready] = np.log(scores[ready] + np.finfo(np.float64).tiny)
        scores = scores[:, kept]
        top5 = kept[np.argsort(-scores, axis=1, kind="stable")[:, :5]]
        confidence = 1 / np.exp(scores - scores.max(axis=1, keepdims=True)).sum(axis=1)
        return list(map(Prediction, top5.tolist(), confidence.tolist()))

    @cached_property
    def network(self) -> "PlacedNetwork":
        from robustgate.models.network import place_network

        return place_network(self.model, self._files.weights, self.device)

    @cached_property
    def _scorer(self) -> "Scorer":
        if self._runtime == "torch":
            return self.network.score
        from robustgate.models.runtime import onnx_scorer

        if sha256_of(self._files.onnx) != self.model.onnx_sha256:
            raise RobustgateError(f"{self._files.onnx} has changed since its export. Run again.")
        return onnx_scorer(self._files.onnx, self.device)
