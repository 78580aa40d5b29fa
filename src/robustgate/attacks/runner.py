"""Running attacks: torch crafts the examples, and the judged runtime says whether they worked."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache, partial
from itertools import groupby
from pkgutil import resolve_name
from typing import Any, NamedTuple

from robustgate.attacks import GROUP_SIZE, attack_of, rough_cost
from robustgate.attacks.counting import Meter, at_budget
from robustgate.attacks.gradient import Network, Trial, fgsm, never_fooled
from robustgate.attacks.masking import Flags, gradient_flags, output_flags, surrogate_flags
from robustgate.attacks.norms import NORMS
from robustgate.attacks.target import CleanImage, Predictions, TargetModel
from robustgate.attacks.twins import require_twin
from robustgate.errors import RobustgateError, gist, is_out_of_memory
from robustgate.models.network import full_precision
from robustgate.progress import Advance
from robustgate.results.table import Flag, Prediction
from robustgate.spec.conditions import Condition

CleanImages = list[CleanImage]
ByBudget = dict[float, Predictions]


class Attacked(NamedTuple):
    prediction: Prediction
    flag: Flag | None
    passes: dict[str, int]  # of each step that it rests on


class AttackRunner:
    """For one shard of photos. `advance` is told the rough cost of the rows that are settled."""

    def __init__(self, target: TargetModel, advance: Advance) -> None:
        self._target, self._advance = target, advance
        self.under_way = ""  # the attack that an error came from
        # FGSM's answers, which the attacks that start with it share.
        self._stepped: defaultdict[tuple[Network, float], Predictions] = defaultdict(dict)

    def run(self, wanted: Mapping[Condition, CleanImages]) -> dict[str, dict[int, Attacked]]:
        """By condition and position. A wrong clean answer is kept as it is."""
        everyone = _union(list(wanted.values()))
        clean = {image.position: image.prediction for image in everyone}
        flags_under = self._flag_finder(_unbroken(everyone, clean))
        attacked, passes = {}, self._target.passes
        with full_precision():
            if not all(condition.black_box for condition in wanted):
                require_twin(self._target, everyone)
            for group in _by_attack(list(wanted)):
                self.under_way = group[0].kind
                images = _union([wanted[condition] for condition in group])
                right, flags = _unbroken(images, clean), flags_under(group[0])
                self._advance((len(images) - len(right)) * sum(map(rough_cost, group)))
                found = (self._worst if group[0].members else self._attack)(right, group)
                for condition in group:
                    answers = clean | found[condition.level]
                    attacked[condition.name] = {
                        at: Attacked(answers[at], flags.get(at), passes.of(at, condition))
                        for at in (image.position for image in wanted[condition])
                    }
        return attacked

    def _flag_finder(self, images: CleanImages) -> Callable[[Condition], Flags]:
        """A row's flag depends on its own condition, never on which others were run with it."""
        of_outputs = output_flags(images)
        of_gradients = cache(partial(gradient_flags, self._target, images))

        def flags_under(attack: Condition) -> Flags:
            if attack.surrogate:
                return surrogate_flags(self._target, images, attack)
            if attack.black_box:  # which takes the logarithms of probabilities
                return {at: flag for at, flag in of_outputs.items() if flag != "softmax_output"}
            return of_gradients() | of_outputs

        return flags_under

    def _worst(self, images: CleanImages, cases: list[Condition]) -> dict[str, Predictions]:
        """Each attack gets only the photos that the ones before it left unbroken at some level."""
        found = {case.level: {i.position: i.prediction for i in images} for case in cases}
        for group in _by_attack([member for case in cases for member in case.members]):
            unbroken = {level: _unbroken(images, answers) for level, answers in found.items()}
            left = _union(list(unbroken.values()))
            self._advance((len(images) - len(left)) * sum(map(rough_cost, group)))
            for level, answers in self._attack(left, group).items():
                found[level] |= {
                    i.position: answers.get(i.position, i.prediction) for i in unbroken[level]
                }
        return found

    def _attack(self, images: CleanImages, group: list[Condition]) -> dict[str, Predictions]:
        """One attack's answers by level. It also runs the smaller budgets that lead to them."""
        if group[0].protocol and group[1:]:  # RobustART attacks at each budget afresh
            return {own.level: self._attack(images, [own])[own.level] for own in group}
        budgets = sorted({b for c in group for b in (c.budget or 0, *c.smaller_budgets)})
        searches = {"rising": self._rising, "minimal": self._minimal, "one_step": self._one_step}
        found = searches[attack_of(group[0]).search](images, group, budgets)
        return {condition.level: found[condition.budget or 0] for condition in group}

    def _one_step(
        self, images: CleanImages, group: list[Condition], budgets: list[float]
    ) -> ByBudget:
        found = {budget: self._fgsm(images, group[0], budget) for budget in budgets}
        self._advance(len(images) * sum(map(rough_cost, group)))
        return found

    def _minimal(
        self, images: CleanImages, group: list[Condition], budgets: list[float]
    ) -> ByBudget:
        attack, target = group[0], self._target
        (craft,) = _crafts(attack)
        found: ByBudget = {budget: {} for budget in budgets}
        for batch in _batches(images, attack):
            pixels, labels = target.tensors(batch)
            meter = Meter()
            with _explaining_memory(attack):
                crafted = craft(meter.counted(target.network(attack)), pixels, labels, budgets)
            broken: Predictions = {}
            for budget, examples in zip(budgets, crafted, strict=True):
                answers = target.predict(batch, pixels, examples, attack, budget) | broken
                found[budget] |= answers
                purpose = at_budget(attack, budget)
                for image, share in zip(batch, meter.shares(batch), strict=True):
                    target.passes.note(image.position, purpose, share, attack.kind)
                    target.passes.note(image.position, purpose, 1)
                unbroken = {image.position for image in _unbroken(batch, answers)}
                broken = {at: answer for at, answer in answers.items() if at not in unbroken}
            self._advance(len(batch) * sum(map(rough_cost, group)))
        return found

    def _rising(
        self, images: CleanImages, group: list[Condition], budgets: list[float]
    ) -> ByBudget:
        """Attack at each budget in rising order, and only the photos that are still unbroken."""
        attack, asked = group[0], [condition.budget or 0 for condition in group]
        steps = [self._fgsm] if attack_of(attack).after_fgsm and not attack.protocol else []
        steps += [partial(self._try, craft) for craft in _crafts(attack)]
        found: ByBudget = {}
        latest: Predictions = {}
        for budget in budgets:
            cost_left = rough_cost(attack) * sum(other >= budget for other in asked)
            for step in steps if budget else ():
                for batch in _batches(images, attack):
                    latest |= step(batch, attack, budget)
                    self._advance((len(batch) - len(_unbroken(batch, latest))) * cost_left)
                images = _unbroken(images, latest)
            self._advance(len(images) * asked.count(budget) * rough_cost(attack))
            found[budget] = dict(latest)
        return found

    def _fgsm(self, images: CleanImages, attack: Condition, budget: float) -> Predictions:
        target, network = self._target, self._target.network(attack)
        known = self._stepped[network, budget]

        def step(batch: CleanImages) -> list[Prediction]:
            pixels, _ = target.tensors(batch)
            examples = fgsm(pixels, target.ascent(network, batch), budget)
            return list(target.predict(batch, pixels, examples, attack, budget).values())

        known |= target.each(step, [image for image in images if image.position not in known])
        shared = f"{attack.kind if attack.surrogate else 'fgsm'} at {budget:.6g}"
        for image in images:
            target.passes.note(image.position, at_budget(attack, budget), 1, shared)
        return {image.position: known[image.position] for image in images}

    def _try(
        self, craft: Any, images: CleanImages, attack: Condition, budget: float
    ) -> Predictions:
        target, meter = self._target, Meter()
        pixels, labels = target.tensors(images)
        trial = Trial(
            network=meter.counted(target.network(attack)),
            images=pixels,
            labels=labels,
            norm=NORMS[attack.norm or "linf"],
            budget=budget,
            steps=attack.steps or 0,
            generators=target.generators(images, f"{attack.kind}/{budget!r}"),
            # RobustART scores the last iterate, even if an earlier one had worked.
            fooled=never_fooled if attack.protocol else meter.counted(target.fooled),
            in_batches=target.batcher.map,
            classes=len(target.predictor.info.classes),
            attribute=meter.attribute,
        )
        with _explaining_memory(attack):
            examples = craft(trial)
        purpose = at_budget(attack, budget)
        for image, share in zip(images, meter.shares(images), strict=True):
            target.passes.note(image.position, purpose, share + 1, f"{purpose}, {craft.__name__}")
        return target.predict(images, pixels, examples, attack, budget)


