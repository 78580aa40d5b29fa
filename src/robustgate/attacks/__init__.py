"""Untargeted attacks. They craft examples; the caller checks the budget and judges success.

What planning needs to know is here, so that it does not import torch.
"""

from typing import Literal, NamedTuple

from robustgate.spec.conditions import Condition, Norm


class Attack(NamedTuple):
    norm: Norm
    effort: Literal["steps", "queries"] | None = None  # the suite's setting that it takes
    # Whether a success carries on to larger budgets. FGSM can overshoot, so its does not.
    nested: bool = True
    black_box: bool = False
    # Whether FGSM's example is tried first. It costs one forward pass, and settles most photos.
    after_fgsm: bool = False


ATTACKS = {
    "fgsm": Attack("linf", nested=False),
    "pgd_linf": Attack("linf", "steps", after_fgsm=True),
    "pgd_l2": Attack("l2", "steps"),
    "pgd_l1": Attack("l1", "steps"),
    "mim_linf": Attack("linf", "steps", after_fgsm=True),
    "ddn_l2": Attack("l2"),
    "autoattack_linf": Attack("linf"),
    "square_linf": Attack("linf", "queries", black_box=True),
}
TRANSFER = Attack("linf", nested=False, black_box=True)  # FGSM, with a surrogate's gradient


def rough_cost(condition: Condition) -> int:
    """In forward passes for one photo, given that most break early. For estimating time left."""
    if condition.members:
        return sum(map(rough_cost, condition.members))
    if condition.steps:
        return condition.steps // 2 + 1
    return 100 if condition.kind in ("ddn_l2", "autoattack_linf") else 2
