"""Pulling the checkpoint that a card names: its weights, classes and preprocessing."""

from pathlib import Path
from typing import Any

import timm
from huggingface_hub import hf_hub_download, try_to_load_from_cache

from robustgate.errors import RobustgateError, gist, suggest
from robustgate.files import sha256_of
from robustgate.spec.cards import Declaration, Preprocess
from robustgate.spec.config import validate
from robustgate.spec.imagenet import imagenet_classes
from robustgate.spec.models import Checkpoint


def pull_checkpoint(declared: Declaration) -> tuple[Checkpoint, Path]:
    """The checkpoint, and where its weights are on this machine."""
    card, origin = declared.card, declared.origin
    config = _timm_config(card.source.removeprefix("timm:"), origin)
    classes, preprocess = _classes(declared, config), _preprocess(declared, config)
    weights = Path(declared.weights_path) if declared.weights_path else _download(config, origin)
    sha256 = sha256_of(weights)
    if card.sha256 not in (None, sha256):
        raise RobustgateError(
            f"{origin} pins the weights to {card.sha256}, but {weights} hashes to {sha256}. "
            "If the change is meant, update sha256 in the card; if not, fetch the file again."
        )
    checkpoint = Checkpoint(
        name=card.name,
        source=card.source,
        card_sha256=declared.sha256,
        weights=card.weights,
        weights_key=card.weights_key,
        weights_suffix=weights.suffix,
        weights_sha256=sha256,
        preprocess=preprocess,
        classes=classes,
    )
    return checkpoint, weights


def _timm_config(name: str, origin: str) -> Any:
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


def _classes(declared: Declaration, config: Any) -> tuple[str, ...]:
    outputs = config.num_classes - (config.label_offset or 0)
    if declared.classes is None:
        if outputs != len(imagenet_classes()):
            raise RobustgateError(
                f"{declared.origin} is not an ImageNet-1k classifier: it has {outputs:,} outputs. "
                "List its classes in a card."
            )
        return imagenet_classes()
    if declared.weights_path is None and len(declared.classes) != outputs:
        raise RobustgateError(
            f"{declared.origin} lists {len(declared.classes):,} classes, but the published "
            f"weights have {outputs:,} outputs. Name your own weights in the card."
        )
    return declared.classes


def _preprocess(declared: Declaration, config: Any) -> Preprocess:
    published = {
        "size": config.input_size[1:],
        "crop": config.crop_pct,
        "mode": config.crop_mode,
        "interpolation": config.interpolation,
        "mean": config.mean,
        "std": config.std,
    }
    changes = declared.card.preprocess.model_dump(exclude_none=True)
    origin = f"{declared.origin} needs a preprocess entry in its card, since timm's is unsupported"
    return validate(published | changes, Preprocess, origin)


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
