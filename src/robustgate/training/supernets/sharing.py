"""Running a smaller network on a supernet's weights, and training them all at once."""

import random
from functools import partial
from operator import attrgetter

import torch
from torch import Tensor, nn
from torch.nn import functional

from robustgate.models.declarations import Declaration
from robustgate.models.sources.searched_networks import make_network
from robustgate.models.weights import StateDict
from robustgate.spec.supernets import Architecture, Space

_RANDOM_NETWORKS = 2  # in each step, between the largest and the smallest


def declare_largest(bare: Declaration, space: Space) -> Declaration:
    """`bare` is the family's source, with no card."""
    largest = space.pick(max)
    preprocess = space.preprocess.model_copy(update={"size": (largest.size, largest.size)})
    card = bare.card.model_copy(
        update={"options": largest.layers.plain(), "preprocess": preprocess}
    )
    return bare.model_copy(update={"card": card})


def share(
    supernet: nn.Module, architecture: Architecture, classes: int
) -> tuple[nn.Module, StateDict]:
    """A network without weights, and a view of the supernet's tensor for each that it needs."""
    with torch.device("meta"):
        network = make_network(architecture.family, architecture.layers, classes)
    shapes = {name: tensor.shape for name, tensor in network.state_dict().items()}
    return network, {name: _part(attrgetter(name)(supernet), shapes[name]) for name in shapes}


def _part(tensor: Tensor, shape: torch.Size) -> Tensor:
    """The first channels, and the centre of a kernel."""
    for axis, length in enumerate(shape):
        if spare := tensor.shape[axis] - length:
            tensor = tensor.narrow(axis, spare // 2 if axis >= 2 else 0, length)
    return tensor


def run_inside(
    supernet: nn.Module, architecture: Architecture, classes: int, images: Tensor
) -> Tensor:
    """Gradients reach the supernet. Its batch norms' statistics stay those of the largest."""
    network, tensors = share(supernet, architecture, classes)
    tensors |= {name: tensors[name].clone() for name, _ in network.named_buffers()}
    if images.shape[-1] != architecture.size:
        images = functional.interpolate(images, architecture.size, mode="bilinear", antialias=True)
    logits: Tensor = torch.func.functional_call(network.train(supernet.training), tensors, images)
    return logits


def add_sandwich(supernet: nn.Module, space: Space) -> None:
    """While it trains, its logits are followed by those of two random networks and the smallest.

    That is the sandwich rule. Being one forward pass, it needs nothing special under torchrun.
    """
    supernet.register_forward_hook(partial(_sandwich, space))


def _sandwich(space: Space, supernet: nn.Module, inputs: tuple[Tensor], logits: Tensor) -> Tensor:
    if not supernet.training:
        return logits
    smaller = [*(space.pick(random.choice) for _ in range(_RANDOM_NETWORKS)), space.pick(min)]
    others = (run_inside(supernet, one, logits.shape[1], inputs[0]) for one in smaller)
    return torch.cat([logits, *others])
