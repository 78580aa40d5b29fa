"""A model as one folder that needs no network and no project, such as a registry keeps."""

import logging
import shutil
from contextlib import chdir
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from robustgate.errors import RobustgateError
from robustgate.evaluation.subject import ModelFiles
from robustgate.files import sha256_of, write_json
from robustgate.models.checkpoints import Weights, pull_checkpoint
from robustgate.spec.declarations import SAVED_CONFIG, declare
from robustgate.spec.models import Checkpoint

logger = logging.getLogger(__name__)

CARD, ONNX = "card.yaml", "model.onnx"
_TWIN, _WEIGHTS = "twin", "weights.safetensors"


def write_bundle(files: ModelFiles, folder: Path) -> Path:
    """Write the judged ONNX file, with its torch model as its twin, and return their card.

    The card gives the same fingerprint as `files.model`, wherever the folder is moved to.
    """
    model = files.model
    if sha256_of(files.onnx) != model.onnx_sha256:
        raise RobustgateError(f"{files.onnx} is not the file that was evaluated. Run again.")
    card = {"name": model.name, "source": f"onnx:{ONNX}", "sha256": model.onnx_sha256}
    folder.mkdir(parents=True, exist_ok=True)
    if model.torch_model is not None:
        write_twin(model.torch_model, files.weights, folder / _TWIN)
        card["twin"] = f"{_TWIN}/{CARD}"
    shutil.copyfile(files.onnx, folder / ONNX)
    _write_card(folder / CARD, card, model)
    return folder / CARD


def write_twin(checkpoint: Checkpoint, weights: Weights, folder: Path) -> None:
    from robustgate.models.network import build_body
    from robustgate.models.sources.factories import InProject, code_files
    from robustgate.models.weights import save_weights

    if checkpoint.kind == "live":
        raise RobustgateError(
            f"{checkpoint.title} exists only in this process, so it cannot be stored. "
            "Save its weights, and declare it in a card."
        )
    folder.mkdir(exist_ok=True)
    body = build_body(checkpoint, weights)
    module = body.module if isinstance(body, InProject) else body
    card = {"source": checkpoint.source}
    if module.state_dict():
        save_weights(module, folder / _WEIGHTS, weights)
        card |= {"weights": _WEIGHTS, "sha256": sha256_of(folder / _WEIGHTS)}
    if checkpoint.config is not None:
        write_json(folder / SAVED_CONFIG, checkpoint.config)
        card["source"] = "transformers:."
    _write_card(folder / CARD, card, checkpoint)
    if checkpoint.code is not None:
        for place, file in code_files(checkpoint).items():
            (folder / place).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, folder / place)
        _warn_unless_self_contained(folder, checkpoint.title)


def _warn_unless_self_contained(folder: Path, title: str) -> None:
    """Only attacks need the twin, so a factory that reads other files does not spoil the rest."""
    from robustgate.models.network import build_body

    try:
        with chdir(folder):
            twin, pulled = pull_checkpoint(declare(CARD))
            build_body(twin, pulled.weights)
    except RobustgateError as error:
        logger.warning(
            "The stored copy of %s cannot be attacked, since its factory needs more than its own "
            "code. Make it read no files, and name its weights in the card. %s",
            title,
            error,
        )


def _write_card(path: Path, card: dict[str, Any], checkpoint: Checkpoint) -> None:
    described = {"preprocess": checkpoint.preprocess.plain(), "classes": list(checkpoint.classes)}
    yaml = YAML(pure=True)
    yaml.allow_unicode = False  # an escaped no-break space survives being read back
    yaml.dump(card | described, path)
