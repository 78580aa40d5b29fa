"""From the differences that the search kept to a few parts with names, or to none."""

from collections.abc import Collection, Sequence
from itertools import groupby, pairwise
from typing import NamedTuple

from robustgate.diagnosis.differences import Difference, count_modules
from robustgate.diagnosis.explanation import Cause
from robustgate.diagnosis.hybrids import Swaps
from robustgate.diagnosis.search import Chunk, common_path
from robustgate.errors import counted

STATISTICS = "batch-norm statistics"

_MOST_PARTS = 6  # each takes two more hybrids on the held-out photos
_MOST_NAMED_NORMS = 3


class Group(NamedTuple):
    """Differences that get one share."""

    differences: Chunk
    is_spread: bool = False

    @property
    def cause(self) -> Cause:
        return self.differences[0].cause

    @property
    def name(self) -> str:
        """Several modules go by the one that holds them, and several nodes by the first."""
        first, *others = self.differences
        module = ".".join(common_path(self.differences))
        if others and first.is_statistics:
            return f"{module} {STATISTICS}".strip()
        return module if others and module and self.cause == "weights" else first.name

    @property
    def detail(self) -> str:
        first, *others = self.differences
        if not others:
            return first.detail
        if first.is_statistics:
            return f"the running statistics of {len(others) + 1:,} batch norms differ"
        if self.cause == "weights":
            return f"the weights of {len(others) + 1:,} modules differ"
        return f"{first.detail}, and {counted(len(others), 'more node')}"


def spread_among(kept: Swaps, differences: Sequence[Difference]) -> Swaps:
    """Those of a cause that is needed all over the network, as after retraining."""
    spread: set[Difference] = set()
    for cause in {own.cause for own in kept if own.alignment}:
        needed = [own for own in kept if own.cause == cause and not own.is_statistics]
        differing = [own for own in differences if own.cause == cause and not own.is_statistics]
        if len(needed) < 2 or common_path(needed):
            continue
        assert needed[0].alignment is not None
        whole = len(needed[0].alignment.layers) - 1
        if needed[0].constants:
            whole = count_modules(needed[0].alignment)
        most = whole / 3 if cause == "weights" else whole * 2 / 3
        if len(differing) >= 0.45 * whole and len(needed) > min(max(most, 2), whole - 1):
            spread |= {own for own in kept if own.cause == cause}
    return frozenset(spread)


def grouped(
    kept: Swaps, spread: Collection[Difference], differences: Sequence[Difference]
) -> list[Group]:
    """Keys first, then in the order of the layers. Neighbours are joined until there are few."""
    ordered = [own for own in differences if own in kept and own not in spread]
    norms = tuple(own for own in ordered if own.is_statistics)
    norms = norms if len(norms) > _MOST_NAMED_NORMS else ()
    chunks: list[Chunk] = [(own,) for own in ordered if own not in norms]
    chunks.sort(key=lambda chunk: (bool(chunk[0].alignment), chunk[0].cause))
    while len(chunks) > _MOST_PARTS and (joins := _joins(chunks)):
        at = max(joins, key=joins.__getitem__)
        chunks[at : at + 2] = [chunks[at] + chunks[at + 1]]
    rest = sorted((own for own in differences if own in spread), key=lambda own: own.cause)
    return [
        *(Group(chunk) for chunk in (*chunks, norms) if chunk),
        *(Group(tuple(own), is_spread=True) for _, own in groupby(rest, lambda own: own.cause)),
    ]


def _joins(chunks: Sequence[Chunk]) -> dict[int, tuple[int, int]]:
    """For each chunk that can be joined to the next: how close the two are."""
    return {
        at: (len(common_path(left + right)), -len(left + right))
        for at, (left, right) in enumerate(pairwise(chunks))
        if left[0].alignment and left[0].cause == right[0].cause
        if left[0].is_statistics == right[0].is_statistics
    }
