"""Looks: the growing, nested amounts of evidence on which a run that stops early judges a check.

Each look gets a share of the error rate, and the shares add up to one. That bounds the total
whatever the looks have in common, so it holds for rare disagreements and few photos too.
"""

from typing import NamedTuple

from robustgate.spec.conditions import Extent

FIRST_IMAGES = 50
_EARLY_SHARE = 0.15  # for all the looks together that are neither the suite's nor the last
_SUITE_SHARE = 0.15  # where the suite's is not the last


class Look(NamedTuple):
    extent: Extent
    share: float  # of the error rate

    def confidence(self, overall: float) -> float:
        return 1 - (1 - overall) * self.share


def extents(suite: Extent, fewest: int, most: int) -> list[Extent]:
    """Double the photos, with the `fewest` conditions each; then the conditions, up to `most`.

    A pass spent on a new photo tells more than one spent on the same photo again.
    """
    steps = [(images, fewest) for images in _doubling(FIRST_IMAGES, suite.images)]
    for start, end in ((fewest, suite.per_image), (suite.per_image, most)):
        steps += [(suite.images, per_image) for per_image in _doubling(start, end)]
    return [Extent(images=images, per_image=each) for images, each in dict.fromkeys(steps)]


def spend(steps: list[Extent], suite: Extent) -> list[Look]:
    """Most goes to the last look. The suite's own gets enough that good models seldom need more."""
    shares = {} if steps[-1] == suite else {suite: _SUITE_SHARE}
    early = [step for step in steps[:-1] if step != suite]
    shares |= {step: _EARLY_SHARE / len(early) for step in early}
    shares[steps[-1]] = 1 - sum(shares.values())
    return [Look(step, shares[step]) for step in steps]


def _doubling(start: int, end: int) -> list[int]:
    """A step that is nearly the end would cost a look and save little."""
    return [start, *_doubling(2 * start, end)] if 1.25 * start < end else [end]
