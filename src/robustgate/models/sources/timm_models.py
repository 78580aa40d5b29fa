"""`timm:NAME`: one of timm's architectures, with its published weights or the card's."""

from pathlib import Path
from typing import Any

import timm
from torch import nn

from robustgate.errors import RobustgateError, suggest
from robustgate.models.declarations import Declaration
from robustgate.models.fetching import published_on_hub
from robustgate.models.sources import Description
from robustgate.models.weights import StateDict, fitted, load_state, read_state
from robustgate.spec.models import Checkpoint


def describe(declared: Declaration, own: Path | None) -> Description:
    config = published_config(declared)
    outputs = config.num_classes - (config.label_offset or 0)
    preprocess = preprocess_of(config.to_dict())
    if own:
        return Description(own, preprocess, None if declared.classes else outputs)
    declared.class_list(outputs)  # a mismatch is better found before the download
    repository, revision, name = hub = _on_hub(config, declared.origin)
    weights = published_on_hub(repository, revision, [name], declared.origin)
    return Description(weights, preprocess, outputs, hub=hub)


def preprocess_of(config: dict[str, Any]) -> dict[str, Any]:
    names = {"crop_pct": "crop", "crop_mode": "mode"}
    keys = ("crop_pct", "crop_mode", "interpolation", "mean", "std")
    given = {names.get(key, key): config[key] for key in keys if config.get(key)}
    return given | {"size": config["input_size"][1:]}


def build(checkpoint: Checkpoint, weights: Path) -> nn.Module:
    name, options = checkpoint.source.removeprefix("timm:"), _options(checkpoint)
    config: Any = timm.get_pretrained_cfg(name)
    if checkpoint.weights is None:
        # timm's own loader knows which published files need their keys renamed.
        published = {"file": str(weights)}
        channels = config.input_size[0]
        return timm.create_model(
            name, True, pretrained_cfg_overlay=published, in_chans=channels, **options
        )

    def make(channels: int, outputs: int) -> nn.Module:
        return timm.create_model(name, in_chans=channels, num_classes=outputs, **options)

    state = read_state(weights, checkpoint.weights_key, checkpoint.weights, checkpoint.classes)
    module = fitted(make, len(checkpoint.classes), state)
    load_state(module, state, checkpoint.weights)
    return module


def blank(checkpoint: Checkpoint) -> nn.Module:
    name = checkpoint.source.removeprefix("timm:")
    channels, outputs = len(checkpoint.preprocess.mean), len(checkpoint.classes)
    return timm.create_model(name, in_chans=channels, num_classes=outputs, **_options(checkpoint))


def backbone(declared: Declaration, checkpoint: Checkpoint, own: Path | None) -> StateDict:
    if own:
        return read_state(own, checkpoint.weights_key, str(checkpoint.weights))
    repository, revision, name = _on_hub(published_config(declared), declared.origin)
    weights = published_on_hub(repository, revision, [name], declared.origin)
    return build(checkpoint, weights).state_dict()


def _options(checkpoint: Checkpoint) -> dict[str, Any]:
    config: Any = timm.get_pretrained_cfg(checkpoint.source.removeprefix("timm:"))
    size = checkpoint.preprocess.size
    resized = config.fixed_input_size and size != tuple(config.input_size[1:])
    return {"img_size": size} if resized else {}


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


def _on_hub(config: Any, origin: str) -> tuple[str, str | None, str]:
    if not config.hf_hub_id:
        raise RobustgateError(
            f"{origin}: timm publishes no weights for it on the Hugging Face hub. "
            "Name a weights file in a card."
        )
    repository, _, revision = config.hf_hub_id.partition("@")
    return repository, revision or None, config.hf_hub_filename or "model.safetensors"
