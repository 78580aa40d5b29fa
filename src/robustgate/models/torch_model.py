"""The torch model behind a card: what is exported, and where gradients come from."""

import pickle
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from robustgate.errors import RobustgateError, gist
from robustgate.models.isolation.process import Build, FactoryProcess
from robustgate.models.isolation.relocation import Relocation
from robustgate.spec.models import Checkpoint
from robustgate.spec.run_config import Device
from robustgate.storage.files import digest

if TYPE_CHECKING:
    from torch import nn

    from robustgate.models.classifier import Classifier
    from robustgate.models.network import PlacedNetwork

T = TypeVar("T")


@dataclass(frozen=True)
class TorchModel:
    """It holds what is needed to build the network, so it is cheap until it is used."""

    checkpoint: Checkpoint
    weights: "Path | nn.Module | None"  # a file, a live module, or None if a factory makes them
    root: Path = field(default_factory=Path.cwd)  # absolute; a factory's code is found from it
    relocate: Relocation | None = None
    process: FactoryProcess = field(default_factory=FactoryProcess, compare=False, repr=False)

    @property
    def home(self) -> Path:
        """The folder that a factory runs in."""
        code = self.checkpoint.code
        return code.folders(self.root)[0] if code and code.standalone else self.root

    @property
    def build(self) -> Build:
        """Of a `python:` model."""
        return self.process.build(self)

    @cached_property
    def sha256(self) -> str:
        """Equal for two models that give the same gradients, wherever their files are."""
        checkpoint = self.checkpoint
        facts = {"source", "weights_sha256", "weights_key", "preprocess", "config", "options"}
        hashed = checkpoint.model_dump(mode="json", include=facts)
        if not checkpoint.runs_own_code:
            return digest(hashed)
        return digest(hashed, checkpoint.code and self.build.code.sha256, self.behaviour)

    @property
    def behaviour(self) -> str:
        """A hash of the network's output and gradient on one fixed input."""
        if self.checkpoint.code:
            return self.build.behaviour
        from robustgate.models.network import behaviour_hash

        return behaviour_hash(replace(self).classifier, self.checkpoint)

    @cached_property
    def classifier(self) -> "Classifier":
        """In evaluation mode, with its weights frozen. For the functions that `run` is given."""
        from robustgate.models.classifier import wrap
        from robustgate.models.network import build_body

        return wrap(build_body(self), self.checkpoint.preprocess, self.checkpoint.title)

    def run(self, function: Callable[..., T], *arguments: object) -> T:
        """`function(model, *arguments)`, in a process of its own if this is a `python:` model."""
        if self.checkpoint.code:
            return self.process.call(self, function, *arguments)
        return function(replace(self), *arguments)  # a copy, whose classifier is not kept

    def on(self, device: Device) -> "PlacedNetwork":
        from robustgate.models.network import place_network

        return place_network(self, device)

    def __reduce__(self) -> tuple[Any, ...]:
        """cloudpickle also carries a live module's class from a notebook or a script."""
        import cloudpickle

        title = self.checkpoint.title
        fields = self.checkpoint, self.weights, self.root, self.relocate
        try:
            return _unpickle, (cloudpickle.dumps(fields), title)
        except Exception as error:  # the user's class, which may hold anything
            raise RobustgateError(
                f"{title} cannot be sent to a worker ({gist(error)}). Declare it in a card."
            ) from error


def _unpickle(content: bytes, title: str) -> TorchModel:
    try:
        return TorchModel(*pickle.loads(content))
    except (ImportError, AttributeError) as error:
        raise RobustgateError(
            f"A worker cannot rebuild {title} ({gist(error)}). Install its code there, or declare "
            "it in a card, whose code is sent with it."
        ) from None
