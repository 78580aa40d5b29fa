"""Signs, on clean photos, that attacks on them may fail for a reason other than robustness."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from robustgate.noise.attacks.gradient import Network, loss_gradient, rivalry
from robustgate.results.table import Flag

# Past this lead, float32 gives every rival a probability of about zero, and cross-entropy is flat.
_SATURATED_LEAD = 80
# More than a grey level, so that rounding the input cannot hide the step.
_PROBE = 2 / 255


def output_signs(scores: Network, images: Tensor) -> list[Flag | None]:
    """From two passes of the judged model."""
    first, second = (scores(images).cpu().numpy() for _ in range(2))
    return [_output_sign(logits, again) for logits, again in zip(first, second, strict=True)]


def _output_sign(logits: np.ndarray, again: np.ndarray) -> Flag | None:
    if np.abs(logits - again).max() > 1e-4 * np.ptp(logits):
        return "random_output"
    if logits.min() >= 0 and abs(logits.sum() - 1) < 1e-3:
        return "softmax_output"
    second, first = np.sort(logits)[-2:]
    return "saturated_output" if first - second > _SATURATED_LEAD else None


def gradient_signs(
    network: Network,
    scores: Network,
    images: Tensor,
    labels: Tensor,
    generators: Sequence[np.random.Generator],
) -> list[Flag | None]:
    """The cheapest gradient-free attack: one random step, either way.

    An honest gradient's step does far more harm, since all its pixels pull together.
    """
    direction = loss_gradient(network, images, labels).sign()
    coins = np.stack([rng.choice([-1, 1], images.shape[1:]) for rng in generators])
    random = images.new_tensor(coins)
    with torch.no_grad():
        guided, *blind = (
            rivalry(scores((images + _PROBE * step).clamp(0, 1)), labels)
            for step in (direction, random, -random)
        )
    flat = (direction.flatten(1) == 0).all(dim=1).tolist()
    beaten = (guided <= torch.maximum(*blind)).tolist()
    return [
        "zero_gradient" if zero else "misleading_gradient" if lost else None
        for zero, lost in zip(flat, beaten, strict=True)
    ]
