"""An ONNX file as an MLflow model, which `mlflow.pyfunc` can load."""

import shutil
from importlib.metadata import version
from pathlib import Path

import mlflow.onnx
import numpy as np
import onnx
from mlflow.models import ModelSignature
from mlflow.types import Schema, TensorSpec

from robustgate.errors import RobustgateError
from robustgate.files import sha256_of
from robustgate.models.sources.onnx_files import image_input
from robustgate.spec.models import Model


def save_flavor(model: Model, source: Path, folder: Path) -> None:
    if sha256_of(source) != model.onnx_sha256:
        raise RobustgateError(f"{source} is not the file that was evaluated. Run dvc repro.")
    proto = onnx.load(source)
    images = image_input(proto, source)
    float32 = np.dtype(np.float32)
    inputs = TensorSpec(float32, (-1, 3, *model.preprocess.size), images.name)
    outputs = TensorSpec(float32, (-1, len(model.classes)), proto.graph.output[0].name)
    mlflow.onnx.save_model(
        proto,
        folder,
        signature=ModelSignature(Schema([inputs]), Schema([outputs])),
        metadata={"preprocess": model.preprocess.plain(), "classes": list(model.classes)},
        # Without these two, MLflow splits the file, and starts a process to guess requirements.
        pip_requirements=[f"onnx=={version('onnx')}", "onnxruntime"],
        save_as_external_data=False,
        # MLflow's default tries CUDA first, with TF32 on: not the arithmetic that was judged.
        onnx_execution_providers=["CPUExecutionProvider"],
    )
    shutil.copyfile(source, folder / "model.onnx")  # saving again can change another tool's bytes
