"""Folding batch norms into the convolutions before them, which makes gradients much cheaper."""

import copy
from collections import Counter
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_weights

# By exact name: a subclass may do anything, such as standardise its weights.
_CONVOLUTIONS = {"Conv2d", "Conv2dSame"}
_NORMS = {"BatchNorm2d", "BatchNormAct2d"}
_TOLERANCE = 1e-4  # of the logits' range


def fold_batch_norms(network: nn.Module, example: Tensor) -> nn.Module:
    """A copy that computes the same function; or `network`, if the copy differs on `example`."""
    expected, pairs = _trace(network, example)
    if not pairs:
        return network
    folded = copy.deepcopy(network)
    for convolution_name, norm_name in pairs:
        convolution: Any = folded.get_submodule(convolution_name)
        norm: Any = folded.get_submodule(norm_name)
        convolution.weight, convolution.bias = fuse_conv_bn_weights(
            convolution.weight,
            convolution.bias,
            norm.running_mean,
            norm.running_var,
            norm.eps,
            norm.weight,
            norm.bias,
        )
        # timm's BatchNormAct2d goes on to a dropout and an activation, which are its children.
        folded.set_submodule(norm_name, nn.Sequential(*norm.children()))
    folded.eval().requires_grad_(False)
    gap = (folded(example) - expected).abs().max()
    return folded if gap <= _TOLERANCE * (expected.max() - expected.min()) else network


def _trace(network: nn.Module, example: Tensor) -> tuple[Tensor, list[tuple[str, str]]]:
    """The logits, and each convolution whose output goes to one batch norm and nowhere else."""
    names = {layer: name for name, layer in network.named_modules()}
    calls: Counter[nn.Module] = Counter()
    made_by: dict[Any, nn.Module] = {}  # by autograd's node
    read_by: dict[Any, nn.Module] = {}

    def note(layer: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        calls[layer] += 1
        if type(layer).__name__ in _CONVOLUTIONS:
            made_by[output.grad_fn] = layer
        elif layer.track_running_stats:
            read_by[inputs[0].grad_fn] = layer

    watched = [layer for layer in names if type(layer).__name__ in _CONVOLUTIONS | _NORMS]
    hooks = [layer.register_forward_hook(note) for layer in watched]
    try:
        with torch.enable_grad():
            logits = network(example.clone().requires_grad_())
    finally:
        for hook in hooks:
            hook.remove()
    readers = _readers(logits)
    return logits.detach(), [
        (names[made_by[node]], names[norm])
        for node, norm in read_by.items()
        if node in made_by and readers[node] == calls[norm] == calls[made_by[node]] == 1
    ]


def _readers(output: Tensor) -> Counter[Any]:
    """How many operations read the result of each one."""
    readers: Counter[Any] = Counter()
    waiting = [output.grad_fn] if output.grad_fn else []
    while waiting:
        for node, _ in waiting.pop().next_functions:
            if node is not None:
                readers[node] += 1
                if readers[node] == 1:
                    waiting.append(node)
    return readers
