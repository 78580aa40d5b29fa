"""Running attacks: torch crafts the examples, and the judged runtime says whether they worked."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import groupby
from typing import NamedTuple

from torch import Tensor

from robustgate.attacks import ATTACKS, rough_cost
from robustgate.attacks.gradient import Network, Trial, fgsm, mim, pgd
from robustgate.attacks.libraries import autoattack, ddn, square
from robustgate.attacks.norms import BALLS
from robustgate.errors import RobustgateError, gist, is_out_of_memory
from robustgate.evaluation.arena import Answers, Arena, Target
from robustgate.evaluation.probing import masking_flags, surrogate_flags
from robustgate.models.network import full_precision
from robustgate.models.predictor import Predictor
from robustgate.results.table import Flag, Prediction
from robustgate.spec.conditions import Condition

# Library attacks draw one stream of random numbers for a batch, so theirs is not the user's to set.
_LIBRARY_GROUP = 25


class Attacked(NamedTuple):
    prediction: Prediction
    flag: Flag | None


Part = Callable[[list[Target]], Iterator[Answers]]  # of an attack, at one budget


class Attacker:
    def __init__(
        self, predictor: Predictor, seed: int, batch_size: int, advance: Callable[[int], None]
    ) -> None:
        """`advance` is told the rough cost of the rows that have been settled."""
        self._arena, self._advance = Arena(predictor, seed, batch_size), advance
        self._stepped: defaultdict[tuple[Network, float], Answers] = defaultdict(dict)

    def run(
        self, targets: Sequence[Target], conditions: Sequence[Condition]
    ) -> dict[str, list[Attacked]]:
        """Each condition's answer for each target. A wrong clean answer is kept as it is."""
        self._arena.begin_shard()
        self._stepped.clear()
        clean = {target.position: target.clean for target in targets}
        right = _unbroken(targets, clean)
        self._advance((len(targets) - len(right)) * sum(map(rough_cost, conditions)))
        attacked = {}
        with full_precision():
            white_box = any(not condition.black_box for condition in conditions)
            signs = masking_flags(self._arena, right, white_box=white_box)
            for group in _by_attack(conditions):
                flags = (
                    surrogate_flags(self._arena, right, group[0]) if group[0].surrogate else signs
                )
                found = (self._worst if group[0].members else self._attack)(right, group)
                for condition in group:
                    answers = clean | found[condition.level]
                    attacked[condition.name] = [Attacked(answers[p], flags.get(p)) for p in clean]
        return attacked

    def _worst(self, targets: list[Target], cases: list[Condition]) -> dict[str, Answers]:
        """Each attack gets only the photos that the ones before it left standing at some level."""
        found = {case.level: {t.position: t.clean for t in targets} for case in cases}
        for group in _by_attack([member for case in cases for member in case.members]):
            standing = {level: _unbroken(targets, answers) for level, answers in found.items()}
            positions = {target.position for own in standing.values() for target in own}
            left = [target for target in targets if target.position in positions]
            self._advance((len(targets) - len(left)) * sum(map(rough_cost, group)))
            for level, answers in self._attack(left, group).items():
                found[level] |= {
                    t.position: answers.get(t.position, t.clean) for t in standing[level]
                }
        return found

    def _attack(self, targets: list[Target], group: list[Condition]) -> dict[str, Answers]:
        """One attack's answers by level. It also runs the smaller budgets that lead to them."""
        attack = group[0]
        budgets = sorted({b for c in group for b in (c.budget or 0, *c.smaller_budgets)})
        if attack.kind == "ddn_l2":
            found = self._ddn(targets, attack, budgets)
            self._advance(len(targets) * len(group) * rough_cost(attack))
        elif attack.kind == "fgsm" or attack.surrogate:
            found = {budget: self._fgsm(targets, attack, budget) for budget in budgets}
            self._advance(len(targets) * len(group) * rough_cost(attack))
        else:
            found = self._climb(targets, group, budgets)
        return {condition.level: found[condition.budget or 0] for condition in group}

    def _fgsm(self, targets: list[Target], attack: Condition, budget: float) -> Answers:
        """Its answers are kept for the shard, since the attacks that start with it share them."""
        network = self._arena.network(attack)
        known = self._stepped[network, budget]

        def step(batch: list[Target]) -> list[Prediction]:
            images, _ = self._arena.tensors(batch)
            examples = fgsm(images, self._arena.ascent(network, batch), budget)
            return list(self._arena.judge(batch, images, examples, attack, budget).values())

        known |= self._arena.each(
            step, [target for target in targets if target.position not in known]
        )
        return {target.position: known[target.position] for target in targets}

    def _ddn(
        self, targets: list[Target], attack: Condition, budgets: list[float]
    ) -> dict[float, Answers]:
        """It crafts the examples for every budget in one go."""
        found: dict[float, Answers] = {budget: {} for budget in budgets}
        for group in _library_groups(targets):
            images, labels = self._arena.tensors(group)
            with _fixed_group(attack):
                crafted = ddn(self._arena.network(attack), images, labels, budgets)
            broken: Answers = {}
            for budget, examples in zip(budgets, crafted, strict=True):
                answers = self._arena.judge(group, images, examples, attack, budget) | broken
                found[budget] |= answers
                standing = {target.position for target in _unbroken(group, answers)}
                broken = {p: answer for p, answer in answers.items() if p not in standing}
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
            for part in self._parts(attack, budget) if budget else ():
                for answers in part(targets) if targets else ():
                    latest |= answers
                    tried = [target for target in targets if target.position in answers]
                    self._advance((len(tried) - len(_unbroken(tried, answers))) * cost_left)
                targets = _unbroken(targets, latest)
            self._advance(len(targets) * asked.count(budget) * rough_cost(attack))
            found[budget] = dict(latest)
        return found

    def _parts(self, attack: Condition, budget: float) -> Iterator[Part]:
        """Each takes on what the ones before it left unbroken."""

        def in_groups(craft: Callable[[Trial], Tensor], targets: list[Target]) -> Iterator[Answers]:
            with _fixed_group(attack):
                yield from (self._try(craft, g, attack, budget) for g in _library_groups(targets))

        if ATTACKS[attack.kind].after_fgsm:
            yield lambda targets: iter([self._fgsm(targets, attack, budget)])
        if attack.kind == "autoattack_linf":
            yield from (
                partial(in_groups, c) for c in autoattack(len(self._arena.predictor.info.classes))
            )
        elif attack.kind == "square_linf":
            yield partial(in_groups, square)
        else:
            craft = mim if attack.kind == "mim_linf" else pgd
            yield lambda targets: iter([self._try(craft, targets, attack, budget)])

    def _try(
        self,
        craft: Callable[[Trial], Tensor],
        targets: list[Target],
        attack: Condition,
        budget: float,
    ) -> Answers:
        images, labels = self._arena.tensors(targets)
        trial = Trial(
            network=self._arena.network(attack),
            images=images,
            labels=labels,
            ball=BALLS[attack.norm or "linf"],
            budget=budget,
            steps=attack.steps or 0,
            generators=self._arena.draws(targets, f"{attack.kind}/{budget!r}"),
            fooled=self._arena.fooled,
            in_batches=self._arena.batcher.map,
        )
        return self._arena.judge(targets, images, craft(trial), attack, budget)


def _by_attack(conditions: Sequence[Condition]) -> list[list[Condition]]:
    groups: defaultdict[str, list[Condition]] = defaultdict(list)
    for condition in conditions:
        groups[condition.kind].append(condition)
    return list(groups.values())


def _library_groups(targets: list[Target]) -> list[list[Target]]:
    return [list(group) for _, group in groupby(targets, lambda t: t.position // _LIBRARY_GROUP)]


@contextmanager
def _fixed_group(attack: Condition) -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise
        raise RobustgateError(
            f"Out of memory in {attack.kind} ({gist(error)}). It takes {_LIBRARY_GROUP} photos at "
            "a time whatever the batch size. Free some memory, or leave it out of the suite."
        ) from error


def _unbroken(targets: Sequence[Target], answers: Answers) -> list[Target]:
    return [target for target in targets if answers[target.position].top5[0] == target.label]
