"""The torch side of a model: what is exported, and where gradients come from."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from robustgate.errors import RobustgateError
from robustgate.files import digest, sha256_of
from robustgate.models.checkpoints import source_module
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
        output = self.body((images - self.mean) / self.std)
        if isinstance(output, Mapping):
            output = output["logits"]
        elif isinstance(output, tuple | list):
            output = output[0]
        logits: Tensor = getattr(output, "logits", output)
        return logits


def build_network(checkpoint: Checkpoint, weights: Path | None) -> Classifier:
    """On the CPU, in evaluation mode, with its weights frozen."""
    if weights and sha256_of(weights) != checkpoint.weights_sha256:
        raise RobustgateError(f"{weights} has changed since it was pulled. Run again.")
    # Initialising layers draws random numbers, which are not ours to take from the caller.
    with torch.random.fork_rng(devices=[]):
        body = source_module(checkpoint.source).build(checkpoint, weights)
    if weights and checkpoint.weights:
        load_weights(body, weights, checkpoint.weights_key, checkpoint.weights)
    return Classifier(body, checkpoint.preprocess).eval().requires_grad_(False)


def behaviour_hash(checkpoint: Checkpoint, weights: Path | None) -> str:
    """A hash of the network's output and gradient on one fixed input."""
    draws = np.random.default_rng(0).random((1, 3, *checkpoint.preprocess.size), np.float32)
    image = torch.from_numpy(draws).requires_grad_()
    logits = build_network(checkpoint, weights)(image)
    if logits.requires_grad:
        logits.max().backward()
    return digest(logits.tolist(), None if image.grad is None else image.grad.tolist())


class PlacedNetwork:
    """A network on its device, with the memory layout in which convolutions run fastest."""

    def __init__(self, network: nn.Module, device: Device, *, channels_last: bool = True) -> None:
        if device == "cuda" and not torch.cuda.is_available():
            raise RobustgateError(
                "torch cannot use the GPU. Install a CUDA build of torch that the driver "
                "supports, or set the device to cpu."
            )
        self.device = device
        self._network = network.to(device)
        self._layout = torch.channels_last if channels_last else torch.contiguous_format
        for layer in network.modules():
            if isinstance(layer, nn.Conv2d):
                layer.weight.data = layer.weight.contiguous(memory_format=self._layout)

    def __call__(self, images: Tensor) -> Tensor:
        logits: Tensor = self._network(images.contiguous(memory_format=self._layout))
        return logits

    def tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self.device)

    def score(self, batch: Batch) -> Logits:
        with torch.no_grad(), full_precision():
            return self(self.tensor(batch)).cpu().numpy()


def place_network(checkpoint: Checkpoint, weights: Path | None, device: Device) -> PlacedNetwork:
    # Users' own modules often flatten with view(), which fails on the faster layout.
    channels_last = checkpoint.source.startswith("timm:")
    return PlacedNetwork(build_network(checkpoint, weights), device, channels_last=channels_last)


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
