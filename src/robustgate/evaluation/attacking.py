"""Running attacks: torch crafts the examples, and the judged runtime says whether they worked."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from torch import Tensor

from robustgate.evaluation.subject import Subject
from robustgate.models.network import full_precision
from robustgate.models.preprocess import to_batch
from robustgate.noise.attacks import ITERATIVE
from robustgate.noise.attacks.gradient import fgsm, pgd_linf
from robustgate.noise.seeding import generator
from robustgate.results.table import Prediction
from robustgate.spec.arrays import Pixels
from robustgate.spec.conditions import Condition

_ROUNDING = 1e-6


class Target(NamedTuple):
    sha256: str
    label: int
    crop: Pixels
    clean: Prediction


Answers = dict[str, Prediction]  # by the photo's hash


@dataclass(frozen=True)
class Attacker:
    subject: Subject
    seed: int
    batch_size: int
    advance: Callable[[int], None]  # told how many rows have just been settled

    def run(self, targets: Sequence[Target], conditions: Sequence[Condition]) -> dict[str, Answers]:
        """Answers for each condition. A photo that is wrong when clean keeps that answer."""
        by_attack: defaultdict[str, list[Condition]] = defaultdict(list)
        for condition in conditions:
            by_attack[condition.kind].append(condition)
        clean = {target.sha256: target.clean for target in targets}
        right = _unbroken(targets, clean)
        self.advance((len(targets) - len(right)) * len(conditions))
        answers: dict[str, Answers] = {}
        with full_precision():
            for name, group in by_attack.items():
                found = (self._climb if ITERATIVE[name] else self._step_once)(right, group)
                answers |= {c.name: clean | found[c.budget or 0] for c in group}
        return answers

    def _step_once(self, targets: list[Target], group: list[Condition]) -> dict[float, Answers]:
        found: dict[float, Answers] = {condition.budget or 0: {} for condition in group}
        for batch, images, labels in self._batches(targets):
            crafted = fgsm(self.subject.network, images, labels, list(found))
            for budget, examples in zip(found, crafted, strict=True):
                found[budget] |= self._judge(batch, images, examples, budget)
            self.advance(len(batch) * len(group))
        return found

    def _climb(self, targets: list[Target], group: list[Condition]) -> dict[float, Answers]:
        """Attack at each budget in rising order, and only the photos that are still unbroken."""
        asked = [condition.budget or 0 for condition in group]
        found: dict[float, Answers] = {}
        latest: Answers = {}
        for budget in sorted({*asked, *(b for c in group for b in c.smaller_budgets)}):
            for batch, images, labels in self._batches(targets):
                examples = pgd_linf(
                    self.subject.network,
                    images,
                    labels,
                    budget=budget,
                    steps=group[0].steps or 0,
                    start=self._start(batch, images, f"{group[0].kind}/{budget!r}"),
                    fooled=self._fooled,
                )
                latest |= self._judge(batch, images, examples, budget)
                broken = len(batch) - len(_unbroken(batch, latest))
                above = sum(other > budget for other in asked)
                self.advance(len(batch) * asked.count(budget) + broken * above)
            found[budget] = dict(latest)
            targets = _unbroken(targets, latest)
        return found

    def _batches(self, targets: list[Target]) -> Iterator[tuple[list[Target], Tensor, Tensor]]:
        for first in range(0, len(targets), self.batch_size):
            batch = targets[first : first + self.batch_size]
            images = self.subject.network.tensor(to_batch([target.crop for target in batch]))
            labels = self.subject.network.tensor(np.array([target.label for target in batch]))
            yield batch, images, labels

    def _start(self, batch: list[Target], images: Tensor, attack: str) -> Tensor:
        """Drawn on the host for each photo, so it is the same on any device and in any batch."""
        generators = (generator(self.seed, target.sha256, attack) for target in batch)
        draws = np.stack([rng.random(images.shape[1:], np.float32) for rng in generators])
        return self.subject.network.tensor(2 * draws - 1)

    def _fooled(self, examples: Tensor, labels: Tensor) -> Tensor:
        best = [answer.top5[0] for answer in self.subject.predict(examples.cpu().numpy())]
        return labels.new_tensor(best) != labels

    def _judge(
        self, batch: list[Target], images: Tensor, examples: Tensor, budget: float
    ) -> Answers:
        in_budget = (examples - images).abs().max() <= budget + _ROUNDING
        if not (in_budget and examples.min() >= 0 and examples.max() <= 1):
            raise RuntimeError(f"an attack left its budget of {budget:g} or the range of pixels")
        answers = self.subject.predict(examples.cpu().numpy())
        return {target.sha256: answer for target, answer in zip(batch, answers, strict=True)}


def _unbroken(targets: Sequence[Target], answers: Answers) -> list[Target]:
    return [target for target in targets if answers[target.sha256].top5[0] == target.label]
