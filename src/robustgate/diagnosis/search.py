"""The search for the fewest differences that, once swapped, recover the loss.

It starts with everything swapped, and takes back whatever is not needed, in ever smaller chunks.
So it finds parts that only help together, which adding one at a time would miss.
"""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import combinations, groupby, takewhile

import numpy as np

from robustgate.diagnosis.differences import Difference
from robustgate.diagnosis.experiment import OutOfBudgetError
from robustgate.diagnosis.hybrids import Swaps
from robustgate.gates.bounds import Floats

logger = logging.getLogger(__name__)

Chunk = tuple[Difference, ...]

_ENOUGH = 0.95  # of what swapping everything recovers
_LEAST = 0.7  # that it comes down to where the photos are few
_MOST_CHUNKS = 12  # with more, splitting them further would name half the network
_MOST_PAIRED = 6  # differences, among which every pair is tried
_HOPELESS = 0.5  # of the lost answers that are won back so far
_AS_THE_BASELINE = 0.99
_MOST_TRADED = 0.1  # of the loss, that one chunk may leave unrecovered for a smaller file
_LEAST_AFTER_TRADING = 0.8


@dataclass
class Search:
    """`won_back` is cheap, and ranks hybrids. `gains` is dear, and decides."""

    differences: Sequence[Difference]
    # For each hybrid, the share that it gets right of some answers that the candidate lost.
    won_back: Callable[[Sequence[Swaps]], list[float]]
    gains: Callable[[Swaps], Floats]  # over the candidate, for each search photo
    losses: Floats
    size: int  # of the candidate's file
    kept: Swaps = field(init=False, default=frozenset())
    ran_out: bool = False
    _settled: float = field(init=False, default=1)  # a lower share, that a smaller file is worth

    def run(self, enough: float = _ENOUGH) -> Swaps:
        """The differences that are needed. A second run goes on from the first, to keep fewer.

        If the budget ends it, some of them may not be needed.
        """
        try:
            start, reachable = self._start
            self.kept = self.kept or start
            if reachable > 0:
                self._narrow(enough * reachable)
        except OutOfBudgetError:
            self.kept, self.ran_out = self.kept or frozenset(self.differences), True
        return self.kept

    def _narrow(self, target: float) -> None:
        chunks = _by_kind([own for own in self.differences if own in self.kept])
        while True:
            before, chunks = self.kept, self._drop(chunks, target)
            if self.kept != before:
                logger.info("%d of %d are left", len(self.kept), len(self.differences))
            halves = [half for chunk in chunks for half in _halves(chunk)]
            if len(halves) > len(chunks) <= _MOST_CHUNKS:
                chunks = halves
            elif self.kept == before:
                if not self._drop_a_pair(target):
                    return
                chunks = [(own,) for own in self.differences if own in self.kept]

    def _drop_a_pair(self, target: float) -> bool:
        """Two changes may cancel out, such as BGR and a stem that was reversed to suit it."""
        kept = [own for own in self.differences if own in self.kept]
        if not 2 < len(kept) <= _MOST_PAIRED:
            return False
        pairs = combinations([own for own in kept if own.cause != "quantisation"], 2)
        options = [self.kept - set(pair) for pair in pairs]
        now, *_ = self.won_back([self.kept, *options])
        fewer = next((own for own in options if self._is_enough(own, target, now)), None)
        self.kept = fewer or self.kept
        return fewer is not None

    def _share(self, swaps: Swaps) -> float:
        return float(self.gains(swaps).mean() / self.losses.mean())

    @cached_property
    def _start(self) -> tuple[Swaps, float]:
        """Everything, and the share that it recovers. Where that is not the baseline, as when only
        keys can be swapped, one of them may do harm."""
        everything, chunks = frozenset(self.differences), _by_kind(self.differences)
        if self.won_back([everything])[0] > _AS_THE_BASELINE:
            return everything, 1
        options = [everything, *map(frozenset, chunks), *(everything - set(own) for own in chunks)]
        options = [option for option in options if option]
        best = options[int(np.argmax(self.won_back(options)))]
        return best, min(self._share(best), 1)

    def _drop(self, chunks: Sequence[Chunk], target: float) -> list[Chunk]:
        """Take back as many chunks as can be, first those that cost the most and do the least."""
        if len(chunks) < 2:
            return list(chunks)
        kept = self.kept
        now, *without = self.won_back([kept, *(kept - set(chunk) for chunk in chunks)])
        harm = {
            chunk: max(now - own, 0)
            for chunk, own in zip(chunks, without, strict=True)
            if own >= _HOPELESS * now
        }
        order = sorted(harm, key=lambda c: (harm[c] + 0.01) / self._cost(c))[: len(chunks) - 1]
        self._trade_for_size({chunk: harm[chunk] for chunk in order})
        low, high = 0, len(order)
        while low < high:
            middle = (low + high + 1) // 2
            fewer = kept.difference(*order[:middle])
            if self._is_enough(fewer, target, now):
                low, self.kept = middle, fewer
            else:
                high = middle - 1
        return [chunk for chunk in chunks if chunk not in order[:low]]

    def _trade_for_size(self, harm: Mapping[Chunk, float]) -> None:
        """Settle for less, if a chunk recovers a smaller share than it adds to the file.

        Every quantised layer loses a little, and the last few points would take most of them.
        """
        traded = sum(own for c, own in harm.items() if own < min(self._growth(c), _MOST_TRADED))
        if traded:
            settled = max(self._share(self.kept) - traded, _LEAST_AFTER_TRADING)
            self._settled = min(self._settled, settled)

    def _is_enough(self, swaps: Swaps, target: float, now: float) -> bool:
        """The target is lowered by a standard error, or chance would keep harmless parts.

        A share that was settled for is not, and only quantised layers are given back for it.
        """
        (won_back,) = self.won_back([swaps])
        if won_back < _HOPELESS * now:
            return False
        gaps = self.gains(swaps) - self.losses
        error = float(gaps.std() / np.sqrt(len(gaps)) / self.losses.mean())
        least = max(target - error, _LEAST * target)
        settled = self._settled
        if settled < 1 and any(own.cause != "quantisation" for own in self.kept - swaps):
            settled = max(settled, self._share(self.kept) - error)
        return self._share(swaps) >= min(least, settled)

    def _cost(self, chunk: Chunk) -> float:
        return len(chunk) / len(self.differences) + self._growth(chunk)

    def _growth(self, chunk: Chunk) -> float:
        return sum(max(own.growth, 0) for own in chunk) / self.size


def _by_kind(differences: Sequence[Difference]) -> list[Chunk]:
    """Each key alone, and each cause's layers together. Statistics are apart from weights."""

    def kind(own: Difference) -> tuple[str, bool, str]:
        return own.cause, own.is_statistics, "" if own.alignment else own.name

    return [tuple(own) for _, own in groupby(sorted(differences, key=kind), kind)]


def _halves(chunk: Chunk) -> list[Chunk]:
    """Between stages before between blocks, and as near the middle as that allows."""
    if len(chunk) == 1:
        return [chunk]
    middle = len(chunk) / 2
    cuts = [at for at in range(1, len(chunk)) if abs(at - middle) <= max(middle / 2, 0.5)]
    at = min(cuts, key=lambda at: (len(common_path(chunk[at - 1 : at + 1])), abs(at - middle)))
    return [chunk[:at], chunk[at:]]


def common_path(differences: Sequence[Difference]) -> list[str]:
    """The steps to the innermost torch module that has them all."""
    steps = zip(*(own.module.split(".") for own in differences), strict=False)
    return [own[0] for own in takewhile(lambda own: own[0] and len(set(own)) == 1, steps)]
