"""A model as one folder that needs no network and no project, such as a registry keeps."""

import logging
import pickle
import shutil
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from robustgate.errors import RobustgateError, listing
from robustgate.models.declarations import SAVED_CONFIG
from robustgate.models.model import Model, has_plain_weights, load_torch_model
from robustgate.models.needed_code import Sources, needed_code
from robustgate.models.torch_model import TorchModel
from robustgate.spec.models import Checkpoint
from robustgate.storage.files import sha256_of, write_json

logger = logging.getLogger(__name__)

CARD, ONNX, WEIGHTS = "card.yaml", "model.onnx", "weights.safetensors"
_TWIN, _PICKLE, _WHOLE = "twin", "module.pickle", "model.torch"


class IncompleteCopyError(RobustgateError):
    """A factory's code was copied, and does not build the same model by itself."""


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
        try:
            write_twin(model.torch, folder / _TWIN)
            card["twin"] = f"{_TWIN}/{CARD}"
        except IncompleteCopyError as error:  # gradients from another network would mislead
            logger.warning("%s", error)
            shutil.rmtree(folder / _TWIN)
    shutil.copyfile(model.onnx, folder / ONNX)
    _write_card(folder / CARD, card, info)
    return folder / CARD


def write_twin(model: TorchModel, folder: Path) -> None:
    """A torch model alone, for `read_twin`. A live module has no card, so it is pickled."""
    checkpoint = model.checkpoint
    folder.mkdir(parents=True, exist_ok=True)
    if checkpoint.kind == "live":
        (folder / _PICKLE).write_bytes(pickle.dumps(model))
        return
    if checkpoint.kind == "torch":
        shutil.copyfile(str(model.weights), folder / _WHOLE)
        card = {"source": f"torch:{_WHOLE}", "trusted": checkpoint.trusted}
        _write_card(folder / CARD, card | {"sha256": checkpoint.weights_sha256}, checkpoint)
        return
    if has_plain_weights(model):  # copying them spares the import of torch
        shutil.copyfile(str(model.weights), folder / WEIGHTS)
        if sha256_of(folder / WEIGHTS) != checkpoint.weights_sha256:
            raise RobustgateError(f"{model.weights} has changed since it was pulled. Run again.")
        write_torch_card(checkpoint, folder, WEIGHTS, {})
        return
    weights = WEIGHTS if model.run(_write_weights, folder.absolute() / WEIGHTS) else None
    rebuild = partial(_rebuild, model, folder, weights)
    sources = needed_code(model, rebuild) if checkpoint.code else {}
    write_torch_card(checkpoint, folder, weights, sources)
    if checkpoint.code:
        _require_self_contained(model, folder)


def read_twin(folder: Path) -> TorchModel:
    """For a worker of this run. A folder from a registry is read by its card, never unpickled."""
    if not (folder / _PICKLE).is_file():
        return load_torch_model(CARD, folder)
    model: TorchModel = pickle.loads((folder / _PICKLE).read_bytes())
    return model


def write_torch_card(
    checkpoint: Checkpoint,
    folder: Path,
    weights: str | None,
    code: Mapping[str, bytes],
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


def _write_weights(model: TorchModel, path: Path) -> bool:
    """From a fresh module, since some change their weights on entering evaluation mode."""
    from robustgate.models.network import build_body
    from robustgate.models.weights import save_weights

    module = build_body(model)
    if module.state_dict():
        save_weights(module, path, model.weights)
    return bool(module.state_dict())


def _rebuild(
    model: TorchModel, folder: Path, weights: str | None, sources: Sources
) -> Sources | None:
    """What a copy with these sources loads, if it is the same model. They are not left there."""
    write_torch_card(model.checkpoint, folder, weights, sources)
    try:
        copy = read_twin(folder)
        loaded = {place: sources[place] for place in copy.build.sources if place in sources}
        return loaded if copy.behaviour == model.behaviour else None
    except RobustgateError:
        return None
    finally:
        for place in sources:
            (folder / place).unlink()


def _require_self_contained(model: TorchModel, folder: Path) -> None:
    """Only code is copied: any other file that a factory reads may be private."""
    try:
        if read_twin(folder).behaviour == model.behaviour:
            return
        cause = "it gives other outputs or gradients"
    except RobustgateError as error:
        cause = str(error).rstrip(".")
    read = [name for name, sha256 in model.build.code.files.items() if sha256]
    data = listing([name for name in read if not name.endswith(".py")]) or "other files"
    raise IncompleteCopyError(
        f"A copy of {model.checkpoint.title} cannot be attacked, since its factory needs more "
        f"than its own code ({cause}). Make it do without {data}, and name its weights in the card."
    )


def _write_card(path: Path, card: dict[str, Any], checkpoint: Checkpoint) -> None:
    described: dict[str, Any] = {
        "preprocess": checkpoint.preprocess.plain(),
        "classes": list(checkpoint.classes),
    }
    if checkpoint.about:
        described["about"] = checkpoint.about.model_dump(mode="json", exclude_none=True)
    yaml = YAML(pure=True)
    # Names such as `? a` would change their meaning inside brackets, and folding loses spaces.
    yaml.default_flow_style, yaml.width = False, 1 << 30
    yaml.allow_unicode = False  # an escaped no-break space survives being read back
    yaml.dump(card | described, path)
