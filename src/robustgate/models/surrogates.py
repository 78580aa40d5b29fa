"""Models that stand beside another: one that transfer attacks are crafted on, or a teacher."""

from collections.abc import Sequence

import torch
from torch import Tensor

from robustgate.errors import RobustgateError, listing
from robustgate.models.torch_model import TorchModel
from robustgate.spec.run_config import Device


class Surrogate:
    """Takes the judged model's own crop, and answers in the judged model's order of classes."""

    def __init__(
        self, model: TorchModel, classes: Sequence[str], device: Device, role: str = "surrogate"
    ) -> None:
        self.checkpoint = model.checkpoint
        index = {name: position for position, name in enumerate(self.checkpoint.classes)}
        missing = [name for name in classes if name not in index]
        if missing:
            raise RobustgateError(
                f"The {role} {self.checkpoint.title} lacks the model's classes "
                f"{listing(missing)}. Name a {role} that has them all."
            )
        self._order = [index[name] for name in classes]
        self._network = model.on(device)

    def __call__(self, images: Tensor) -> Tensor:
        size = self.checkpoint.preprocess.size
        if images.shape[2:] != size:
            images = torch.nn.functional.interpolate(images, size, mode="bilinear", antialias=True)
        return self._network(images)[:, self._order]
