"""What all attacks on a model share: its photos as tensors, its gradients and its answers.

Images stay on the model's device from `tensors` on. Only logits come back to the host.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from robustgate.attacks.gradient import Network, ascent
from robustgate.attacks.norms import BALLS
from robustgate.models.batching import Batcher
from robustgate.models.predictor import Predictor
from robustgate.models.surrogates import Surrogate, declare_surrogate
from robustgate.models.transfer import to_images, upload
from robustgate.noise.seeding import generator
from robustgate.results.table import Prediction
from robustgate.spec.arrays import Logits, Pixels
from robustgate.spec.conditions import Condition

T = TypeVar("T")


class Target(NamedTuple):
    position: int  # in its shard
    sha256: str
    label: int
    crop: Pixels
    clean: Prediction


Answers = dict[int, Prediction]  # by position


class Arena:
    def __init__(self, predictor: Predictor, seed: int, batch_size: int) -> None:
        self.predictor, self.batcher, self._seed = predictor, Batcher(batch_size), seed
        self._surrogates: dict[str, Surrogate] = {}
        self._ascents: dict[tuple[Network, int], Tensor] = {}

    def begin_shard(self) -> None:
        self._ascents.clear()

    def each(self, work: Callable[[list[Target]], list[T]], targets: list[Target]) -> dict[int, T]:
        """`work`'s result for each target, by position, made in batches."""
        results = (result for batch in self.batcher.map(work, targets) for result in batch)
        return {target.position: result for target, result in zip(targets, results, strict=True)}

    def tensors(self, targets: list[Target]) -> tuple[Tensor, Tensor]:
        """Their images and labels."""
        images = to_images(upload([target.crop for target in targets], self.predictor.device))
        return images, torch.tensor([target.label for target in targets], device=images.device)

    def draws(self, targets: list[Target], purpose: str) -> list[np.random.Generator]:
        return [generator(self._seed, target.sha256, purpose) for target in targets]

    def network(self, attack: Condition) -> Network:
        """What this attack crafts its examples on."""
        if attack.surrogate:
            if attack.kind not in self._surrogates:
                classes, device = self.predictor.info.classes, self.predictor.device
                self._surrogates[attack.kind] = Surrogate(
                    declare_surrogate(attack), classes, device
                )
            return self._surrogates[attack.kind]
        return self.scores if attack.black_box else self.predictor.network

    def ascent(self, network: Network, batch: list[Target]) -> Tensor:
        """At the clean images. One gradient serves the probe for masking and every FGSM."""
        keys = [(network, target.position) for target in batch]
        if any(key not in self._ascents for key in keys):
            self._ascents |= zip(keys, ascent(network, *self.tensors(batch)), strict=True)
        return torch.stack([self._ascents[key] for key in keys])

    def logits(self, images: Tensor) -> Logits:
        """Of the judged model."""
        none = np.empty((0, len(self.predictor.info.classes)), np.float32)
        return np.concatenate([none, *self.batcher.map(self.predictor.logits, images.detach())])

    def scores(self, images: Tensor) -> Tensor:
        """The judged model as a torch function, without gradients."""
        return images.new_tensor(self.logits(images))

    def fooled(self, examples: Tensor, labels: Tensor) -> Tensor:
        return self.scores(examples).argmax(dim=1) != labels

    def judge(
        self,
        targets: list[Target],
        images: Tensor,
        examples: Tensor,
        attack: Condition,
        budget: float,
    ) -> Answers:
        if not BALLS[attack.norm or "linf"].holds(examples, images, budget):
            raise RuntimeError(
                f"{attack.kind} left its budget of {budget:g} or the range of pixels"
            )
        answers = self.predictor.rank(self.logits(examples))
        return {target.position: answer for target, answer in zip(targets, answers, strict=True)}
