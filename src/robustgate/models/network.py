"""The torch side of a model: what is exported, and where gradients come from."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from robustgate.errors import RobustgateError
from robustgate.models.batch_norm_folding import fold_batch_norms
from robustgate.models.checkpoints import source_module
from robustgate.models.classifier import Classifier
from robustgate.models.devices import padded_size
from robustgate.models.isolation.remote_network import RemoteNetwork
from robustgate.models.misbehaviour import require_finite_gradient
from robustgate.models.stem import stack_stem
from robustgate.models.torch_model import TorchModel
from robustgate.models.transfer import require_torch_on
from robustgate.spec.arrays import Batch, Logits
from robustgate.spec.models import Checkpoint
from robustgate.spec.run_config import Device, Precision
from robustgate.storage.files import digest, sha256_of


def build_body(model: TorchModel) -> nn.Module:
    """The source's own module, with its weights loaded."""
    checkpoint, weights = model.checkpoint, model.weights
    if isinstance(weights, Path) and sha256_of(weights) != checkpoint.weights_sha256:
        raise RobustgateError(f"{weights} has changed since it was pulled. Run again.")
    # Initialising layers draws random numbers, which are not ours to take from the caller.
    with torch.random.fork_rng(devices=[]):
        body: nn.Module = source_module(checkpoint.kind).build(checkpoint, weights)
    return body


def blank_body(checkpoint: Checkpoint, seed: int) -> nn.Module:
    """The source's own module, as it is before training. Call it within `project_imports`."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        body: nn.Module = source_module(checkpoint.kind).blank(checkpoint)
    return body


def behaviour_hash(classifier: Classifier, checkpoint: Checkpoint) -> str:
    """Of the output and the gradient on one fixed input."""
    image = _fixed_image(checkpoint).requires_grad_()
    with torch.enable_grad(), full_precision():
        try:
            logits = classifier(image)
        except ValueError:  # a batch norm on batch statistics, which the export will name
            logits = classifier(image.repeat(2, 1, 1, 1))
        with suppress(Exception):  # only an attack needs the gradient, and it reports the fault
            (logits.max() - logits.min()).backward()
    return digest(logits.tolist(), None if image.grad is None else image.grad.tolist())


class PlacedNetwork:
    """A network on its device, with the memory layout in which convolutions run fastest."""

    def __init__(self, network: nn.Module, device: Device, *, channels_last: bool = True) -> None:
        require_torch_on(device)
        self.device = device
        self._network = network.to(device)
        self._layout = torch.channels_last if channels_last else torch.contiguous_format
        for layer in network.modules():
            if isinstance(layer, nn.Conv2d):
                layer.weight.data = layer.weight.contiguous(memory_format=self._layout)

    def __call__(self, images: Tensor) -> Tensor:
        count = len(images)
        if spare := padded_size(count, self.device) - count:
            images = torch.cat([images, images[:spare].detach()])
        logits: Tensor = self._network(images.contiguous(memory_format=self._layout))
        return logits[:count] if spare else logits

    def score(self, batch: Batch | Tensor, precision: Precision = "float32") -> Logits:
        half = torch.autocast(self.device, torch.float16, enabled=precision == "float16")
        with torch.no_grad(), full_precision(), half:
            return self(torch.as_tensor(batch, device=self.device)).float().cpu().numpy()


def place_network(model: TorchModel, device: Device) -> PlacedNetwork:
    checkpoint = model.checkpoint
    network = RemoteNetwork(model) if checkpoint.code else replace(model).classifier
    # Users' own modules may branch on their input, which one traced pass would miss, and often
    # flatten with view(), which fails on the faster layout.
    standard = checkpoint.kind in ("timm", "torchvision", "searched")
    placed = fold_batch_norms(network, _fixed_image(checkpoint)) if standard else network
    if placed is not network and device == "cpu":
        stack_stem(placed)
    placed.register_forward_pre_hook(partial(_watch_gradient, checkpoint.title))
    return PlacedNetwork(placed, device, channels_last=standard)


def _watch_gradient(title: str, network: nn.Module, inputs: tuple[Tensor]) -> Tensor:
    """The libraries' attacks would go on with a NaN, find nothing, and call that robust."""
    images = inputs[0].view_as(inputs[0])  # or the hooks would pile up on the caller's tensor
    if images.requires_grad:
        check = partial(require_finite_gradient, images=images.detach(), title=title)
        images.register_hook(check)
    return images


def _fixed_image(checkpoint: Checkpoint) -> Tensor:
    draws = np.random.default_rng(0).random((1, 3, *checkpoint.preprocess.size), np.float32)
    return torch.from_numpy(draws)


@contextmanager
def full_precision() -> Iterator[None]:
    """No TF32, and no algorithm whose result depends on timing, so that a rerun is identical."""
    backends: Any = torch.backends
    cudnn, mkldnn = backends.cudnn, backends.mkldnn
    with ExitStack() as stack:
        # Each inherits from one before it, so it shows its own value only once those are cleared.
        switches = [backends, cudnn, cudnn.conv, cudnn.rnn, backends.cuda.matmul]
        for switch in (*switches, mkldnn.conv, mkldnn.rnn, mkldnn.matmul):
            stack.callback(setattr, switch, "fp32_precision", switch.fp32_precision)
            switch.fp32_precision = "none"
        # torch keeps its older switches apart from those, and reading one raises if they disagree.
        stack.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
        torch.set_float32_matmul_precision("highest")
        flags = {"allow_tf32": False, "enabled": True, "benchmark": False, "deterministic": True}
        for name, value in flags.items():
            try:
                before = getattr(cudnn, name)
            except RuntimeError:
                before = True
            stack.callback(setattr, cudnn, name, before)
            setattr(cudnn, name, value)
        # These kernels for attention add up their gradients in whatever order their threads end.
        for kernel in ("mem_efficient", "cudnn"):
            enable = getattr(backends.cuda, f"enable_{kernel}_sdp")
            stack.callback(enable, getattr(backends.cuda, f"{kernel}_sdp_enabled")())
            enable(False)
        yield
