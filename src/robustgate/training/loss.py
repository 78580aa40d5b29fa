"""One batch's loss, with the techniques that act on it: the attack, mixing, and any teacher."""

import math

import numpy as np
import torch
from timm.data.mixup import Mixup
from torch import Tensor, nn
from torch.nn import functional

from robustgate.attacks.gradient import Network, Trial, never_fooled, pgd
from robustgate.attacks.norms import NORMS
from robustgate.spec.recipes import Recipe


class Objective:
    def __init__(self, recipe: Recipe, classes: int, teacher: Network | None = None) -> None:
        self._recipe, self._teacher = recipe, teacher
        self._mix = (
            Mixup(recipe.mixup, recipe.cutmix, label_smoothing=0, num_classes=classes)
            if recipe.mixes
            else None
        )

    def inputs(
        self, network: nn.Module, images: Tensor, labels: Tensor, ramp: float = 1
    ) -> tuple[Tensor, Tensor]:
        """The images to learn from, and their targets. `ramp` scales the attack's budget.

        The attack comes before the mixing, while each image still has one label to move away from.
        """
        attack = self._recipe.adversarial
        if attack:
            rng = np.random.default_rng(np.random.randint(2**31))
            trial = Trial(
                network=network.eval(),  # so that its steps leave the batch norms alone
                images=images,
                labels=labels,
                norm=NORMS["linf"],
                budget=ramp * attack.budget,
                steps=attack.steps,
                generators=[rng] * len(images),
                fooled=never_fooled,
                step_size=attack.step_size,
            )
            images = pgd(trial)
            network.train()
        mixed: tuple[Tensor, Tensor] = self._mix(images, labels) if self._mix else (images, labels)
        return mixed

    def loss(self, logits: Tensor, images: Tensor, targets: Tensor) -> Tensor:
        """A supernet's smaller networks follow its largest in `logits`, and learn from that."""
        own, *smaller = logits.float().split(len(images))
        recipe, distill = self._recipe, self._recipe.distill
        views, labels = own.chunk(recipe.views), targets.chunk(recipe.views)[0]
        loss = functional.cross_entropy(views[0], labels, label_smoothing=recipe.label_smoothing)
        if recipe.jensen_shannon:
            loss = loss + recipe.jensen_shannon * _jensen_shannon(torch.stack(views))
        if self._teacher and distill:
            with torch.no_grad():
                teacher = self._teacher(images).float()
            gap = _divergence(own, teacher, distill.temperature)
            loss = (1 - distill.weight) * loss + distill.weight * gap
        return loss + sum(_divergence(student, own.detach()) for student in smaller)


def _jensen_shannon(views: Tensor) -> Tensor:
    """Among the logits of each photo's views.

    timm's takes probabilities, and its gradient is NaN once one of them has rounded to 0.
    """
    logs = views.log_softmax(dim=2)
    mixture = logs.logsumexp(dim=0) - math.log(len(views))
    return (logs.exp() * (logs - mixture)).sum(dim=2).mean()


def _divergence(student: Tensor, teacher: Tensor, temperature: float = 1) -> Tensor:
    learnt, taught = (student / temperature).log_softmax(1), (teacher / temperature).softmax(1)
    # The square keeps the gradient's size the same at any temperature (Hinton et al., 2015).
    return functional.kl_div(learnt, taught, reduction="batchmean") * temperature**2
