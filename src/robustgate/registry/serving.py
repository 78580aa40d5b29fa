"""What `mlflow.pyfunc` loads: photos to class names and scores, or tensors to logits.

A copy of this module, and of those that it imports, is stored with each version.
"""

import base64
from contextlib import suppress
from pathlib import Path
from typing import Any

import mlflow.models
import mlflow.onnx
import numpy as np
import pandas as pd
from mlflow.exceptions import MlflowException

from robustgate.data.decoding import UnreadableImageError, decode_pillow
from robustgate.models.misbehaviour import without_softmax
from robustgate.models.preprocess import clean_input, to_batch
from robustgate.spec.arrays import Batch
from robustgate.spec.cards import Preprocess

_BEST = 5
_USAGE = 'Post photos in base64, as {"inputs": ["...", "..."]}, or a tensor of RGB in [0, 1].'


class ServedModel:
    def __init__(self, onnx: Path) -> None:
        metadata = mlflow.models.Model.load(onnx.parent).metadata or {}
        self._preprocess = Preprocess.model_validate(metadata["preprocess"])
        self._classes: list[str] = metadata["classes"]
        self._onnx = mlflow.onnx._load_pyfunc(str(onnx))

    def get_raw_model(self) -> Any:
        return self._onnx.get_raw_model()

    def predict(self, data: Any, params: dict[str, Any] | None = None) -> Any:
        """For photos, a row for each: `class`, its `score`, and the best few `scores`."""
        values = _values(data)
        if not all(isinstance(value, str | bytes) for value in values):
            return self._onnx.predict(self._tensor(values))
        rows = [self._classify(number, photo) for number, photo in enumerate(values)]
        return pd.DataFrame(rows, columns=["class", "score", "scores"])

    def _classify(self, number: int, photo: str | bytes) -> tuple[str, float, dict[str, float]]:
        """One at a time, which any file takes, and which keeps other photos from counting."""
        try:
            content = base64.b64decode(photo.split(",")[-1]) if isinstance(photo, str) else photo
            pixels = decode_pillow(content, self._preprocess.background)
        except (UnreadableImageError, ValueError) as error:
            message = f"Photo {number} cannot be read: {error}. {_USAGE}"
            raise MlflowException.invalid_parameter_value(message) from None
        outputs = self._onnx.predict(to_batch([clean_input(pixels, self._preprocess)]))
        (logits,) = without_softmax(next(iter(outputs.values())))
        raised = np.exp(logits - logits.max())
        best = np.argsort(-logits, kind="stable")[:_BEST]
        scores = {self._classes[index]: float(raised[index] / raised.sum()) for index in best}
        return *next(iter(scores.items())), scores

    def _tensor(self, values: Any) -> Batch:
        shape = (3, *self._preprocess.size)
        with suppress(TypeError, ValueError):
            if (tensor := np.asarray(values, np.float32)).shape[1:] == shape:
                return tensor
        message = f"The input is neither photos nor of the shape {[-1, *shape]}. {_USAGE}"
        raise MlflowException.invalid_parameter_value(message)


def _values(data: Any) -> Any:
    """One for each image, out of the forms in which MLflow's server and its callers give them."""
    if isinstance(data, pd.DataFrame):
        data = data.to_dict("list")
    if isinstance(data, dict) and len(data) == 1:
        (data,) = data.values()
    if isinstance(data, np.ndarray) and data.ndim == 0:
        data = data.item()
    if not isinstance(data, list | tuple | np.ndarray | pd.Series):
        return [data]
    if len(data) and isinstance(next(iter(data)), dict):
        return [next(iter(row.values())) if len(row) == 1 else row for row in data]
    return data


def _load_pyfunc(path: str) -> ServedModel:
    return ServedModel(Path(path))
