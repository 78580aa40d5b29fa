"""The torch side of a model: what is exported, and where gradients come from."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
from torch import Tensor, nn

from robustgate.errors import RobustgateError
from robustgate.files import sha256_of
from robustgate.models.weights import load_weights
from robustgate.spec.arrays import Batch, Logits
from robustgate.spec.cards import Preprocess
from robustgate.spec.models import Checkpoint
from robustgate.spec.params import Device


class Classifier(nn.Module):
    """RGB in [0, 1] to logits. With normalisation inside, budgets mean the same for every model."""

    mean: Tensor
    std: Tensor

    def __init__(self, body: nn.Module, preprocess: Preprocess) -> None:
        super().__init__()
        self.body = body
        self.register_buffer("mean", torch.tensor(preprocess.mean).view(1, 3, 1, 1))
        self.register_buffer("std", torch.tensor(preprocess.std).view(1, 3, 1, 1))

    def forward(self, images: Tensor) -> Tensor:
        logits: Tensor = self.body((images - self.mean) / self.std)
        return logits


def build_network(checkpoint: Checkpoint, weights: Path) -> Classifier:
    """On the CPU, in evaluation mode, with its weights frozen."""
    if sha256_of(weights) != checkpoint.weights_sha256:
        raise RobustgateError(f"{weights} has changed since it was pulled. Run again.")
    name = checkpoint.source.removeprefix("timm:")
    config: Any = timm.get_pretrained_cfg(name)
    options: dict[str, Any] = {}
    if config.fixed_input_size and checkpoint.preprocess.size != tuple(config.input_size[1:]):
        options["img_size"] = checkpoint.preprocess.size
    # Initialising layers draws random numbers, which are not ours to take from the caller.
    with torch.random.fork_rng(devices=[]):
        if checkpoint.weights is None:
            # timm's own loader knows which published files need their keys renamed.
            overlay = {"file": str(weights)}
            body = timm.create_model(name, True, pretrained_cfg_overlay=overlay, **options)
        else:
            body = timm.create_model(name, num_classes=len(checkpoint.classes), **options)
            load_weights(body, weights, checkpoint.weights_key, checkpoint.weights)
    return Classifier(body, checkpoint.preprocess).eval().requires_grad_(False)


class PlacedNetwork:
    """A network on its device, with the memory layout in which convolutions run fastest."""

    def __init__(self, network: nn.Module, device: Device) -> None:
        if device == "cuda" and not torch.cuda.is_available():
            raise RobustgateError(
                "torch cannot use the GPU. Install a CUDA build of torch that the driver "
                "supports, or set the device to cpu."
            )
        self.device = device
        self._network = network.to(device)
        for layer in network.modules():
            if isinstance(layer, nn.Conv2d):
                layer.weight.data = layer.weight.contiguous(memory_format=torch.channels_last)

    def __call__(self, images: Tensor) -> Tensor:
        logits: Tensor = self._network(images.contiguous(memory_format=torch.channels_last))
        return logits

    def tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self.device)

    def score(self, batch: Batch) -> Logits:
        with torch.no_grad(), full_precision():
            return self(self.tensor(batch)).cpu().numpy()


@contextmanager
def full_precision() -> Iterator[None]:
    """No TF32 and no timing-based choice of algorithm, so that a rerun on a GPU is identical."""
    matmul = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("highest")
    try:
        with torch.backends.cudnn.flags(
            enabled=True, benchmark=False, deterministic=True, allow_tf32=False
        ):
            yield
    finally:
        torch.set_float32_matmul_precision(matmul)
