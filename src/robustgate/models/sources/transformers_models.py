"""`transformers:NAME`: an image classifier from the hub, or from a folder that it was saved in."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL.Image import Resampling
from torch import nn

from robustgate.errors import RobustgateError, gist
from robustgate.models.declarations import SAVED_CONFIG, SAVED_PROCESSOR, SAVED_WEIGHTS, Declaration
from robustgate.models.fetching import published_on_hub
from robustgate.models.metadata import require_order
from robustgate.models.preprocess import crop_share
from robustgate.models.sources import Description
from robustgate.models.weights import StateDict, read_state, require_fit, unwrapped
from robustgate.spec.cards import Preprocess
from robustgate.spec.imagenet import imagenet_classes, imagenet_words
from robustgate.spec.models import Checkpoint

try:
    import transformers
except ImportError:
    raise RobustgateError(
        "A transformers: source needs that package. Run pip install 'robustgate[transformers]'."
    ) from None

# These say where the model came from, or repeat its classes.
_INCIDENTAL = ("_name_or_path", "transformers_version", "id2label", "label2id")


def describe(declared: Declaration, own: Path | None) -> Description:
    saved = _read(declared, SAVED_CONFIG)
    config = _config(saved, declared.origin)
    weights = own or _file(declared, *SAVED_WEIGHTS)
    if not declared.card.weights:
        require_order(declared.classes, _class_names(config), declared.card.source)
    given = declared.card.preprocess.model_dump(exclude_none=True)
    return Description(
        weights,
        _preprocess(declared) if Preprocess.missing(given) else {},
        None if declared.card.weights and declared.classes else config.num_labels,
        _class_names(config),
        config={key: value for key, value in saved.items() if key not in _INCIDENTAL}
        | {"num_labels": config.num_labels},
    )


def build(checkpoint: Checkpoint, weights: Path) -> nn.Module:
    module, faults = _load(checkpoint, weights, checkpoint.classes)
    require_fit(checkpoint.weights or checkpoint.source, **faults)
    return module


def backbone(declared: Declaration, checkpoint: Checkpoint, own: Path | None) -> StateDict:
    """Layers that only pre-training needed, such as a pooler, are left behind."""
    module, faults = _load(checkpoint, own or _file(declared, *SAVED_WEIGHTS))
    unfit = {kind: faults[kind] for kind in ("missing", "misshapen")}
    require_fit(
        checkpoint.weights or checkpoint.source,
        **{kind: [n for n in names if "classifier" not in n] for kind, names in unfit.items()},
    )
    random = {fault.partition(" ")[0] for names in unfit.values() for fault in names}
    return {name: tensor for name, tensor in module.state_dict().items() if name not in random}


def _load(
    checkpoint: Checkpoint, weights: Path, classes: tuple[str, ...] = ()
) -> tuple[nn.Module, dict[str, list[str]]]:
    origin, (architecture, config) = checkpoint.weights or checkpoint.source, _design(checkpoint)
    state = unwrapped(read_state(weights, checkpoint.weights_key, origin, classes), {})
    # Its own loader knows which keys have been renamed, but fills any gap with random numbers.
    with _quiet():
        loaded: tuple[nn.Module, dict[str, Any]] = architecture.from_pretrained(
            None,
            config=config,
            state_dict=state,
            dtype=torch.float32,
            ignore_mismatched_sizes=True,
            output_loading_info=True,
        )
    module, faults = loaded
    return module, {
        "missing": sorted(faults["missing_keys"]),
        "extra": sorted(faults["unexpected_keys"]),
        "misshapen": sorted(
            f"{name} is {list(found)}, not {list(wanted)}"
            for name, found, wanted in faults["mismatched_keys"]
        ),
    }


def blank(checkpoint: Checkpoint) -> nn.Module:
    architecture, config = _design(checkpoint)
    config.num_labels = len(checkpoint.classes)
    module: nn.Module = architecture(config)
    return module


def _design(checkpoint: Checkpoint) -> tuple[Any, Any]:
    """The model's class, and its configuration."""
    assert checkpoint.config is not None
    config = _config(checkpoint.config, "")
    if (config.num_labels, len(checkpoint.classes)) != (1, 2):
        config.num_labels = len(checkpoint.classes)
    architecture: Any = transformers.MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING[type(config)]
    if isinstance(architecture, tuple):  # such as DeiT, with and without a teacher's head
        named = (one for one in architecture if one.__name__ in (config.architectures or ()))
        architecture = next(named, architecture[0])
    return architecture, config


