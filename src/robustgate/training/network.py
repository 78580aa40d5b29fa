"""The network that is trained, with what is added to it only while it learns."""

from functools import partial

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

from robustgate.errors import RobustgateError
from robustgate.models.classifier import Classifier, wrap
from robustgate.models.flops import count
from robustgate.models.weights import StateDict
from robustgate.spec.cards import About
from robustgate.spec.models import Checkpoint
from robustgate.training.initial_weights import heads, initial_body
from robustgate.training.jobs import Job
from robustgate.training.supernets.sharing import add_sandwich


def build_trainable(job: Job, checkpoint: Checkpoint) -> tuple[Classifier, About]:
    """The network, and its size without what is added to it."""
    module, classes = initial_body(job, checkpoint), len(checkpoint.classes)
    learning = [parameter for parameter in module.parameters() if parameter.requires_grad]
    network = wrap(module, checkpoint.preprocess, checkpoint.title)
    for parameter in learning:  # a factory may have frozen the others on purpose
        parameter.requires_grad_()
    outputs = network(torch.zeros(2, 3, *checkpoint.preprocess.size)).shape[1]
    if outputs != classes or not learning:
        raise RobustgateError(
            f"{job.model.origin} has {outputs} outputs and {len(learning)} tensors to train, for "
            f"{classes} classes. Make its factory give a trainable output for each class."
        )
    about = count(network, checkpoint)
    if job.recipe.dropout:
        _add_dropout(module, job.recipe.dropout, classes, job.model.origin)
    if job.recipe.reparameterize:
        _add_branches(module, job.model.origin)
    if job.recipe.supernet:
        add_sandwich(module, job.recipe.supernet)
    return network, about


def folded_state(module: nn.Module) -> StateDict:
    """The state of the card's own architecture, with any branches summed into their kernels."""
    state = module.state_dict()
    for name, layer in module.named_modules():
        if isinstance(layer, Branches):
            place = name.removesuffix("parametrizations.weight.0")
            state = {n: t for n, t in state.items() if not n.startswith(f"{place}parametrizations")}
            state[f"{place}weight"] = torch.as_tensor(module.get_submodule(place[:-1]).weight)
    return {name: tensor.detach().cpu().clone().contiguous() for name, tensor in state.items()}


class Branches(nn.Module):
    """RepVGG's 1x1 and identity branches beside a kernel, with scales where it has batch norms.

    They are linear, so they are summed as kernels and cost no second convolution. They start at
    zero, which leaves a pre-trained network as it is.
    """

    centre: Tensor
    identity: Tensor

    def __init__(self, layer: nn.Conv2d) -> None:
        super().__init__()
        outputs, inputs, height, width = layer.weight.shape
        self.pointwise = nn.Parameter(torch.zeros(outputs, inputs, 1, 1))
        self.gains = nn.Parameter(torch.ones(outputs))
        self.shortcut = nn.Parameter(torch.zeros(outputs))
        centre = torch.zeros(height, width)
        centre[height // 2, width // 2] = 1
        keeps_shape = layer.in_channels == outputs and set(layer.stride) == {1}
        identity = keeps_shape * torch.eye(inputs)[torch.arange(outputs) % inputs]
        self.register_buffer("centre", centre, persistent=False)
        self.register_buffer("identity", identity[..., None, None], persistent=False)

    def forward(self, kernel: Tensor) -> Tensor:
        gains, shortcut = (scale.view(-1, 1, 1, 1) for scale in (self.gains, self.shortcut))
        return gains * kernel + (self.pointwise + shortcut * self.identity) * self.centre


def _add_branches(module: nn.Module, origin: str) -> None:
    sliding = [
        layer
        for layer in module.modules()
        if isinstance(layer, nn.Conv2d) and not parametrize.is_parametrized(layer)
        if all(k % 2 and k > step for k, step in zip(layer.kernel_size, layer.stride, strict=True))
    ]
    if not sliding:
        raise RobustgateError(
            f"{origin} has no convolution of 3x3 or more to put branches beside. "
            "Turn reparameterize off for it."
        )
    for layer in sliding:
        parametrize.register_parametrization(layer, "weight", Branches(layer))


def _add_dropout(module: nn.Module, rate: float, classes: int, origin: str) -> None:
    last = heads(module, classes)
    if not last:
        raise RobustgateError(
            f"{origin} does not end in a layer with an output for each class, which dropout goes "
            "before. Put the dropout in its factory."
        )
    for layer in last.values():
        layer.register_forward_pre_hook(partial(_drop, rate))


def _drop(rate: float, layer: nn.Module, inputs: tuple[Tensor, ...]) -> Tensor:
    return nn.functional.dropout(inputs[0], rate, layer.training)
