"""Models that stand beside another: one that transfer attacks are crafted on, or a teacher."""

from collections.abc import Sequence

import torch
from torch import Tensor

from robustgate.errors import RobustgateError, listing
from robustgate.models.checkpoints import pull_checkpoint
from robustgate.models.declarations import Declaration, declare
from robustgate.models.network import place_network
from robustgate.spec.conditions import Condition
from robustgate.spec.params import Device


class Surrogate:
    """Takes the judged model's own crop, and answers in the judged model's order of classes."""

    def __init__(
        self, declared: Declaration, classes: Sequence[str], device: Device, role: str = "surrogate"
    ) -> None:
        checkpoint, pulled = pull_checkpoint(declared)
        assert checkpoint.torch_model is not None
        self.checkpoint = checkpoint.torch_model
        index = {name: position for position, name in enumerate(self.checkpoint.classes)}
        if missing := [name for name in classes if name not in index]:
            raise RobustgateError(
                f"The {role} {declared.origin} lacks the model's classes {listing(missing)}. "
                f"Name a {role} that has them all."
            )
        self._order = [index[name] for name in classes]
        self._network = place_network(self.checkpoint, pulled.weights, device)

    def __call__(self, images: Tensor) -> Tensor:
        size = self.checkpoint.preprocess.size
        if images.shape[2:] != size:
            images = torch.nn.functional.interpolate(images, size, mode="bilinear", antialias=True)
        return self._network(images)[:, self._order]


def declare_surrogate(attack: Condition) -> Declaration:
    declared = declare(str(attack.surrogate))
    if declared.sha256 != attack.surrogate_sha256:
        raise RobustgateError(f"{declared.origin} has changed since planning. Run again.")
    return declared
