"""Showing that a twin responds to perturbations as its ONNX file does.

Two models can agree on every clean photo and differ under attack. What is crafted on the one then
leaves the other standing, and it looks robust. So both get a step along the twin's gradient, which
must move the file as it moves the twin, and random noise, which finds what only the file feels.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from robustgate.attacks import TWIN_PHOTOS
from robustgate.attacks.gradient import ascent, fgsm
from robustgate.attacks.target import CleanImage, TargetModel
from robustgate.errors import RobustgateError
from robustgate.models.model import sample_batch
from robustgate.models.onnx_parts import is_quantised

_STEP = 2 / 255
# Random pixels mostly cancel, so it takes this much for the response to stand out from rounding.
_NOISE = 32 / 255

# A float file has no reason to differ. Moving ResNet-18's weights by a tenth gives 0.6.
_FLOAT_DIFFERENCE = 0.2
_FLOAT_ROUNDING = 0.002  # of the logits' size: a few of float16's steps
# For ResNet-18 in int8, static or dynamic, the step keeps 0.75 to 0.93 of its effect, and noise has
# up to 1.2 times its own.
_QUANTISED_EFFECT, _QUANTISED_SENSITIVITY = 0.6, 1.5
_QUANTISED_ROUNDING = 0.05  # of the logits' spread


class Responses(NamedTuple):
    """One model's logits for the photos, and how each probe changes them."""

    clean: Tensor
    step: Tensor
    noise: Tensor


def require_twin(target: TargetModel, images: list[CleanImage]) -> None:
    info = target.predictor.info
    if info.twin is None:
        return
    file, twin = _responses(target, images[:TWIN_PHOTOS])
    fault = _float_fault(file, twin)
    remedy = "Set twin in its card to the torch model that this very file was made from."
    if fault and is_quantised(target.predictor.onnx):
        fault = _quantised_fault(file, twin)
        remedy += " If it is that model, quantise it more finely, or remove the twin."
    if info.label:
        remedy += " This is a stored copy, so compare with a version or commit that is corrected."
    if fault:
        raise RobustgateError(
            f"{info.title} does not respond to perturbations like its twin {info.twin.title}: "
            f"{fault}. Attacks crafted on that twin would make the file look robust. {remedy}"
        )


def _float_fault(file: Responses, twin: Responses) -> str | None:
    """A temperature or a bias may differ, since neither turns the gradient."""
    scale = max(_slope(file.step, twin.step), 0)
    probes = {"step": "a step along the twin's gradient", "noise": "random noise"}
    for name, probe in probes.items():
        ours, theirs = getattr(file, name), getattr(twin, name)
        difference = _size(ours - (scale or 1) * theirs)
        allowed = _FLOAT_DIFFERENCE * scale * _size(theirs) + _FLOAT_ROUNDING * _size(file.clean)
        if difference > allowed:
            share = difference / max(_size(ours), (scale or 1) * _size(theirs))
            return f"under {probe}, the changes in their logits differ by {share:.0%}"
    return None


def _quantised_fault(file: Responses, twin: Responses) -> str | None:
    spread = _size(_centred(file.clean))
    scale = spread / (_size(_centred(twin.clean)) or 1) or 1
    if (effect := _slope(file.step, scale * twin.step)) < _QUANTISED_EFFECT:
        return f"a step along the twin's gradient has only {max(effect, 0):.0%} of its effect"
    expected = scale * _size(twin.noise)
    if _size(file.noise) > _QUANTISED_SENSITIVITY * expected + _QUANTISED_ROUNDING * spread:
        return f"random noise moves its logits by {_size(file.noise):.2g}, not by {expected:.2g}"
    return None


def _responses(target: TargetModel, images: list[CleanImage]) -> tuple[Responses, Responses]:
    """The file's and the twin's. Sample photos fill up a shard that has too few to judge by."""
    network, (pixels, _) = target.predictor.network, target.tensors(images)
    if len(images) < TWIN_PHOTOS:
        sample = sample_batch(target.predictor.info)[: TWIN_PHOTOS - len(images)]
        pixels = torch.cat([pixels, pixels.new_tensor(sample)])

    def in_batches(work: Callable[[Tensor], Tensor], inputs: Tensor) -> Tensor:
        return torch.cat(target.batcher.map(work, inputs))

    def signs(batch: Tensor) -> Tensor:
        return ascent(network, batch, target.scores(batch).argmax(dim=1))

    coins = pixels.new_tensor(np.random.default_rng(0).choice([-1, 1], pixels.shape))
    inputs = pixels, fgsm(pixels, in_batches(signs, pixels), _STEP), fgsm(pixels, coins, _NOISE)
    with torch.no_grad():
        sides = [torch.stack([in_batches(f, x) for x in inputs]) for f in (target.scores, network)]
    if any(map(_are_probabilities, sides)):
        sides = [(x if _are_probabilities(x) else x.softmax(dim=-1)).add(1e-4).log() for x in sides]
    file, twin = (Responses(x[0], *_centred(x[1:] - x[0])) for x in sides)
    return file, twin


def _are_probabilities(outputs: Tensor) -> bool:
    return bool(outputs.min() >= 0 and (outputs.sum(dim=-1) - 1).abs().max() < 1e-2)


def _centred(logits: Tensor) -> Tensor:
    return logits - logits.mean(dim=-1, keepdim=True)


def _size(values: Tensor) -> float:
    return float(values.square().mean().sqrt())


def _slope(ours: Tensor, theirs: Tensor) -> float:
    """How much of `theirs` there is in `ours`, by least squares."""
    return float((ours * theirs).sum() / theirs.square().sum()) if theirs.any() else 1.0