def _class_names(config: Any) -> tuple[str, ...] | None:
    """The config's labels, with ImageNet's as WordNet ids. None if they name nothing."""
    names = tuple(str(config.id2label[index]) for index in range(config.num_labels))
    if [name.split(",")[0] for name in names] == list(imagenet_words().values()):
        return imagenet_classes()
    unnamed = names == tuple(f"LABEL_{index}" for index in range(len(names)))
    return None if unnamed or len(set(names)) < max(len(names), 2) else names


def _config(saved: dict[str, Any], origin: str) -> Any:
    kind = str(saved.get("model_type"))
    if kind in transformers.CONFIG_MAPPING:
        config = transformers.CONFIG_MAPPING[kind].from_dict(dict(saved))
        if type(config) in transformers.MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING:
            return config
    raise RobustgateError(
        f"{origin}: transformers has no image classifier of the type '{kind}', and code from a "
        "repository is never run. Upgrade transformers, or build the model in a python: factory."
    )


def _preprocess(declared: Declaration) -> dict[str, Any]:
    """The image processor's steps in our terms. Whatever has none, the card must give."""
    path = _file(declared, SAVED_PROCESSOR)
    try:
        with _quiet():
            processor = transformers.AutoImageProcessor.from_pretrained(
                path.parent, local_files_only=True, trust_remote_code=False
            )
    except (OSError, ValueError) as error:
        raise RobustgateError(
            f"{declared.origin}: its image processor cannot be read ({gist(error)}). "
            "Give size, crop, interpolation, mean and std under preprocess in a card."
        ) from None
    steps = processor.to_dict()
    if any(steps.get(step) for step in ("do_flip_channel_order", "rescale_offset", "do_pad")):
        raise RobustgateError(
            f"{declared.origin}: its {type(processor).__name__} does more than resize, crop and "
            "normalise. Wrap the model and those steps in a python: factory."
        )
    return _geometry(steps) | _normalisation(steps)


def _geometry(steps: dict[str, Any]) -> dict[str, Any]:
    size: Any = dict(steps.get("size") or {})
    crop: Any = dict(steps.get("crop_size") or {})
    found = {"interpolation": Resampling(int(steps.get("resample", 2))).name.lower()}
    short, share = size.get("shortest_edge"), steps.get("crop_pct")
    if short and share and not steps.get("do_center_crop"):  # ConvNeXt's rule, also for ResNet
        rule = {"crop": share} if short < 384 else {"crop": 1, "mode": "squash"}
        return found | {"size": short} | rule
    resized = (short, short) if short else (size.get("height"), size.get("width"))
    kept = (crop.get("height"), crop.get("width")) if steps.get("do_center_crop") else resized
    if share or None in (*resized, *kept) or (short and not steps.get("do_center_crop")):
        return found
    mode = "center" if short else "squash"
    return found | {"size": kept, "crop": crop_share(kept[0], resized[0]), "mode": mode}


def _normalisation(steps: dict[str, Any]) -> dict[str, Any]:
    scale = 255 * (steps.get("rescale_factor", 1 / 255) if steps.get("do_rescale", True) else 1)
    mean, std = (steps["image_mean"], steps["image_std"]) if steps.get("do_normalize") else (0, 1)
    return {"mean": np.divide(mean, scale).tolist(), "std": np.divide(std, scale).tolist()}


def _read(declared: Declaration, name: str) -> dict[str, Any]:
    path = _file(declared, name)
    try:
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError):
        raise RobustgateError(f"{path} is not valid JSON. Save or fetch it again.") from None


def _file(declared: Declaration, *names: str) -> Path:
    if declared.saved_folder is None:
        repository, _, revision = declared.card.address.partition("@")
        return published_on_hub(repository, revision or None, names, declared.origin)
    path = Path(declared.saved_folder, names[0])
    if not (declared.root / path).is_file():
        raise RobustgateError(
            f"{declared.origin}: there is no {path}. Call save_pretrained on both the model and "
            "its image processor."
        )
    return declared.root / path


@contextmanager
def _quiet() -> Iterator[None]:
    """Its report on loading would come before our error, and say that loading went ahead."""
    log: Any = transformers.utils.logging
    level, bars = log.get_verbosity(), log.is_progress_bar_enabled()
    log.set_verbosity_error()
    log.disable_progress_bar()
    try:
        yield
    finally:
        log.set_verbosity(level)
        if bars:
            log.enable_progress_bar()
