"""The model under test: exported once, and loaded only when a shard needs it."""

import logging
import re
import uuid
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from robustgate.cache.leases import cache_entry
from robustgate.cache.writing import writing_to
from robustgate.data.decoding import decode_pillow
from robustgate.data.sources import SAMPLE, open_source
from robustgate.errors import RobustgateError
from robustgate.evaluation.inputs import clean_input
from robustgate.evaluation.versions import export_version
from robustgate.files import digest, sha256_of, write_text
from robustgate.models.checkpoints import CheckpointFiles, Weights
from robustgate.models.preprocess import to_batch
from robustgate.results.table import Prediction
from robustgate.spec.arrays import Batch, Logits
from robustgate.spec.class_files import title_hint
from robustgate.spec.models import Checkpoint, Model
from robustgate.spec.params import Device, Precision, Runtime

if TYPE_CHECKING:
    from robustgate.models.network import PlacedNetwork
    from robustgate.models.runtime import Images, Scorer

logger = logging.getLogger(__name__)

# An int8 ResNet-18 reaches 0.98 with its parent, and a ResNet-50 with the same training 0.6.
_TWIN_LIKENESS = 0.8


@dataclass(frozen=True)
class ModelFiles:
    model: Model
    onnx: Path
    weights: Weights  # of the torch model, which for an ONNX file is its twin


def export_model(checkpoint: Checkpoint, pulled: CheckpointFiles, cache: Path) -> ModelFiles:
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
    return ModelFiles(Model(**dict(checkpoint), onnx_sha256=onnx.stem), onnx, pulled.weights)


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
    export_onnx(network, _sample_batch(checkpoint), onnx, checkpoint)


def _sample_batch(checkpoint: Checkpoint) -> Batch:
    """The sample photos, not the user's, so that changing the data exports nothing again."""
    from robustgate.models.export import PARITY_PHOTOS

    sample = open_source(SAMPLE)
    paths = [sample.files.root / file.path for file in sample.labelled()[:PARITY_PHOTOS]]
    photos = [decode_pillow(path.read_bytes()) for path in paths]
    return to_batch([clean_input(photo, checkpoint.preprocess) for photo in photos])


class Subject:
    """Predictions from the runtime that is judged, and gradients from torch."""

    def __init__(
        self, files: ModelFiles, runtime: Runtime, device: Device, precision: Precision = "float32"
    ) -> None:
        if runtime == "torch" and files.model.kind == "onnx":
            raise RobustgateError(f"{files.model.title} is an ONNX file. Use the onnx runtime.")
        self.model, self.device = files.model, device
        self._files, self._runtime, self._precision = files, runtime, precision

    def logits(self, batch: "Images") -> Logits:
        logits = self._scorer(batch)
        if logits.shape != (len(batch), len(self.model.classes)):
            where = "with classes=" if self.model.kind == "live" else "in its card"
            raise RobustgateError(
                f"{self.model.title} gives outputs of shape {list(logits.shape[1:])} for an image, "
                f"but has {len(self.model.classes):,} classes. List one for each logit {where}."
                f"{title_hint(self.model.classes, logits.shape[-1])}"
            )
        if not np.isfinite(logits).all():
            half = " float16 may have overflowed: try float32." * (self._precision == "float16")
            raise RobustgateError(
                f"{self.model.title} gave NaN or infinite logits, so it cannot be judged. "
                f"Check its weights and preprocessing.{half}"
            )
        return logits

    @staticmethod
    def rank(logits: Logits, classes: Sequence[int] | None = None) -> list[Prediction]:
        """With `classes`, the other outputs are dropped before the softmax and the ranking."""
        kept = np.arange(logits.shape[1]) if classes is None else np.array(classes)
        scores = _without_softmax(logits)[:, kept]
        top5 = kept[np.argsort(-scores, axis=1, kind="stable")[:, :5]]
        confidence = 1 / np.exp(scores - scores.max(axis=1, keepdims=True)).sum(axis=1)
        return list(map(Prediction, top5.tolist(), confidence.tolist()))

    @cached_property
    def network(self) -> "PlacedNetwork":
        from robustgate.models.network import place_network

        assert self.model.torch_model is not None
        network = place_network(self.model.torch_model, self._files.weights, self.device)
        if self.model.twin is not None:
            self._require_likeness(network, self.model.twin)
        return network

    def _require_likeness(self, network: "PlacedNetwork", twin: Checkpoint) -> None:
        """Attacks crafted on some other model would be weak, and the file would look robust."""
        photos = _sample_batch(self.model)
        likeness = _likeness(self.logits(photos), network.score(photos))
        if not likeness >= _TWIN_LIKENESS:
            raise RobustgateError(
                f"{self.model.title} does not behave like its twin {twin.title}: their logits "
                f"correlate by {likeness:.2f}, and {_TWIN_LIKENESS} is needed. Name the model that "
                "it was made from, and check preprocess.mean and std in both cards. If the "
                "conversion did this, remove the twin to measure the damage."
            )

    @cached_property
    def _scorer(self) -> "Scorer":
        if self._runtime == "torch":
            return partial(self.network.score, precision=self._precision)
        from robustgate.models.runtime import onnx_scorer

        if sha256_of(self._files.onnx) != self.model.onnx_sha256:
            raise RobustgateError(f"{self._files.onnx} has changed since its export. Run again.")
        return onnx_scorer(self._files.onnx, self.device, self._precision)


def _without_softmax(logits: Logits) -> NDArray[np.float64]:
    """A model that ends in a softmax must not get a second one, which would flatten confidence."""
    scores = logits.astype(np.float64)
    ready = (scores.min(axis=1) >= 0) & (np.abs(scores.sum(axis=1) - 1) < 1e-5)
    scores[ready] = np.log(scores[ready] + np.finfo(np.float64).tiny)
    return scores


def _likeness(first: Logits, second: Logits) -> float:
    """The correlation of two models' logits, less each photo's and each class's own level."""
    if first.shape != second.shape:
        return 0.0
    if np.allclose(first, second, rtol=1e-3, atol=1e-5):  # also where no photo moves them
        return 1.0
    sides = [_without_softmax(logits) for logits in (first, second)]
    sides = [side - side.mean(axis=0) for side in sides]
    left, right = ((side - side.mean(axis=1, keepdims=True)).ravel() for side in sides)
    return float(left @ right / (np.linalg.norm(left) * np.linalg.norm(right) or 1))
