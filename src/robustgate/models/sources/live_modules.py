"""A torch module that the caller holds, as in a notebook. Only copies of it are ever run."""

import copy
from collections.abc import Mapping
from os import PathLike, fspath
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from robustgate.errors import RobustgateError, gist, listing
from robustgate.models.declarations import read_classes
from robustgate.models.sources import UNNORMALISED
from robustgate.models.sources.timm_models import preprocess_of
from robustgate.models.torch_model import TorchModel
from robustgate.models.weights import state_hash
from robustgate.spec.cards import Card, Preprocess
from robustgate.spec.config import validate
from robustgate.spec.imagenet import imagenet_classes
from robustgate.spec.models import Checkpoint
from robustgate.storage.files import digest


def pull_module(
    module: object, classes: object, preprocess: Mapping[str, Any] | None
) -> tuple[Checkpoint, TorchModel, None]:
    """`classes` and `preprocess` are as in a card, and the result is as `pull_checkpoint`'s."""
    if not isinstance(module, nn.Module):
        raise RobustgateError(
            f"The model is a {type(module).__name__}. Give a card's path, a source or a torch "
            "module."
        )
    snapshot = _copy(_innermost(module))
    given = {
        "source": "python:live:module",
        "classes": _plain(classes),
        "preprocess": preprocess or {},
    }
    card = validate(given, Card, "evaluate")
    published = getattr(snapshot, "pretrained_cfg", None)  # timm's
    known = preprocess_of(published) if published else UNNORMALISED
    values = card.preprocess.applied_to(known)
    missing = Preprocess.missing(values)
    if missing:
        raise RobustgateError(
            f"A {type(snapshot).__name__} does not say how to prepare a photo. Give "
            f"{listing(missing)}, such as "
            "preprocess={'size': 224, 'crop': 0.875, 'interpolation': 'bilinear'}."
        )
    names = read_classes(card, Path(), Path()) or imagenet_classes()
    sha256 = state_hash(snapshot)
    checkpoint = Checkpoint(
        name=card.name,
        source=f"live:{(published or {}).get('architecture') or type(snapshot).__name__}",
        card_sha256=digest(card.digest(), names, sha256),
        weights=None,
        weights_key=None,
        weights_suffix=None,
        weights_sha256=sha256,
        preprocess=validate(values, Preprocess, "evaluate: preprocess"),
        classes=names,
    )
    return checkpoint, TorchModel(checkpoint, snapshot), None


def build(checkpoint: Checkpoint, weights: nn.Module) -> nn.Module:
    """Each user gets a copy of its own, since placing a network on a device moves it."""
    return _copy(weights)


def _plain(classes: object) -> object:
    if isinstance(classes, PathLike):
        return fspath(classes)
    return classes.tolist() if hasattr(classes, "tolist") else classes  # NumPy's and pandas's


def _innermost(module: nn.Module) -> nn.Module:
    """Without the wrappers that spread a module over GPUs or compile it."""
    if isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return _innermost(module.module)
    compiled = getattr(module, "_orig_mod", None)
    return module if compiled is None else _innermost(compiled)


def _copy(module: nn.Module) -> nn.Module:
    # Pruning, weight norm and kept activations leave tensors that are part of a graph, and
    # deepcopy refuses those.
    held = (value for layer in module.modules() for value in vars(layer).values())
    memo = {id(t): t.detach().clone() for t in held if isinstance(t, Tensor) and not t.is_leaf}
    try:
        copied = copy.deepcopy(module, memo).cpu().float()
        copied.eval()  # it returns None where train() is overridden without a return
        return copied
    except Exception as error:  # the user's class, which may hold anything
        raise RobustgateError(
            f"The {type(module).__name__} cannot be copied ({gist(error)}), and evaluating it in "
            "place would change it. Pass only the network, or declare it in a card."
        ) from error
