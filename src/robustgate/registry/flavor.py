"""An ONNX file as an MLflow model, which `mlflow.pyfunc` can load and serve."""

import re
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any

import mlflow.models

from robustgate.spec.models import ModelInfo
from robustgate.storage.files import digest

MLMODEL = "MLmodel"
ONNX = "model.onnx"
CODE = "code"

_PACKAGE = Path(__file__).parents[1]
_LOADER = "registry.serving"
_IMPORT = re.compile(r"(?m)^from robustgate\.([\w.]+) import")
_SERVING_NEEDS = ("numpy", "onnx", "opencv-python-headless", "pi-heif", "pillow", "pydantic")


def save_flavor(model: ModelInfo, folder: Path) -> None:
    """With an empty ONNX file, over which the caller must move the model's own.

    MLflow saves a graph anew, which is slow, and can change the bytes that another tool wrote.
    """
    import mlflow.onnx
    import onnx

    # It has no signature, since MLflow would then refuse either the photos or the tensors.
    mlflow.onnx.save_model(
        onnx.ModelProto(),
        folder,
        metadata=_metadata(model),
        # Without these two, MLflow splits the file, and starts a process to guess requirements.
        pip_requirements=[*(f"{name}=={version(name)}" for name in _SERVING_NEEDS), "onnxruntime"],
        save_as_external_data=False,
        # MLflow's default tries CUDA first, with TF32 on: not the arithmetic that was judged.
        onnx_execution_providers=["CPUExecutionProvider"],
    )
    saved = mlflow.models.Model.load(folder / MLMODEL)
    package = _copy_serving_code(folder / CODE)
    saved.flavors["python_function"] |= {"loader_module": f"{package}.{_LOADER}", "code": CODE}
    saved.save(str(folder / MLMODEL))


def _copy_serving_code(folder: Path) -> str:
    """The loader and all that it imports, as a package whose name this returns.

    So a server prepares photos with the very code that they were judged with, and needs neither
    robustgate nor torch. The name has the code's hash, so that two versions can share a process.
    """
    modules, waiting = {}, [_LOADER]
    while waiting:
        path = f"{waiting.pop().replace('.', '/')}.py"
        if path not in modules:
            modules[path] = (_PACKAGE / path).read_text(encoding="utf-8")
            waiting += _IMPORT.findall(modules[path])
    package = _package_name(modules)
    for path, text in modules.items():
        (folder / package / path).parent.mkdir(parents=True, exist_ok=True)
        renamed = _IMPORT.sub(rf"from {package}.\1 import", text)
        (folder / package / path).write_text(renamed, encoding="utf-8")
    return package


def _package_name(modules: Mapping[str, str]) -> str:
    return f"robustgate_{digest(sorted(modules.items()))[:12]}"


def _is_intact(package: Path) -> bool:
    modules = {
        path.relative_to(package).as_posix(): path.read_text(encoding="utf-8")
        for path in package.rglob("*.py")
    }
    originals = {path: text.replace(package.name, "robustgate") for path, text in modules.items()}
    return _package_name(originals) == package.name


def describes(flavor: Path, model: ModelInfo) -> bool:
    """Whether an MLmodel file serves `model.onnx`, with this model's preprocessing and classes."""
    try:
        stored = mlflow.models.Model.load(flavor)
        pyfunc = stored.flavors["python_function"]
        loader, found = pyfunc["loader_module"], (pyfunc["data"], stored.metadata)
        package = flavor.parent / CODE / loader.removesuffix(f".{_LOADER}")
        # A version in format 1 may take tensors alone, through MLflow's own loader.
        is_known_loader = loader == "mlflow.onnx" or _is_intact(package)
    except Exception:  # MLflow validates nothing, so a damaged file can raise anything
        return False
    return is_known_loader and found == (ONNX, _metadata(model))


def _metadata(model: ModelInfo) -> dict[str, Any]:
    return {"preprocess": model.preprocess.plain(), "classes": list(model.classes)}
