"""Running attacks: torch crafts the examples, and the judged runtime says whether they worked."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from robustgate.errors import RobustgateError
from robustgate.evaluation.subject import Subject
from robustgate.evaluation.surrogates import Surrogate
from robustgate.models.network import full_precision
from robustgate.models.preprocess import to_batch
from robustgate.noise.attacks import rough_cost
from robustgate.noise.attacks.balls import BALLS
from robustgate.noise.attacks.gradient import Network, Trial, fgsm, mim, pgd
from robustgate.noise.attacks.libraries import autoattack, ddn, square
from robustgate.noise.attacks.masking import gradient_signs, output_signs
from robustgate.noise.seeding import generator
from robustgate.results.table import Flag, Prediction
from robustgate.spec.arrays import Pixels
from robustgate.spec.conditions import Condition

# Library attacks draw one stream of random numbers for a batch, so theirs is not the user's to set.
_LIBRARY_GROUP = 25
_LIBRARY = {"ddn_l2", "autoattack_linf", "square_linf"}


class Target(NamedTuple):
    position: int  # in its shard
    sha256: str
    label: int
    crop: Pixels
    clean: Prediction


class Attacked(NamedTuple):
    prediction: Prediction
    flag: Flag | None


Answers = dict[int, Prediction]  # by position
Flags = dict[int, Flag | None]
Batch = tuple[list[Target], Tensor, Tensor]  # with their images and labels


@dataclass(frozen=True)
class Attacker:
    subject: Subject
    seed: int
    batch_size: int
    advance: Callable[[int], None]  # told the rough cost of the rows that have been settled
    _surrogates: dict[str, Surrogate] = field(default_factory=dict)

    def run(
        self, targets: Sequence[Target], conditions: Sequence[Condition]
    ) -> dict[str, list[Attacked]]:
        """Each condition's answer for each target. A wrong clean answer is kept as it is."""
        by_attack: defaultdict[str, list[Condition]] = defaultdict(list)
        for condition in conditions:
            by_attack[condition.kind].append(condition)
        clean = {target.position: target.clean for target in targets}
        right = _unbroken(targets, clean)
        self.advance((len(targets) - len(right)) * sum(map(rough_cost, conditions)))
        attacked = {}
        with full_precision():
            white_box = any(not condition.black_box for condition in conditions)
            signs = self._masking_signs(right, self.subject.network if white_box else None)
            for group in by_attack.values():
                flags = self._surrogate_flags(right, group[0]) if group[0].surrogate else signs
                found = self._attack(right, group)
                for condition in group:
                    answers = clean | found[condition.budget or 0]
                    attacked[condition.name] = [Attacked(answers[p], flags.get(p)) for p in clean]
        return attacked

    def _attack(self, targets: list[Target], group: list[Condition]) -> dict[float, Answers]:
        """One attack's answers at its budgets, and at the smaller ones that lead to them."""
        budgets = sorted({b for c in group for b in (c.budget or 0, *c.smaller_budgets)})
        if group[0].kind in ("fgsm", "ddn_l2") or group[0].surrogate:
            return self._sweep(targets, group, budgets)
        return self._climb(targets, group, budgets)

    def _sweep(
        self, targets: list[Target], group: list[Condition], budgets: list[float]
    ) -> dict[float, Answers]:
        """For attacks that craft the examples for every budget in one go."""
        attack = group[0]
        craft = ddn if attack.kind == "ddn_l2" else fgsm
        nested = any(condition.smaller_budgets for condition in group)
        found: dict[float, Answers] = {budget: {} for budget in budgets}
        for batch, images, labels in self._batches(targets, attack.kind):
            crafted = craft(self._network(attack), images, labels, budgets)
            broken: Answers = {}
            for budget, examples in zip(budgets, crafted, strict=True):
                answers = self._judge(batch, images, examples, attack, budget) | broken
                found[budget] |= answers
                if nested:
                    standing = {target.position for target in _unbroken(batch, answers)}
                    broken = {p: answer for p, answer in answers.items() if p not in standing}
            self.advance(len(batch) * len(group) * rough_cost(attack))
        return found

    def _climb(
        self, targets: list[Target], group: list[Condition], budgets: list[float]
    ) -> dict[float, Answers]:
        """Attack at each budget in rising order, and only the photos that are still unbroken."""
        attack, asked = group[0], [condition.budget or 0 for condition in group]
        found: dict[float, Answers] = {}
        latest: Answers = {}
        for budget in budgets:
            cost_left = rough_cost(attack) * sum(other >= budget for other in asked)
            for part in self._parts(attack.kind) if budget else ():
                for batch, images, labels in self._batches(
                    targets, attack.kind, host=attack.black_box
                ):
                    trial = Trial(
                        network=self._network(attack),
                        images=images,
                        labels=labels,
                        ball=BALLS[attack.norm or "linf"],
                        budget=budget,
                        steps=attack.steps or 0,
                        generators=self._draws(batch, f"{attack.kind}/{budget!r}"),
                        fooled=self._fooled,
                    )
                    latest |= self._judge(batch, images, part(trial), attack, budget)
                    self.advance((len(batch) - len(_unbroken(batch, latest))) * cost_left)
                targets = _unbroken(targets, latest)
            self.advance(len(targets) * asked.count(budget) * rough_cost(attack))
            found[budget] = dict(latest)
        return found

    def _parts(self, kind: str) -> list[Callable[[Trial], Tensor]]:
        if kind == "autoattack_linf":
            return autoattack(len(self.subject.model.classes))
        return [{"mim_linf": mim, "square_linf": square}.get(kind, pgd)]

    def _network(self, attack: Condition) -> Network:
        if attack.surrogate:
            if attack.kind not in self._surrogates:
                classes, device = self.subject.model.classes, self.subject.device
                self._surrogates[attack.kind] = Surrogate(attack, classes, device)
            return self._surrogates[attack.kind]
        return self._scores if attack.black_box else self.subject.network

    def _batches(
        self, targets: list[Target], kind: str = "", *, host: bool = False
    ) -> Iterator[Batch]:
        """`host` is for work that asks only for scores, which come from and go to the host."""
        if kind in _LIBRARY:
            batches = [list(g) for _, g in groupby(targets, lambda t: t.position // _LIBRARY_GROUP)]
        else:
            starts = range(0, len(targets), self.batch_size)
            batches = [targets[start : start + self.batch_size] for start in starts]
        device = "cpu" if host else self.subject.device
        for batch in batches:
            images = torch.from_numpy(to_batch([target.crop for target in batch]))
            yield batch, images.to(device), torch.tensor([t.label for t in batch], device=device)

    def _scores(self, images: Tensor) -> Tensor:
        """The judged model as a torch function, without gradients."""
        array = np.ascontiguousarray(images.detach().cpu().numpy())
        starts = range(0, len(array), self.batch_size)
        parts = [self.subject.logits(array[start : start + self.batch_size]) for start in starts]
        classes = len(self.subject.model.classes)
        return images.new_tensor(np.concatenate(parts) if parts else np.empty((0, classes)))

    def _fooled(self, examples: Tensor, labels: Tensor) -> Tensor:
        return self._scores(examples).argmax(dim=1) != labels

    def _judge(
        self,
        batch: list[Target],
        images: Tensor,
        examples: Tensor,
        attack: Condition,
        budget: float,
    ) -> Answers:
        if not BALLS[attack.norm or "linf"].holds(examples, images, budget):
            raise RuntimeError(
                f"{attack.kind} left its budget of {budget:g} or the range of pixels"
            )
        answers = self.subject.rank(self._scores(examples).cpu().numpy())
        return {target.position: answer for target, answer in zip(batch, answers, strict=True)}

    def _masking_signs(self, targets: list[Target], network: Network | None) -> Flags:
        signs: Flags = {}
        for batch, images, labels in self._batches(targets, host=network is None):
            found = output_signs(self._scores, images)
            if network:
                probed = gradient_signs(network, self._scores, images, labels, self._draws(batch))
                found = [first or second for first, second in zip(found, probed, strict=True)]
            signs |= {target.position: sign for target, sign in zip(batch, found, strict=True)}
        return signs

    def _surrogate_flags(self, targets: list[Target], attack: Condition) -> Flags:
        flags: Flags = {}
        surrogate, masked = self._network(attack), 0
        for batch, images, labels in self._batches(targets):
            signs = gradient_signs(surrogate, surrogate, images, labels, self._draws(batch))
            masked += sum(map(bool, signs))
            with torch.no_grad():
                wrong = (surrogate(images).argmax(dim=1) != labels).tolist()
            flags |= {t.position: "surrogate_wrong" for t, w in zip(batch, wrong, strict=True) if w}
        if masked > max(len(targets) / 2, 1):
            raise RobustgateError(
                f"The surrogate {attack.surrogate} has a gradient that is zero or misleading, so "
                "what is crafted on it would fool nothing. Name another."
            )
        return flags

    def _draws(self, batch: list[Target], purpose: str = "probe") -> list[np.random.Generator]:
        return [generator(self.seed, target.sha256, purpose) for target in batch]


def _unbroken(targets: Sequence[Target], answers: Answers) -> list[Target]:
    return [target for target in targets if answers[target.position].top5[0] == target.label]
