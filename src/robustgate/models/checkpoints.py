"""Pulling the checkpoint that a card names: its weights, classes and preprocessing."""

import hashlib
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from robustgate.errors import RobustgateError, listing
from robustgate.models.declarations import Declaration
from robustgate.models.description_cache import LIBRARIES, remembered
from robustgate.models.fetching import named_weights
from robustgate.models.pins import unpinned
from robustgate.models.sources import IN_THE_GRAPH, Description
from robustgate.models.torch_model import TorchModel
from robustgate.spec.cards import Preprocess
from robustgate.spec.config import validate
from robustgate.spec.imagenet import imagenet_classes
from robustgate.spec.models import Checkpoint
from robustgate.storage.files import sha256_of

if TYPE_CHECKING:
    from robustgate.models.weights import StateDict

_SOURCES = {
    "timm": "timm_models",
    "torchvision": "torchvision_models",
    "transformers": "transformers_models",
    "python": "factories",
    "onnx": "onnx_files",
    "torch": "torch_files",
    "searched": "searched_networks",
    "live": "live_modules",
}
_NO_WEIGHTS = hashlib.sha256().hexdigest()  # a stored copy names its weights, if it has any
_UNREAD = Path("unread")  # for weights that a source need only know not to download


def source_module(kind: str) -> ModuleType:
    """Imported on demand, so that an ONNX file is pulled without torch."""
    return import_module(f"robustgate.models.sources.{_SOURCES[kind]}")


def pull_checkpoint(
    declared: Declaration, cache: Path | None = None
) -> tuple[Checkpoint, TorchModel | None, Path | None]:
    """The checkpoint, its torch model, and the file that an `onnx:` source names.

    With `cache`, a later pull of a timm or torchvision model imports no torch.
    """
    card = declared.card
    own = named_weights(declared)
    sha256 = declared.weights_sha256 or (sha256_of(own) if own else "")
    if own:
        _check_pin(declared, sha256)
    known = _describe(declared, own, cache)
    if known.weights and not own:
        sha256 = sha256_of(known.weights)
    if card.kind != "onnx":
        checkpoint = _checkpoint(declared, known, sha256)
        model = TorchModel(checkpoint, known.weights, declared.root, declared.relocate)
        model = _built(model) if card.kind == "python" else model
        _check_pin(declared, model.checkpoint.weights_sha256)
        if declared.relocate and declared.code and not (own or card.sha256):
            _require_no_download(declared, model)
        return model.checkpoint, model, None
    if declared.twin is None:
        return _checkpoint(declared, known, sha256), None, own
    twin, torch_model, _ = pull_checkpoint(_twin_of(declared), cache)
    # Only the file, or its card, can say whether its graph has the rest.
    geometry = twin.preprocess.model_dump(exclude=set(IN_THE_GRAPH))
    known = known._replace(
        preprocess=geometry | known.preprocess, classes=known.classes or twin.classes
    )
    checkpoint = _checkpoint(declared, known, sha256).model_copy(update={"twin": twin})
    _check_twin(checkpoint, twin, declared.origin)
    return checkpoint, torch_model, own


def untrained_checkpoint(declared: Declaration) -> Checkpoint:
    """A torch model's architecture, classes and preprocessing. No weights are fetched or read."""
    if declared.card.is_whole_model:
        whole = "an ONNX file" if declared.card.kind == "onnx" else "a saved model"
        raise RobustgateError(
            f"{declared.origin} is {whole}, and this needs a torch model's architecture. "
            "Name the model that the file was made from."
        )
    known = _describe(declared, _UNREAD, None)
    return _checkpoint(declared, known._replace(outputs=None, weights=None), sha256="")


def trained_classes(declared: Declaration) -> tuple[str, ...] | None:
    """What the outputs of a torch model's weights mean, where that is known."""
    if declared.card.weights and declared.classes:
        return declared.classes
    known = _describe(declared.model_copy(update={"classes": None}), _UNREAD, None)
    if declared.saved_folder and declared.classes and not known.classes:
        return declared.classes
    is_imagenet = known.outputs == len(imagenet_classes())
    return known.classes or (imagenet_classes() if is_imagenet else None)


def pull_backbone(declared: Declaration, checkpoint: Checkpoint) -> "StateDict":
    """The weights to fine-tune from: the card's, or else the source's."""
    own = named_weights(declared)
    if own is not None:
        _check_pin(declared, declared.weights_sha256 or sha256_of(own))
    state: StateDict = source_module(checkpoint.kind).backbone(declared, checkpoint, own)
    return state


