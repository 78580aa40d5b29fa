"""FGSM and PGD. They craft examples; the caller checks the budget and judges success."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from robustgate.errors import RobustgateError

Network = Callable[[Tensor], Tensor]
# (examples, labels) -> which of them fool the model that is being judged
Referee = Callable[[Tensor, Tensor], Tensor]


def fgsm(
    network: Network, images: Tensor, labels: Tensor, budgets: Sequence[float]
) -> list[Tensor]:
    """One signed step of each whole budget, all from a single gradient."""
    inputs = images.detach().requires_grad_()
    direction = _gradient(network(inputs), inputs, labels).sign()
    return [(images + budget * direction).clamp_(0, 1) for budget in budgets]


def pgd_linf(
    network: Network,
    images: Tensor,
    labels: Tensor,
    *,
    budget: float,
    steps: int,
    start: Tensor,
    fooled: Referee,
) -> Tensor:
    """For each image, the first iterate that fools the referee, or else the last.

    `start` is uniform in [-1, 1], and is scaled to the budget. The referee is asked only about
    iterates that fool `network`, whose logits come free with the gradient.
    """
    # RobustART's 20 steps of 3/40 travel 1.5 budgets. Fewer steps are longer, to go as far.
    stride = budget * max(3 / 40, 1.5 / steps)
    low, high = (images - budget).clamp_(min=0), (images + budget).clamp_(max=1)
    examples = (images + budget * start).clamp_(low, high)
    active = torch.arange(len(images), device=images.device)
    for _ in range(steps):
        inputs = examples[active].requires_grad_()
        logits = network(inputs)
        broken = logits.argmax(dim=1) != labels[active]
        if broken.any():
            broken[broken.clone()] = fooled(inputs.detach()[broken], labels[active][broken])
        if broken.all():
            break
        stepped = inputs.detach() + stride * _gradient(logits, inputs, labels[active]).sign()
        active = active[~broken]
        examples[active] = stepped[~broken].clamp_(low[active], high[active])
    return examples


def _gradient(logits: Tensor, inputs: Tensor, labels: Tensor) -> Tensor:
    """The direction of the cross-entropy's gradient, for each image.

    Cross-entropy is softplus(logsumexp(other logits) - true logit). Dropping the softplus only
    rescales the gradient, and keeps it from underflowing to zero where the model is confident.
    """
    true = labels[:, None]
    others = logits.scatter(1, true, -torch.inf).logsumexp(dim=1)
    (gradient,) = torch.autograd.grad((others - logits.gather(1, true)[:, 0]).sum(), inputs)
    if not gradient.isfinite().all():
        raise RobustgateError(
            "The model's gradient is NaN or infinite, so it cannot be attacked. "
            "Check its weights, or use a suite without attacks."
        )
    return gradient
