"""Signs, on clean photos, that attacks on them may fail for a reason other than robustness."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from robustgate.attacks.gradient import Network, fgsm, rivalry
from robustgate.results.table import Flag
from robustgate.spec.arrays import Logits

# Past this lead, float32 gives every rival a probability of about zero, and cross-entropy is flat.
_SATURATED_LEAD = 80
# More than a grey level, so that rounding the input cannot hide the step.
_PROBE = 2 / 255


def output_sign(logits: Logits, again: Logits) -> Flag | None:
    """From two passes of the judged model over one image."""
    if np.abs(logits - again).max() > 1e-4 * np.ptp(logits):
        return "random_output"
    if logits.min() >= 0 and abs(logits.sum() - 1) < 1e-3:
        return "softmax_output"
    second, first = np.sort(logits)[-2:]
    return "saturated_output" if first - second > _SATURATED_LEAD else None


def gradient_signs(
    scores: Network,
    images: Tensor,
    labels: Tensor,
    ascent: Tensor,
    generators: Sequence[np.random.Generator],
) -> list[Flag | None]:
    """Where a step along the gradient fails, try the cheapest attack without one: a random step.

    An honest gradient's step does far more harm, since all its pixels pull together.
    """
    with torch.no_grad():
        guided = scores(fgsm(images, ascent, _PROBE))
        beaten = guided.argmax(dim=1) == labels
        if standing := beaten.nonzero()[:, 0].tolist():
            coins = np.stack([generators[at].choice([-1, 1], images.shape[1:]) for at in standing])
            random = ascent.new_tensor(coins)
            harm = [
                rivalry(scores(fgsm(images[standing], step, _PROBE)), labels[standing])
                for step in (random, -random)
            ]
            beaten[standing] = rivalry(guided, labels)[standing] <= torch.maximum(*harm)
    flat = (ascent.flatten(1) == 0).all(dim=1).tolist()
    return [
        "zero_gradient" if zero else "misleading_gradient" if lost else None
        for zero, lost in zip(flat, beaten.tolist(), strict=True)
    ]
