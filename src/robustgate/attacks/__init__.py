"""The table of attacks. All are untargeted, and none judges its own success: `runner` does.

Crafting functions are named, not imported, so that planning a suite does not import torch.
"""

from typing import Literal, NamedTuple

from robustgate.errors import RobustgateError, suggest
from robustgate.spec.conditions import Condition, Norm


class Attack(NamedTuple):
    norm: Norm
    # `module:function` in this package. Each takes on what the ones before it left unbroken.
    crafts: tuple[str, ...] = ()
    # rising: each craft takes a `Trial`, and budgets are tried from the smallest up.
    # minimal: its one craft finds the nearest example, and cuts it back to every budget.
    # one_step: FGSM's step. It can overshoot, so its success says nothing of a larger budget.
    search: Literal["rising", "minimal", "one_step"] = "rising"
    effort: Literal["steps", "queries"] | None = None  # the suite's setting that it takes
    black_box: bool = False
    # Whether FGSM's example is tried first. It costs one forward pass, and settles most photos.
    after_fgsm: bool = False
    # Whether it draws one stream of random numbers for a whole batch, as the libraries' do.
    grouped: bool = False
    passes: int = 2  # for one photo, roughly, if it takes no `effort`
    most_passes: int = 100  # for one photo at one budget, in that case


_AUTOATTACK = ("libraries:apgd", "libraries:apgd_targeted", "libraries:fab", "libraries:square")

ATTACKS = {
    "fgsm": Attack("linf", search="one_step", most_passes=1),
    "pgd_linf": Attack("linf", ("gradient:pgd",), effort="steps", after_fgsm=True),
    "pgd_l2": Attack("l2", ("gradient:pgd",), effort="steps"),
    "pgd_l1": Attack("l1", ("gradient:pgd",), effort="steps"),
    "mim_linf": Attack("linf", ("gradient:mim",), effort="steps", after_fgsm=True),
    "ddn_l2": Attack(
        "l2", ("libraries:ddn",), search="minimal", grouped=True, passes=100, most_passes=110
    ),
    "autoattack_linf": Attack("linf", _AUTOATTACK, grouped=True, passes=100, most_passes=10_000),
    "square_linf": Attack(
        "linf", ("libraries:square",), effort="queries", black_box=True, grouped=True
    ),
}
# FGSM, with a surrogate's gradient.
TRANSFER = Attack("linf", search="one_step", black_box=True, most_passes=1)

# A grouped attack takes the photos in these fixed groups, so that the batch size changes nothing.
GROUP_SIZE = 25
# For each shard, a twin is compared with its file on so many photos, at eight passes each.
TWIN_PHOTOS = 12
TWIN_PASSES = 8 * TWIN_PHOTOS
_MOST_PROBES = 6  # the clean pass, the gradient, and the signs of masking


def attack_of(condition: Condition) -> Attack:
    if condition.surrogate:
        return TRANSFER
    if condition.kind not in ATTACKS:
        hint = suggest(condition.kind, ATTACKS)
        raise RobustgateError(f"There is no attack '{condition.kind}'. {hint}")
    return ATTACKS[condition.kind]


def is_grouped(condition: Condition) -> bool:
    """Whether a photo's row depends on the other photos of its group."""
    return any(attack_of(member).grouped for member in condition.members or [condition])


def rough_cost(condition: Condition) -> int:
    """In forward passes for one photo, given that most break early. For estimating time left."""
    if condition.members:
        return sum(map(rough_cost, condition.members))
    attack = attack_of(condition)
    if condition.protocol and condition.steps and not attack.black_box:  # it takes every step
        return condition.steps + 1
    return (
        condition.steps // (8 if attack.after_fgsm else 2) + 1 if condition.steps else attack.passes
    )


def most_passes(condition: Condition) -> int:
    """For one photo that withstands everything. A step may ask the judged model too."""
    if condition.members:
        return sum(map(most_passes, condition.members))
    each = 2 * condition.steps + 3 if condition.steps else attack_of(condition).most_passes
    return _MOST_PROBES + each * (len(condition.smaller_budgets) + 1)
