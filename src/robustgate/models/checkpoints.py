"""Pulling the checkpoint that a card names: its weights, classes and preprocessing."""

from importlib import import_module
from pathlib import Path
from types import ModuleType

from robustgate.errors import RobustgateError, listing
from robustgate.models.sources import Description
from robustgate.spec.cards import Preprocess
from robustgate.spec.config import validate
from robustgate.spec.declarations import Declaration
from robustgate.spec.models import Checkpoint

_SOURCES = {"timm": "timm_models", "python": "factories", "onnx": "onnx_files"}


def source_module(source: str) -> ModuleType:
    """Imported on demand, so that an ONNX file is pulled without torch."""
    return import_module(f"robustgate.models.sources.{_SOURCES[source.partition(':')[0]]}")


def pull_checkpoint(declared: Declaration) -> tuple[Checkpoint, Path | None]:
    """The checkpoint, and the file that holds its weights if there is one."""
    card = declared.card
    known: Description = source_module(card.source).describe(declared)
    if card.sha256 not in (None, known.weights_sha256):
        raise RobustgateError(
            f"{declared.origin} pins the weights to {card.sha256}, but "
            f"{known.weights or card.source} hashes to {known.weights_sha256}. "
            "If the change is meant, update sha256 in the card; if not, fetch the file again."
        )
    checkpoint = Checkpoint(
        name=card.name,
        source=card.source,
        card_sha256=declared.sha256,
        weights=card.weights,
        weights_key=card.weights_key,
        weights_suffix=known.weights.suffix if known.weights else None,
        weights_sha256=known.weights_sha256,
        preprocess=_preprocess(declared, known),
        classes=declared.class_list(known.outputs, known.classes),
        code=declared.code,
    )
    return checkpoint, known.weights


def _preprocess(declared: Declaration, known: Description) -> Preprocess:
    values = known.preprocess | declared.card.preprocess.model_dump(exclude_none=True)
    required = [name for name, field in Preprocess.model_fields.items() if field.is_required()]
    if missing := [name for name in required if name not in values]:
        raise RobustgateError(
            f"{declared.origin} does not say how to prepare a photo. Give {listing(missing)} in a "
            "card, such as `preprocess: {size: 224, crop: 0.875, interpolation: bilinear}`."
        )
    origin = f"{declared.origin} needs a preprocess entry in its card; its source's is unsupported"
    return validate(values, Preprocess, origin)
