"""Gradient masking: reasons to think that attacks failed although the model is not robust."""

from collections.abc import Collection, Iterator

import numpy as np

from robustgate.errors import RobustgateError, counted
from robustgate.results.outcomes import Outcomes
from robustgate.results.results import Results
from robustgate.results.table import Flag
from robustgate.spec.conditions import Condition

_SQUARE, _ITERATIVE = "square_linf", ("pgd_linf", "mim_linf")
# For each sign: the share of the attacked photos that must show it, and what it means.
_SIGNS: dict[Flag, tuple[float, str]] = {
    "random_output": (0, "its output changes from one pass to the next (remove the randomness)"),
    "softmax_output": (0.5, "it returns probabilities (remove the final softmax)"),
    "saturated_output": (0.5, "its logits saturate the softmax (remove their scaling)"),
    "zero_gradient": (0.05, "its gradient is zero (remove rounding or other steps from its input)"),
    "misleading_gradient": (
        0.5,
        "a random step does as much harm as its gradient's (look for layers that distort it)",
    ),
}


def masking_findings(results: Results) -> list[str]:
    attacks = [c for c in results.provenance.conditions if c.family == "attack" and not c.surrogate]
    if not attacks:
        return []
    outcomes = _as_attacked(results)
    measured = {attack: len(outcomes.answers[attack.name].photo) for attack in attacks}
    probed = min(attacks, key=lambda a: (not measured[a], a.black_box, -measured[a]))
    return [*_signs(outcomes, probed), *_beaten_by_square(outcomes, attacks)]


def cross_checks(attacks: Collection[Condition], among: Collection[Condition]) -> list[Condition]:
    """What must run beside these attacks, for Square's lead over the gradient attacks to show."""
    levels = {a.level for a in attacks} & {a.level for a in among if a.kind == _SQUARE}
    return [a for a in among if a.level in levels and a.kind in (_SQUARE, *_ITERATIVE)]


def _as_attacked(results: Results) -> Outcomes:
    unlabelled = results.provenance.data.unlabelled
    return results.outcomes.self_labelled if unlabelled else results.outcomes


def weak_surrogates(results: Results) -> dict[str, str]:
    """By attack, why what was crafted on its surrogate says little."""
    weak = {}
    for transfer in {c.kind: c for c in results.provenance.conditions if c.surrogate}.values():
        wrong = (results.outcomes.answers[transfer.name].flag == "surrogate_wrong").sum()
        attacked = _as_attacked(results).attacked(transfer.name)
        if wrong > attacked / 2:
            weak[transfer.kind] = (
                f"The surrogate {transfer.surrogate} is wrong on {wrong} of "
                f"{counted(attacked, 'attacked photo')}, so {transfer.kind} says little"
            )
    return weak


def require_able_surrogates(results: Results, metrics: Collection[str]) -> None:
    for attack, why in weak_surrogates(results).items():
        if any(metric.startswith(f"attack/{attack}/") for metric in metrics):
            raise RobustgateError(
                f"{why}, and a check on it cannot pass. Name a surrogate that knows these photos, "
                "or correct the classes and preprocessing in its card."
            )


def _signs(outcomes: Outcomes, attack: Condition) -> Iterator[str]:
    """Every white-box attack's rows carry all the flags, and Square's those of the output."""
    rows = outcomes.answers[attack.name]
    attacked = outcomes.attacked(attack.name)
    for sign, (share, meaning) in _SIGNS.items():
        if (count := np.count_nonzero(rows.flag == sign)) > share * attacked:
            yield f"on {count} of {counted(attacked, 'attacked photo')}, {meaning}"


def _beaten_by_square(outcomes: Outcomes, attacks: list[Condition]) -> Iterator[str]:
    for square in (attack for attack in attacks if attack.kind == _SQUARE):
        iterative = [
            attack.name
            for attack in attacks
            if attack.level == square.level and attack.kind in _ITERATIVE
        ]
        if iterative:
            survivors = outcomes.answers[square.name].right
            lead = min(outcomes.answers[name].right.sum() for name in iterative) - survivors.sum()
            if lead >= max(2, 0.02 * len(survivors)):
                yield (
                    f"at the {square.level} budget, Square broke {lead} more photos than the "
                    "gradient attacks (look for layers whose gradient misleads)"
                )
