"""One batch's loss, with the techniques that act on it: the attack, mixing, and the teacher."""

import numpy as np
import torch
from timm.data.mixup import Mixup
from torch import Tensor, nn
from torch.nn import functional

from robustgate.attacks.gradient import Network, Trial, pgd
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
                fooled=_never,
            )
            images = pgd(trial)
            network.train()
        mixed: tuple[Tensor, Tensor] = self._mix(images, labels) if self._mix else (images, labels)
        return mixed

    def loss(self, logits: Tensor, images: Tensor, targets: Tensor) -> Tensor:
        logits, smoothing = logits.float(), self._recipe.label_smoothing
        loss = functional.cross_entropy(logits, targets, label_smoothing=smoothing)
        distill = self._recipe.distill
        if not (self._teacher and distill):
            return loss
        with torch.no_grad():
            teacher = (self._teacher(images).float() / distill.temperature).softmax(dim=1)
        student = (logits / distill.temperature).log_softmax(dim=1)
        # The square keeps the gradient's size the same at any temperature (Hinton et al., 2015).
        gap = functional.kl_div(student, teacher, reduction="batchmean") * distill.temperature**2
        return (1 - distill.weight) * loss + distill.weight * gap


def _never(examples: Tensor, labels: Tensor) -> Tensor:
    """An evaluation stops at the first example that works. Training wants the worst one."""
    return torch.zeros_like(labels, dtype=torch.bool)
