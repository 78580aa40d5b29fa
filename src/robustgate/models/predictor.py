"""A loaded model: pixels to logits, and gradients where there are any."""

import logging
from collections.abc import Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING

import numpy as np

from robustgate.errors import RobustgateError, is_out_of_memory
from robustgate.models.class_files import title_hint
from robustgate.models.misbehaviour import (
    PROBE_IMAGES,
    on_host,
    require_finite,
    require_independent,
    require_only_ranges_shared,
    require_repeatable,
    require_same,
    without_softmax,
)
from robustgate.models.model import Model, sample_batch
from robustgate.models.onnx_operators import Operators
from robustgate.results.table import Prediction
from robustgate.spec.arrays import Batch, Logits
from robustgate.spec.models import Checkpoint
from robustgate.spec.run_config import Device, Precision, Runtime

if TYPE_CHECKING:
    from robustgate.models.network import PlacedNetwork
    from robustgate.models.runtime import Images, Scorer

logger = logging.getLogger(__name__)

# An int8 ResNet-18 reaches 0.98 with its parent, and a ResNet-50 with the same training 0.6.
_TWIN_LIKENESS = 0.8


class Predictor:
    """Predictions from the runtime that is judged, and gradients from torch."""

    def __init__(
        self, model: Model, runtime: Runtime, device: Device, precision: Precision = "float32"
    ) -> None:
        if runtime == "torch" and model.info.kind == "onnx":
            raise RobustgateError(f"{model.info.title} is an ONNX file. Use the onnx runtime.")
        self.info, self.onnx, self.device = model.info, model.onnx, device
        self._model, self._runtime, self._precision = model, runtime, precision
        self._one_at_a_time: bool | None = None  # until the first batch has been probed

    def logits(self, batch: "Images") -> Logits:
        """Finite, and a function of each image alone. Otherwise a `MisbehaviourError`."""
        if self._one_at_a_time is None:
            self._one_at_a_time = self._probe(on_host(batch[:PROBE_IMAGES]))
        logits = self._score(batch)
        if self._operators.may_be_random:
            require_same(logits, self._score(batch), batch, self.info.title)
        half = " float16 may have overflowed: try float32." * (self._precision == "float16")
        require_finite(logits, batch, self.info.title, half)
        return logits

    def _probe(self, images: Batch) -> bool:
        """Refuse randomness and mixing of images. True if they must be scored one at a time."""
        title, score = self.info.title, self._score_together
        if self.info.kind == "onnx" and not self._takes_batches(images):
            return True
        if self._operators.may_be_random:
            require_repeatable(score, images, title)
        if self._operators.quantises_by_batch:
            require_only_ranges_shared(score, images, title)
            return True
        require_independent(score, images, title)
        return False

    def _takes_batches(self, images: Batch) -> bool:
        """A file may declare any batch size, and yet have been traced with a reshape to one row."""
        try:
            self._score_together(images[[0, 0]])
        except Exception as error:  # ONNX Runtime's errors share no other base
            if is_out_of_memory(error) and len(images) > 1:
                raise
            return False  # any other fault shows again with one image
        return True

    def _score(self, batch: "Images") -> Logits:
        if not self._one_at_a_time:
            return self._score_together(batch)
        return np.concatenate([self._score_together(batch[n : n + 1]) for n in range(len(batch))])

    def _score_together(self, batch: "Images") -> Logits:
        logits = self._scorer(batch)
        if logits.shape != (len(batch), len(self.info.classes)):
            where = "with classes=" if self.info.kind == "live" else "in its card"
            raise RobustgateError(
                f"{self.info.title} gives outputs of shape {list(logits.shape[1:])} for an image, "
                f"but has {len(self.info.classes):,} classes. List one for each logit {where}."
                f"{title_hint(self.info.classes, logits.shape[-1])}"
            )
        return logits

    @staticmethod
    def rank(logits: Logits, classes: Sequence[int] | None = None) -> list[Prediction]:
        """With `classes`, the other outputs are dropped before the softmax and the ranking."""
        kept = np.arange(logits.shape[1]) if classes is None else np.array(classes)
        scores = without_softmax(logits)[:, kept]
        # It does not matter which of the classes that tie for sixth place this picks.
        six = np.argpartition(-scores, min(5, len(kept) - 1), axis=1)[:, :6]
        six.sort(axis=1)
        by_score = np.argsort(-np.take_along_axis(scores, six, axis=1), axis=1, kind="stable")
        order = np.take_along_axis(six, by_score, axis=1)
        best = np.take_along_axis(scores, order, axis=1)
        tied = (best[:, :1] == best[:, 1:2]).any(axis=1)
        by_luck = (best[:, :5, None] == best[:, None, 5:]).any(axis=2)  # tied with the sixth
        top5 = np.ma.masked_array(kept[order[:, :5]], by_luck)
        confidence = 1 / np.exp(scores - scores.max(axis=1, keepdims=True)).sum(axis=1)
        return list(map(Prediction, top5.tolist(), confidence.tolist(), tied.tolist()))

    @cached_property
    def network(self) -> "PlacedNetwork":
        assert self._model.torch is not None
        network = self._model.torch.on(self.device)
        if self.info.twin is not None:
            self._require_likeness(network, self.info.twin)
        return network

    def _require_likeness(self, network: "PlacedNetwork", twin: Checkpoint) -> None:
        """Attacks crafted on some other model would be weak, and the file would look robust."""
        photos = sample_batch(self.info)
        likeness = _likeness(self.logits(photos), network.score(photos))
        if not likeness >= _TWIN_LIKENESS:
            raise RobustgateError(
                f"{self.info.title} does not behave like its twin {twin.title}: their logits "
                f"correlate by {likeness:.2f}, and {_TWIN_LIKENESS} is needed. Name the model that "
                "it was made from, and check preprocess.mean and std in both cards. If the "
                "conversion did this, remove the twin to measure the damage."
            )

    @cached_property
    def _scorer(self) -> "Scorer":
        if self._runtime == "torch":
            return partial(self.network.score, precision=self._precision)
        from robustgate.models.runtime import onnx_scorer

        operators, title = self._operators, self.info.title
        if operators.is_quantised and self._precision == "float16":
            raise RobustgateError(
                f"{title} is quantised, so its number formats are its own. Use the precision "
                "float32."
            )
        device = "cpu" if operators.is_quantised else self.device
        score = onnx_scorer(
            self._model.onnx, device, self._precision, keep_dropout=operators.may_be_random
        )
        if device == self.device:
            return score
        logger.info("%s is scored on the CPU: CUDA would only simulate its integers.", title)
        return lambda batch: score(on_host(batch))

    @cached_property
    def _operators(self) -> Operators:
        if self._runtime == "torch" and not self.info.onnx_sha256:  # see `without_export`
            return Operators(may_be_random=False, is_quantised=False, quantises_by_batch=False)
        return self._model.operators()


def _likeness(first: Logits, second: Logits) -> float:
    """The correlation of two models' logits, less each photo's and each class's own level."""
    if first.shape != second.shape:
        return 0.0
    if np.allclose(first, second, rtol=1e-3, atol=1e-5):  # also where no photo moves them
        return 1.0
    sides = [without_softmax(logits) for logits in (first, second)]
    sides = [side - side.mean(axis=0) for side in sides]
    left, right = ((side - side.mean(axis=1, keepdims=True)).ravel() for side in sides)
    return float(left @ right / (np.linalg.norm(left) * np.linalg.norm(right) or 1))
