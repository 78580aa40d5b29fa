"""`timm:NAME`: one of timm's architectures, with its published weights or the card's."""

from pathlib import Path
from typing import Any

import timm
from huggingface_hub import hf_hub_download, try_to_load_from_cache
from torch import nn

from robustgate.errors import RobustgateError, gist, suggest
from robustgate.files import sha256_of
from robustgate.models.sources import Description
from robustgate.spec.declarations import Declaration
from robustgate.spec.models import Checkpoint


def describe(declared: Declaration) -> Description:
    config = published_config(declared)
    outputs = config.num_classes - (config.label_offset or 0)
    own = declared.weights_path
    if own is None:
        declared.class_list(outputs)  # a mismatch is better found before the download
    weights = Path(own) if own else _download(config, declared.origin)
    preprocess = {
        "size": config.input_size[1:],
        "crop": config.crop_pct,
        "mode": config.crop_mode,
        "interpolation": config.interpolation,
        "mean": config.mean,
        "std": config.std,
    }
    fixed = None if own and declared.classes else outputs
    return Description(weights, sha256_of(weights), preprocess, fixed)


def build(checkpoint: Checkpoint, weights: Path | None) -> nn.Module:
    """With the published weights loaded, unless the card names its own."""
    name = checkpoint.source.removeprefix("timm:")
    config: Any = timm.get_pretrained_cfg(name)
    options: dict[str, Any] = {}
    if config.fixed_input_size and checkpoint.preprocess.size != tuple(config.input_size[1:]):
        options["img_size"] = checkpoint.preprocess.size
    if checkpoint.weights is not None:
        return timm.create_model(name, num_classes=len(checkpoint.classes), **options)
    # timm's own loader knows which published files need their keys renamed.
    return timm.create_model(name, True, pretrained_cfg_overlay={"file": str(weights)}, **options)


def published_config(declared: Declaration) -> Any:
    name, origin = declared.card.source.removeprefix("timm:"), declared.origin
    architecture = name.partition(".")[0]
    if not timm.is_model(architecture):
        known = timm.list_pretrained() if "." in name else timm.list_models()
        raise RobustgateError(f"{origin}: timm has no model '{name}'. {suggest(name, known)}")
    try:
        return timm.get_pretrained_cfg(name)
    except RuntimeError:
        known = timm.list_pretrained(f"{architecture}.*") or [architecture]
        raise RobustgateError(
            f"{origin}: timm has no weights named '{name}'. {suggest(name, known)}"
        ) from None


def _download(config: Any, origin: str) -> Path:
    if not config.hf_hub_id:
        raise RobustgateError(
            f"{origin}: timm publishes no weights for it on the Hugging Face hub. "
            "Name a weights file in a card."
        )
    repository, _, revision = config.hf_hub_id.partition("@")
    where = {
        "repo_id": repository,
        "filename": config.hf_hub_filename or "model.safetensors",
        "revision": revision or None,
    }
    # A file that is already here is used as it is, so a repeat needs no network.
    if isinstance(cached := try_to_load_from_cache(**where), str):
        return Path(cached)
    try:
        return Path(hf_hub_download(**where))
    except Exception as error:  # the hub passes on the errors of whichever HTTP client it uses
        raise RobustgateError(
            f"{origin}: could not download {repository} from the Hugging Face hub "
            f"({gist(error)}). Check the connection, or name a local weights file in a card."
        ) from None