def _crafts(attack: Condition) -> list[Any]:
    return [resolve_name(f"{__package__}.{name}") for name in attack_of(attack).crafts]


def _by_attack(conditions: Sequence[Condition]) -> list[list[Condition]]:
    groups: defaultdict[str, list[Condition]] = defaultdict(list)
    for condition in conditions:
        groups[condition.kind].append(condition)
    return list(groups.values())


def _union(groups: Sequence[CleanImages]) -> CleanImages:
    by_position = {image.position: image for images in groups for image in images}
    return [by_position[position] for position in sorted(by_position)]


def _batches(images: CleanImages, attack: Condition) -> list[CleanImages]:
    """The fixed groups of a grouped attack. Any other takes all, and batches them itself."""
    grouped = attack_of(attack).grouped
    return [list(own) for _, own in groupby(images, lambda i: grouped and i.position // GROUP_SIZE)]


@contextmanager
def _explaining_memory(attack: Condition) -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if not (is_out_of_memory(error) and attack_of(attack).grouped):
            raise
        raise RobustgateError(
            f"Out of memory in {attack.kind} ({gist(error)}). It takes {GROUP_SIZE} photos at "
            "a time whatever the batch size. Free some memory, or leave it out of the suite."
        ) from error


def _unbroken(images: CleanImages, answers: Predictions) -> CleanImages:
    return [image for image in images if answers[image.position].best == image.label]
