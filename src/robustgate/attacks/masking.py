"""Signs, on clean photos, that attacks on them may fail for a reason other than robustness."""

from functools import partial

import numpy as np
import torch

from robustgate.attacks.counting import GRADIENTS
from robustgate.attacks.gradient import Network, fgsm, rivalry
from robustgate.attacks.target import CleanImage, TargetModel
from robustgate.errors import RobustgateError
from robustgate.results.table import Flag
from robustgate.spec.arrays import Logits
from robustgate.spec.conditions import Condition

# Past this lead, float32 gives every rival a probability of about zero, and cross-entropy is flat.
_SATURATED_LEAD = 80
# More than a grey level, so that rounding the input cannot hide the step.
_PROBE = 2 / 255

Flags = dict[int, Flag]  # by position


def output_flags(images: list[CleanImage]) -> Flags:
    """Random outputs need no flag, since the predictor refuses them."""
    return _raised({image.position: _output_sign(image.logits) for image in images})


def gradient_flags(target: TargetModel, images: list[CleanImage]) -> Flags:
    probe = partial(_gradient_signs, target, target.predictor.network, target.scores, GRADIENTS)
    return _raised(target.each(probe, images))


def surrogate_flags(target: TargetModel, images: list[CleanImage], attack: Condition) -> Flags:
    surrogate = target.network(attack)
    of_gradients = partial(_gradient_signs, target, surrogate, surrogate, attack.kind)
    signs = _raised(target.each(of_gradients, images))
    if len(signs) > max(len(images) / 2, 1):
        raise RobustgateError(
            f"The surrogate {attack.surrogate} has a gradient that is zero or misleading, so "
            "what is crafted on it would fool nothing. Name another."
        )

    def probe(batch: list[CleanImage]) -> list[Flag | None]:
        pixels, labels = target.tensors(batch)
        with torch.no_grad():
            right = (surrogate(pixels).argmax(dim=1) == labels).tolist()
        for image in batch:
            target.passes.note(image.position, attack.kind, 1, f"{attack.kind} when clean")
        return [None if is_right else "surrogate_wrong" for is_right in right]

    return _raised(target.each(probe, images))


def _raised(flags: dict[int, Flag | None]) -> Flags:
    return {position: flag for position, flag in flags.items() if flag}


def _output_sign(logits: Logits) -> Flag | None:
    if logits.min() >= 0 and abs(logits.sum() - 1) < 1e-3:
        return "softmax_output"
    second, first = np.sort(logits)[-2:]
    return "saturated_output" if first - second > _SATURATED_LEAD else None


def _gradient_signs(
    target: TargetModel, network: Network, scores: Network, purpose: str, batch: list[CleanImage]
) -> list[Flag | None]:
    """Where a step along the gradient fails, try the cheapest attack without one: a random step.

    An honest gradient's step does far more harm, since all its pixels pull together.
    """
    (images, labels), ascent = target.tensors(batch), target.ascent(network, batch)
    generators = target.generators(batch, "probe")
    with torch.no_grad():
        guided = scores(fgsm(images, ascent, _PROBE))
        beaten = guided.argmax(dim=1) == labels
        if unbroken := beaten.nonzero()[:, 0].tolist():
            coins = np.stack([generators[at].choice([-1, 1], images.shape[1:]) for at in unbroken])
            random = ascent.new_tensor(coins)
            harm = [
                rivalry(scores(fgsm(images[unbroken], step, _PROBE)), labels[unbroken])
                for step in (random, -random)
            ]
            beaten[unbroken] = rivalry(guided, labels)[unbroken] <= torch.maximum(*harm)
    for index, image in enumerate(batch):
        target.passes.note(image.position, purpose, 4 if index in unbroken else 2)
    flat = (ascent.flatten(1) == 0).all(dim=1).tolist()
    return [
        "zero_gradient" if zero else "misleading_gradient" if lost else None
        for zero, lost in zip(flat, beaten.tolist(), strict=True)
    ]
