"""An ONNX file as an MLflow model, which `mlflow.pyfunc` can load."""

from importlib.metadata import version
from pathlib import Path
from typing import Any

import mlflow.models

from robustgate.spec.models import ModelInfo

MLMODEL = "MLmodel"
ONNX = "model.onnx"


def save_flavor(model: ModelInfo, source: Path, folder: Path) -> None:
    """Describe the file at `source`. The caller must move that file itself over the copy.

    MLflow saves a copy, but saving again can change the bytes that another tool wrote.
    """
    import mlflow.onnx
    import numpy as np
    import onnx
    from mlflow.models import ModelSignature
    from mlflow.types import Schema, TensorSpec

    from robustgate.models.sources.onnx_files import image_input

    proto = onnx.load(source, load_external_data=False)
    images = image_input(proto, source)
    float32 = np.dtype(np.float32)
    inputs = TensorSpec(float32, (-1, 3, *model.preprocess.size), images.name)
    outputs = TensorSpec(float32, (-1, len(model.classes)), proto.graph.output[0].name)
    mlflow.onnx.save_model(
        proto,
        folder,
        signature=ModelSignature(Schema([inputs]), Schema([outputs])),
        metadata=_metadata(model),
        # Without these two, MLflow splits the file, and starts a process to guess requirements.
        pip_requirements=[f"onnx=={version('onnx')}", "onnxruntime"],
        save_as_external_data=False,
        # MLflow's default tries CUDA first, with TF32 on: not the arithmetic that was judged.
        onnx_execution_providers=["CPUExecutionProvider"],
    )


def describes(flavor: Path, model: ModelInfo) -> bool:
    """Whether an MLmodel file serves `model.onnx`, with this model's preprocessing and classes."""
    try:
        stored = mlflow.models.Model.load(flavor)
        pyfunc = stored.flavors["python_function"]
        found = (pyfunc["loader_module"], pyfunc["data"], stored.metadata)
    except Exception:  # MLflow validates nothing, so a damaged file can raise anything
        return False
    return found == ("mlflow.onnx", ONNX, _metadata(model))


def _metadata(model: ModelInfo) -> dict[str, Any]:
    return {"preprocess": model.preprocess.plain(), "classes": list(model.classes)}
