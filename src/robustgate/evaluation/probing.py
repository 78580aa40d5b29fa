"""Probing the judged model and its surrogates for reasons that an attack could fail wrongly."""

import torch

from robustgate.attacks.masking import gradient_signs, output_sign
from robustgate.errors import RobustgateError
from robustgate.evaluation.arena import Arena, Target
from robustgate.results.table import Flag
from robustgate.spec.conditions import Condition

Flags = dict[int, Flag | None]  # by position


def masking_flags(arena: Arena, targets: list[Target], *, white_box: bool) -> Flags:
    def probe(batch: list[Target]) -> list[Flag | None]:
        images, labels = arena.tensors(batch)
        logits = arena.logits(images)
        # Answers that equal the clean ones to the last bit have shown already that they repeat.
        steady = arena.predictor.rank(logits) == [target.clean for target in batch]
        signs = list(map(output_sign, logits, logits if steady else arena.logits(images)))
        if not white_box:
            return signs
        ascent = arena.ascent(arena.predictor.network, batch)
        probed = gradient_signs(arena.scores, images, labels, ascent, arena.draws(batch, "probe"))
        return [first or second for first, second in zip(signs, probed, strict=True)]

    return arena.each(probe, targets)


def surrogate_flags(arena: Arena, targets: list[Target], attack: Condition) -> Flags:
    surrogate = arena.network(attack)

    def probe(batch: list[Target]) -> list[tuple[Flag | None, bool]]:
        images, labels = arena.tensors(batch)
        ascent = arena.ascent(surrogate, batch)
        signs = gradient_signs(surrogate, images, labels, ascent, arena.draws(batch, "probe"))
        with torch.no_grad():
            wrong = (surrogate(images).argmax(dim=1) != labels).tolist()
        return list(zip(signs, wrong, strict=True))

    probed = arena.each(probe, targets)
    if sum(sign is not None for sign, _ in probed.values()) > max(len(targets) / 2, 1):
        raise RobustgateError(
            f"The surrogate {attack.surrogate} has a gradient that is zero or misleading, so "
            "what is crafted on it would fool nothing. Name another."
        )
    return {position: "surrogate_wrong" for position, (_, wrong) in probed.items() if wrong}
