"""FGSM, PGD and MIM."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from robustgate.attacks.norms import LpNorm, unit
from robustgate.errors import RobustgateError

Network = Callable[[Tensor], Tensor]
# (work, indices) -> the work's result for each batch of the indices
InBatches = Callable[[Callable[[Tensor], Tensor], Tensor], list[Tensor]]


@dataclass(frozen=True)
class Trial:
    """Some images at one budget: all that an attack is given."""

    network: Network
    images: Tensor
    labels: Tensor
    norm: LpNorm
    budget: float
    steps: int
    generators: Sequence[np.random.Generator]  # one for each image
    # (examples, labels) -> which of them fool the model that is being judged
    fooled: Callable[[Tensor, Tensor], Tensor]
    in_batches: InBatches = lambda work, indices: [work(indices)]
    classes: int = 0  # for the attacks that aim at each rival class in turn
    # Told which images a pass was for. Passes that it is not told of are shared out evenly.
    attribute: Callable[[Tensor], None] = lambda indices: None
    step_size: float | None = None  # PGD's, as a share of the budget, in place of the usual one


def never_fooled(examples: Tensor, labels: Tensor) -> Tensor:
    """As `Trial.fooled`, it makes an attack take all its steps and return the last iterate."""
    return torch.zeros_like(labels, dtype=torch.bool)


def ascent(network: Network, images: Tensor, labels: Tensor) -> Tensor:
    """The signs of the loss's gradient, in a byte each."""
    inputs = images.detach().requires_grad_()
    return _gradient(network(inputs), inputs, labels).sign().to(torch.int8)


def fgsm(images: Tensor, signs: Tensor, budget: float) -> Tensor:
    """One step of the whole budget. The `ascent` is the same for every budget."""
    return torch.add(images, signs, alpha=budget).clamp_(0, 1)


def pgd(trial: Trial) -> Tensor:
    # RobustART's 20 steps of 3/40 travel 1.5 budgets. Fewer steps are longer, to go as far.
    step_size = trial.step_size or max(3 / 40, 1.5 / trial.steps)
    return _ascend(trial, stride=trial.budget * step_size, momentum=0)


def mim(trial: Trial) -> Tensor:
    # RobustART's 0.002, unless a larger budget or fewer steps would put the edge out of reach.
    return _ascend(trial, stride=max(0.002, 1.25 * trial.budget / trial.steps), momentum=1)


def _ascend(trial: Trial, stride: float, momentum: float) -> Tensor:
    """For each image, the first iterate that fools the judged model, or else the last.

    That model is asked only about iterates that fool the network, whose logits come free with the
    gradient. The start is drawn on the host, so it is the same on any device and in any batch.
    The unbroken images are batched afresh for each step, so batches stay full as others drop out.
    """
    images, labels, norm = trial.images, trial.labels, trial.norm
    examples = torch.empty_like(images)
    for image, example, rng in zip(images.split(1), examples, trial.generators, strict=True):
        start = images.new_tensor(norm.draw(rng, images.shape[1:]))
        example.copy_(norm.project(image + trial.budget * start, image, trial.budget)[0])
    velocities = torch.zeros_like(images) if momentum else None

    def step(batch: Tensor) -> Tensor:
        """Move these examples, and return those that are still unbroken."""
        inputs = examples[batch].requires_grad_()
        logits = trial.network(inputs)
        broken = logits.argmax(dim=1) != labels[batch]
        trial.attribute(torch.cat([batch, batch[broken]]))
        if broken.any():
            broken[broken.clone()] = trial.fooled(inputs.detach()[broken], labels[batch][broken])
        left = batch[~broken]
        if len(left):
            gradient, points = _gradient(logits, inputs, labels[batch])[~broken], examples[left]
            if velocities is not None:
                gradient = momentum * velocities[left] + unit(gradient, 1)
            stepped = points + stride * norm.direction(gradient, points)
            examples[left] = norm.project(stepped, images[left], trial.budget)
            if velocities is not None:
                velocities[left] = gradient
        return left

    active = torch.arange(len(images), device=images.device)
    for _ in range(trial.steps):
        if len(active):
            active = torch.cat(trial.in_batches(step, active))
    return examples


def rivalry(logits: Tensor, labels: Tensor) -> Tensor:
    """Cross-entropy is the softplus of this.

    Dropping the softplus only rescales each image's gradient, and keeps it from underflowing to
    zero where the model is confident.
    """
    true = labels[:, None]
    return logits.scatter(1, true, -torch.inf).logsumexp(dim=1) - logits.gather(1, true)[:, 0]


def _gradient(logits: Tensor, inputs: Tensor, labels: Tensor) -> Tensor:
    if not logits.requires_grad:
        return torch.zeros_like(inputs)
    # Logits that span less than 1 are stretched, or the loss could not tell the nearest rival.
    spans = (logits.amax(dim=1, keepdim=True) - logits.amin(dim=1, keepdim=True)).detach()
    loss = rivalry(logits / torch.where((spans > 0) & (spans < 1), spans, 1), labels)
    (gradient,) = torch.autograd.grad(loss.sum(), inputs, materialize_grads=True)
    if not gradient.isfinite().all():
        raise RobustgateError(
            "The model's gradient is NaN or infinite, so it cannot be attacked. "
            "Check its weights, or use a suite without attacks."
        )
    return gradient
