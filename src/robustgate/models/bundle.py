"""A model as one folder that needs no network and no project, such as a registry keeps."""

import logging
import pickle
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from robustgate.errors import RobustgateError
from robustgate.models.declarations import SAVED_CONFIG
from robustgate.models.model import Model, load_torch_model
from robustgate.models.torch_model import TorchModel
from robustgate.spec.models import Checkpoint
from robustgate.storage.files import sha256_of, write_json

logger = logging.getLogger(__name__)

CARD, ONNX, WEIGHTS = "card.yaml", "model.onnx", "weights.safetensors"
_TWIN, _PICKLE = "twin", "module.pickle"


def write_bundle(model: Model, folder: Path) -> Path:
    """Write the judged ONNX file, with its torch model as its twin, and return their card.

    The card gives the same fingerprint as `model.info`, wherever the folder is moved to.
    """
    info = model.info
    if sha256_of(model.onnx) != info.onnx_sha256:
        raise RobustgateError(f"{model.onnx} is not the file that was evaluated. Run again.")
    card = {"name": info.name, "source": f"onnx:{ONNX}", "sha256": info.onnx_sha256}
    folder.mkdir(parents=True, exist_ok=True)
    if info.kind == "live":
        raise RobustgateError(
            f"{info.title} exists only in this process, so it cannot be stored. "
            "Save its weights, and declare it in a card."
        )
    if model.torch is not None:
        write_twin(model.torch, folder / _TWIN)
        card["twin"] = f"{_TWIN}/{CARD}"
    shutil.copyfile(model.onnx, folder / ONNX)
    _write_card(folder / CARD, card, info)
    return folder / CARD


def write_twin(model: TorchModel, folder: Path) -> None:
    """A torch model alone, for `read_twin`. A live module has no card, so it is pickled."""
    from robustgate.models.network import build_body
    from robustgate.models.sources.factories import own_module
    from robustgate.models.weights import save_weights

    checkpoint = model.checkpoint
    folder.mkdir(parents=True, exist_ok=True)
    if checkpoint.kind == "live":
        (folder / _PICKLE).write_bytes(pickle.dumps(model))
        return
    module = own_module(build_body(model))
    if has_state := bool(module.state_dict()):
        save_weights(module, folder / WEIGHTS, model.weights)
    code = code_of(checkpoint, model.root)
    write_torch_card(checkpoint, folder, WEIGHTS if has_state else None, code)
    if checkpoint.code is not None:
        _warn_unless_self_contained(folder, checkpoint.title)


def read_twin(folder: Path) -> TorchModel:
    """For a worker of this run. A folder from a registry is read by its card, never unpickled."""
    if not (folder / _PICKLE).is_file():
        return load_torch_model(CARD, folder)
    model: TorchModel = pickle.loads((folder / _PICKLE).read_bytes())
    return model


def code_of(checkpoint: Checkpoint, root: Path) -> dict[Path, bytes]:
    from robustgate.models.sources.factories import code_files

    files = code_files(checkpoint, root) if checkpoint.code else {}
    return {place: file.read_bytes() for place, file in files.items()}


def write_torch_card(
    checkpoint: Checkpoint,
    folder: Path,
    weights: str | None,
    code: Mapping[Path, bytes],
    **more: object,
) -> None:
    """A card for the `weights` in `folder`, with the code or configuration that builds them."""
    card: dict[str, Any] = more | {"source": checkpoint.source}
    if weights:
        card |= {"weights": weights, "sha256": sha256_of(folder / weights)}
    if checkpoint.options:
        card["options"] = checkpoint.options
    if checkpoint.config is not None:
        write_json(folder / SAVED_CONFIG, checkpoint.config)
        card["source"] = "transformers:."
    for place, content in code.items():
        (folder / place).parent.mkdir(parents=True, exist_ok=True)
        (folder / place).write_bytes(content)
    _write_card(folder / CARD, card, checkpoint)


def _warn_unless_self_contained(folder: Path, title: str) -> None:
    """Only attacks need the twin, so a factory that reads other files does not spoil the rest."""
    from robustgate.models.network import build_body

    try:
        build_body(read_twin(folder))
    except RobustgateError as error:
        logger.warning(
            "The stored copy of %s cannot be attacked, since its factory needs more than its own "
            "code. Make it read no files, and name its weights in the card. %s",
            title,
            error,
        )


def _write_card(path: Path, card: dict[str, Any], checkpoint: Checkpoint) -> None:
    described: dict[str, Any] = {
        "preprocess": checkpoint.preprocess.plain(),
        "classes": list(checkpoint.classes),
    }
    if checkpoint.about:
        described["about"] = checkpoint.about.model_dump(mode="json", exclude_none=True)
    yaml = YAML(pure=True)
    yaml.default_flow_style = None
    yaml.allow_unicode = False  # an escaped no-break space survives being read back
    yaml.dump(card | described, path)
