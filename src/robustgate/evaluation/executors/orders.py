"""What a worker process is asked to do."""

import pickle
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from robustgate.errors import RobustgateError, gist
from robustgate.evaluation.settings import Settings
from robustgate.evaluation.shards import Shard
from robustgate.models.checkpoints import pull_checkpoint
from robustgate.models.declarations import declare
from robustgate.models.model import Model
from robustgate.models.torch_model import TorchModel
from robustgate.spec.models import ModelInfo

if TYPE_CHECKING:
    from torch import nn


@dataclass(frozen=True)
class Recipe:
    """A model as paths on the worker's machine. Equal recipes share one loaded model."""

    model: str  # a `ModelInfo`, as JSON
    onnx: Path
    weights: Path | None = None
    card: Path | None = None  # a bundle's, which stands for the torch model
    module: Path | None = None  # a live module, from `dump_module`

    def files(self) -> Model:
        model = ModelInfo.model_validate_json(self.model)
        if self.module:
            return Model(
                model, self.onnx, TorchModel(model, _load_module(self.module, model.title))
            )
        if self.card is None:
            own = model.torch_model
            return Model(model, self.onnx, TorchModel(own, self.weights) if own else None)
        stored, torch_model, _ = pull_checkpoint(declare(str(self.card)))
        changes = {"twin": stored} if model.kind == "onnx" else dict(stored)
        return Model(model.model_copy(update=changes), self.onnx, torch_model)


@dataclass(frozen=True)
class Order:
    recipe: Recipe
    settings: Settings
    shards: Sequence[Shard]
    roots: Mapping[str, Path]
    folder: Path  # which relative paths start from


def dump_module(module: "nn.Module", path: Path, title: str) -> None:
    """cloudpickle also carries a class that was defined in a notebook or a script."""
    import cloudpickle

    try:
        content = cloudpickle.dumps(module)
    except Exception as error:  # the user's class, which may hold anything
        raise RobustgateError(
            f"{title} cannot be sent to a worker ({gist(error)}). Declare it in a card."
        ) from error
    path.write_bytes(content)


def _load_module(path: Path, title: str) -> "nn.Module":
    try:
        module: nn.Module = pickle.loads(path.read_bytes())
    except (ImportError, AttributeError) as error:
        raise RobustgateError(
            f"A worker cannot rebuild {title} ({gist(error)}). Install its code there, or declare "
            "it in a card, whose code is sent with it."
        ) from None
    return module
