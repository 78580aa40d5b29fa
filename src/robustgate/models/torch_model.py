"""The torch model behind a card: what is exported, and where gradients come from."""

import pickle
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from robustgate.errors import RobustgateError, gist
from robustgate.spec.models import Checkpoint
from robustgate.spec.run_config import Device
from robustgate.storage.files import digest

if TYPE_CHECKING:
    from torch import nn

    from robustgate.models.network import PlacedNetwork

T = TypeVar("T")


@dataclass(frozen=True)
class TorchModel:
    """It holds what is needed to build the network, so it is cheap until it is used."""

    checkpoint: Checkpoint
    weights: "Path | nn.Module | None"  # a file, a live module, or None if a factory makes them
    root: Path = field(default_factory=Path.cwd)  # absolute; a factory's code is found from it

    @cached_property
    def sha256(self) -> str:
        """Equal for two models that give the same gradients, wherever their files are."""
        checkpoint = self.checkpoint
        facts = {"source", "weights_sha256", "weights_key", "preprocess", "config", "options"}
        hashed = checkpoint.model_dump(mode="json", include=facts)
        if not checkpoint.runs_own_code:
            return digest(hashed)
        from robustgate.models.network import behaviour_hash

        code = checkpoint.code and checkpoint.code.sha256
        return digest(hashed, code, self.apply(behaviour_hash, checkpoint))

    def apply(self, function: Callable[..., T], *arguments: object) -> T:
        """`function(classifier, *arguments)`, with the classifier on the CPU."""
        from robustgate.models.network import build_network

        return function(build_network(self), *arguments)

    def on(self, device: Device) -> "PlacedNetwork":
        from robustgate.models.network import place_network

        return place_network(self, device)

    def __reduce__(self) -> tuple[Any, ...]:
        """cloudpickle also carries a live module's class from a notebook or a script."""
        import cloudpickle

        title = self.checkpoint.title
        try:
            return _unpickle, (cloudpickle.dumps((self.checkpoint, self.weights, self.root)), title)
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
