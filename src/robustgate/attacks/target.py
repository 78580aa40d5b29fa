"""The model under attack, as all attacks see it: its gradients, and its answers to examples.

Images stay on the model's device from `tensors` on. Only logits come back to the host.
"""

from collections.abc import Callable, Mapping
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from robustgate.attacks.counting import Passes
from robustgate.attacks.gradient import Network, ascent
from robustgate.attacks.norms import NORMS
from robustgate.models.batching import Batcher
from robustgate.models.predictor import Predictor
from robustgate.models.transfer import to_images, upload
from robustgate.noise.seeding import generator
from robustgate.results.table import Prediction
from robustgate.spec.arrays import Logits, Pixels
from robustgate.spec.conditions import Condition

T = TypeVar("T")


class CleanImage(NamedTuple):
    position: int  # in the seeded order of the photos
    sha256: str
    label: int
    crop: Pixels
    prediction: Prediction
    logits: Logits


Predictions = dict[int, Prediction]  # by position


class TargetModel:
    def __init__(
        self, predictor: Predictor, surrogates: Mapping[str, Network], seed: int, batcher: Batcher
    ) -> None:
        """`surrogates` are by the names that conditions give them."""
        self.predictor, self.batcher = predictor, batcher
        self._surrogates, self._seed = surrogates, seed
        self.passes = Passes()
        self._ascents: dict[tuple[Network, int], Tensor] = {}

    def each(
        self, work: Callable[[list[CleanImage]], list[T]], images: list[CleanImage]
    ) -> dict[int, T]:
        """`work`'s result for each image, by position, made in batches."""
        results = (result for batch in self.batcher.map(work, images) for result in batch)
        return {image.position: result for image, result in zip(images, results, strict=True)}

    def tensors(self, images: list[CleanImage]) -> tuple[Tensor, Tensor]:
        """Their pixels and labels."""
        pixels = to_images(upload([image.crop for image in images], self.predictor.device))
        return pixels, torch.tensor([image.label for image in images], device=pixels.device)

    def generators(self, images: list[CleanImage], purpose: str) -> list[np.random.Generator]:
        return [generator(self._seed, image.sha256, purpose) for image in images]

    def network(self, attack: Condition) -> Network:
        """What this attack crafts its examples on."""
        if attack.surrogate:
            return self._surrogates[attack.surrogate]
        return self._queried if attack.black_box else self.predictor.network

    def ascent(self, network: Network, batch: list[CleanImage]) -> Tensor:
        """At the clean images. One gradient serves the probe for masking and every FGSM."""
        keys = [(network, image.position) for image in batch]
        if any(key not in self._ascents for key in keys):
            self._ascents |= zip(keys, ascent(network, *self.tensors(batch)), strict=True)
        return torch.stack([self._ascents[key] for key in keys])

    def logits(self, pixels: Tensor) -> Logits:
        """From the runtime that is judged."""
        none = np.empty((0, len(self.predictor.info.classes)), np.float32)
        return np.concatenate([none, *self.batcher.map(self.predictor.logits, pixels.detach())])

    def scores(self, pixels: Tensor) -> Tensor:
        """The runtime that is judged as a torch function, without gradients."""
        return pixels.new_tensor(self.logits(pixels))

    def _queried(self, pixels: Tensor) -> Tensor:
        """Probabilities flatten near 0 and 1, where their logarithms still show which way to go."""
        scores = self.scores(pixels)
        sums_to_one = (scores.sum(dim=1, keepdim=True) - 1).abs() < 1e-3
        are_probabilities = sums_to_one & (scores >= 0).all(dim=1, keepdim=True)
        return torch.where(are_probabilities, scores.clamp(min=1e-38).log(), scores)

    def fooled(self, examples: Tensor, labels: Tensor) -> Tensor:
        """A tie for the best score counts, whichever class comes first."""
        scores = self.scores(examples)
        return (scores >= scores.gather(1, labels[:, None])).sum(dim=1) > 1

    def predict(
        self,
        images: list[CleanImage],
        pixels: Tensor,
        examples: Tensor,
        attack: Condition,
        budget: float,
    ) -> Predictions:
        """The answers to the examples, which must lie within the budget of `pixels`."""
        if not NORMS[attack.norm or "linf"].holds(examples, pixels, budget):
            raise RuntimeError(
                f"{attack.kind} left its budget of {budget:g} or the range of pixels"
            )
        answers = self.predictor.rank(self.logits(examples))
        return {image.position: answer for image, answer in zip(images, answers, strict=True)}