def _describe(declared: Declaration, own: Path | None, cache: Path | None) -> Description:
    def describe() -> Description:
        known: Description = source_module(declared.card.kind).describe(declared, own)
        return known

    if cache is None or declared.card.kind not in LIBRARIES:
        return describe()
    return remembered(declared, own, describe, cache)


def _checkpoint(declared: Declaration, known: Description, sha256: str) -> Checkpoint:
    card = declared.card
    return Checkpoint(
        name=card.name,
        source=card.source,
        card_sha256=declared.sha256,
        weights=card.weights,
        weights_key=card.weights_key,
        weights_suffix=known.weights.suffix if known.weights else None,
        weights_sha256=sha256,
        preprocess=_preprocess(declared, known.preprocess),
        classes=declared.class_list(known.outputs, known.classes),
        code=declared.code,
        config=known.config,
        label=declared.label,
        options=_options(declared),
        about=card.about,
        output=known.output,
        trusted=card.trusted,
        logged=declared.logged,
    )


def _options(declared: Declaration) -> dict[str, Any]:
    """Two of torchvision's networks have an option that leaves no trace in their weights."""
    card, name = declared.card, declared.card.address.partition(".")[0]
    if card.kind != "torchvision" or name not in ("googlenet", "inception_v3"):
        return card.options
    if card.weights and "transform_input" not in card.options and declared.can_be_corrected:
        raise RobustgateError(
            f"{declared.origin} does not say whether its {name} had transform_input. If you "
            "fine-tuned torchvision's published weights, add `options: {transform_input: true}`. "
            "If you built it without them, add `options: {transform_input: false}`."
        )
    return {"transform_input": True} | card.options


def _built(model: TorchModel) -> TorchModel:
    """With what only running its factory can tell. A stored copy is run only if it is attacked."""
    checkpoint = model.checkpoint
    if checkpoint.code and checkpoint.code.standalone:
        code, state_sha256 = checkpoint.code, _NO_WEIGHTS
    else:
        code, state_sha256 = model.build.code, model.build.state_sha256 or ""
    known = {"code": code, "weights_sha256": checkpoint.weights_sha256 or state_sha256}
    return replace(model, checkpoint=checkpoint.model_copy(update=known))


def _twin_of(declared: Declaration) -> Declaration:
    twin = declared.twin
    assert twin is not None
    if declared.label is None:
        return twin
    code = twin.code
    if code and code.folder:
        code = code.model_copy(update={"standalone": True})
    return twin.model_copy(update={"code": code, "label": twin.card.source})


def _check_pin(declared: Declaration, sha256: str) -> None:
    card = declared.card
    if card.sha256 in (None, sha256):
        return
    remedy = "If the change is meant, update sha256 in the card; if not, fetch the file again."
    if declared.relocate:
        remedy = "Put that revision's weights back, and give the new ones a file of their own."
    raise RobustgateError(
        f"{declared.origin} pins the weights to {card.sha256}, but "
        f"{declared.file_title} hashes to {sha256}. {remedy}"
    )


def _require_no_download(declared: Declaration, model: TorchModel) -> None:
    if download := model.build.download:
        why = f"{declared.card.source} downloads from {download}, which may change at any time"
        raise unpinned(declared, why, model.checkpoint.weights_sha256)


def _check_twin(checkpoint: Checkpoint, twin: Checkpoint, origin: str) -> None:
    if twin.classes != checkpoint.classes:
        raise RobustgateError(
            f"{origin} has the classes {listing(checkpoint.classes)}, but its twin has "
            f"{listing(twin.classes)}. Give both the same list, in the same order."
        )
    if twin.preprocess.size != checkpoint.preprocess.size:
        raise RobustgateError(
            f"{origin} takes inputs of {list(checkpoint.preprocess.size)}, but its twin takes "
            f"{list(twin.preprocess.size)}. Set preprocess.size in the twin's card."
        )


def _preprocess(declared: Declaration, known: dict[str, Any]) -> Preprocess:
    values = declared.card.preprocess.applied_to(known)
    missing = Preprocess.missing(values)
    if missing:
        raise RobustgateError(
            f"{declared.origin} does not say how to prepare a photo. Give {listing(missing)} in a "
            "card, such as `preprocess: {size: 224, crop: 0.875, interpolation: bilinear}`."
        )
    origin = f"{declared.origin} needs a preprocess entry in its card; its source's is unsupported"
    return validate(values, Preprocess, origin)
