"""A torch module whose passes run in a factory's process, with the model's own backward."""

from itertools import count
from typing import Any

import torch
from torch import Tensor, nn

from robustgate.models.torch_model import TorchModel
from robustgate.spec.arrays import Batch, Logits

_numbers = count()
# In the factory's process: the latest pass's images and logits, with their graph, by its number.
_latest: dict[int, tuple[Tensor, Tensor]] = {}


class RemoteNetwork(nn.Module):
    def __init__(self, model: TorchModel) -> None:
        super().__init__()
        self._model = model

    def forward(self, images: Tensor) -> Tensor:
        device = images.device.type
        dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else None
        number = next(_numbers) if torch.is_grad_enabled() and images.requires_grad else None
        request = images.detach().cpu().numpy(), str(images.device), dtype, number
        values, differentiable = self._model.run(_forward, *request)
        logits = torch.tensor(values, device=images.device)
        if differentiable:
            logits = _Gradient.apply(images, logits, self._model, request)
        return logits


class _Gradient(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, images: Tensor, logits: Tensor, model: TorchModel, request: Any
    ) -> Tensor:
        ctx.model, ctx.request = model, request
        return logits.clone()

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None, None, None]:
        arguments = ctx.request[-1], upstream.detach().cpu().numpy()
        while (gradient := ctx.model.run(_backward, *arguments)) is None:
            ctx.model.run(_forward, *ctx.request)  # a later pass has taken this one's place
        return torch.tensor(gradient, device=upstream.device), None, None, None


def _forward(
    model: TorchModel, batch: Batch, device: str, dtype: torch.dtype | None, number: int | None
) -> tuple[Logits, bool]:
    if number is not None:
        _latest.clear()
    images = torch.tensor(batch, device=device, requires_grad=number is not None)
    if model.classifier.mean.device != images.device:
        model.classifier.to(device)
    autocast = torch.autocast(images.device.type, dtype, enabled=dtype is not None)
    with torch.set_grad_enabled(number is not None), autocast:
        logits = model.classifier(images).float()
    if number is not None:
        _latest[number] = images, logits
    return logits.detach().cpu().numpy(), logits.requires_grad


def _backward(model: TorchModel, number: int, upstream: Logits) -> Batch | None:
    if number not in _latest:
        return None
    images, logits = _latest[number]
    # Some attacks ask for one pass's gradient for each class in turn. Unlike `grad`, `backward`
    # also works through checkpointed layers.
    images.grad = None
    logits.backward(logits.new_tensor(upstream), retain_graph=True)
    return (torch.zeros_like(images) if images.grad is None else images.grad).cpu().numpy()
