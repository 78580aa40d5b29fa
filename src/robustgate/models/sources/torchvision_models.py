"""`torchvision:NAME[.WEIGHTS]`: a classifier, with its published weights or the card's."""

import re
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torchvision import models

from robustgate.errors import RobustgateError, gist, suggest
from robustgate.models.declarations import Declaration
from robustgate.models.preprocess import crop_share
from robustgate.models.sources import Description
from robustgate.models.weights import StateDict, fitted, load_state, read_state
from robustgate.spec.models import Checkpoint


def describe(declared: Declaration, own: Path | None) -> Description:
    recipe = _recipe(declared.card.address, declared.origin)
    outputs, transform = len(recipe.meta["categories"]), recipe.transforms()
    if own is None:
        declared.class_list(outputs)  # a mismatch is better found before the download
    preprocess = {
        "size": transform.crop_size[0],
        "crop": crop_share(transform.crop_size[0], transform.resize_size[0]),
        "interpolation": transform.interpolation.value,
        "mean": transform.mean,
        "std": transform.std,
    }
    weights = own or _download(recipe.url, declared.origin)
    return Description(weights, preprocess, None if own and declared.classes else outputs)


def build(checkpoint: Checkpoint, weights: Path) -> nn.Module:
    name = checkpoint.source.removeprefix("torchvision:").partition(".")[0]
    origin = checkpoint.weights or checkpoint.source
    state = _state(checkpoint, weights, checkpoint.classes)
    options = _options(name, checkpoint.preprocess.size, state) | checkpoint.options

    def make(channels: int, outputs: int) -> nn.Module:
        return _construct(name, outputs, options)

    module = fitted(make, len(checkpoint.classes), state)
    load_state(module, state, origin)
    return module


def blank(checkpoint: Checkpoint) -> nn.Module:
    name = checkpoint.source.removeprefix("torchvision:").partition(".")[0]
    options = _options(name, checkpoint.preprocess.size, {}) | checkpoint.options
    return _construct(name, len(checkpoint.classes), options)


def _construct(name: str, outputs: int, options: dict[str, Any]) -> nn.Module:
    try:
        module: nn.Module = models.get_model(name, num_classes=outputs, **options)
    except (TypeError, ValueError) as error:
        raise RobustgateError(
            f"torchvision cannot build {name} ({gist(error)}). Check the card's options."
        ) from None
    return module


def backbone(declared: Declaration, checkpoint: Checkpoint, own: Path | None) -> StateDict:
    url = _recipe(declared.card.address, declared.origin).url
    state = _state(checkpoint, own or _download(url, declared.origin))
    return {name: tensor for name, tensor in state.items() if not name.lower().startswith("aux")}


def _state(checkpoint: Checkpoint, weights: Path, classes: tuple[str, ...] = ()) -> StateDict:
    origin = checkpoint.weights or checkpoint.source
    state = read_state(weights, checkpoint.weights_key, origin, classes)
    # The published DenseNets were saved when a module's name could hold a dot.
    dotted = re.compile(r"(denselayer\d+\.(?:norm|conv))\.(\d)")
    return {dotted.sub(r"\1\2", key): tensor for key, tensor in state.items()}


def _options(name: str, size: tuple[int, int], state: StateDict) -> dict[str, Any]:
    """What torchvision itself sets when it is asked for published weights."""
    if name in ("googlenet", "inception_v3"):
        auxiliary = any("aux" in key.lower() for key in state)
        return {"aux_logits": auxiliary, "init_weights": False}
    if name.startswith("vit_"):
        return {"image_size": size[0]}
    return {"input_size": size} if name.startswith("maxvit_") else {}


def _recipe(address: str, origin: str) -> Any:
    name, _, tag = address.partition(".")
    known = models.list_models(models)
    if name not in known:
        raise RobustgateError(
            f"{origin}: torchvision has no classifier '{name}'. {suggest(name, known)}"
        )
    recipes = models.get_model_weights(name).__members__
    tag = tag.upper() or "DEFAULT"
    if tag not in recipes:
        choices = [f"{name}.{other}" for other in recipes]
        raise RobustgateError(
            f"{origin}: torchvision has no weights named '{address}'. {suggest(address, choices)}"
        )
    return recipes[tag]


def _download(url: str, origin: str) -> Path:
    """Into torchvision's own cache. A file's name ends with the start of its hash."""
    path = Path(torch.hub.get_dir(), "checkpoints", url.rpartition("/")[2]).absolute()
    if not path.is_file():
        path.parent.mkdir(parents=True, exist_ok=True)
        hashed = torch.hub.HASH_REGEX.search(path.name)
        try:
            torch.hub.download_url_to_file(url, str(path), hashed[1] if hashed else None, False)
        except (OSError, RuntimeError) as error:
            raise RobustgateError(
                f"{origin}: could not download {url} ({gist(error)}). "
                "Check the connection, or name a local weights file in a card."
            ) from None
    return path
