"""From two models to an explanation: measure the loss, search for its cause, and share it out."""

import logging
from collections.abc import Hashable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property, partial
from itertools import accumulate
from typing import Any, TypeVar

import numpy as np

from robustgate.diagnosis.experiment import Build, Experiment, OutOfBudgetError
from robustgate.diagnosis.explanation import Cause, ComparedModel, Explanation, Part, Range, Share
from robustgate.diagnosis.focus import Focus
from robustgate.diagnosis.halves import Cells
from robustgate.diagnosis.hybrids import Hybrids, Swaps, plan_hybrids
from robustgate.diagnosis.losses import by_class, losses_by
from robustgate.diagnosis.parts import Group, grouped, spread_among
from robustgate.diagnosis.quantisation import failing_ranges
from robustgate.diagnosis.search import Search
from robustgate.diagnosis.shares import bounds, gains_of_parts, is_real, loss_of, share_of
from robustgate.errors import counted, listing
from robustgate.evaluation.cells import Cell
from robustgate.gates.bounds import Floats
from robustgate.models.model import Model
from robustgate.spec.conditions import CLEAN

logger = logging.getLogger(__name__)

AnyShare = TypeVar("AnyShare", bound=Share)

_PROBED_CELLS = 8
_MOST_OF_A_SPREAD_LOSS = 0.6  # what a few parts must recover, to be named in spite of the rest
_FOR_THE_SHARES = 0.25  # of a budget
_SHARED_CELLS = 5000  # for all the hybrids that the shares take, unless the loss is then unclear
_CLEAR_LOSS = 7  # standard errors


class Diagnosis:
    def __init__(self, experiment: Experiment, focus: Focus) -> None:
        self.experiment, self.focus = experiment, focus
        self.groups: list[Group] = []  # what the search found
        self.notes: list[str] = []
        self._ran_out = False

    def explain(self, *, reserved: float = 0) -> Explanation:
        """`reserved` is the share of the budget to leave unspent."""
        experiment, focus, held_out = self.experiment, self.focus, self.focus.held_out
        self.notes += self._limits()
        logger.info("Measuring the loss under %s", focus.title)
        by_condition = losses_by(experiment, focus.shown, lambda condition: condition.name)
        classes, confusions = by_class(*experiment.results(held_out))
        found: dict[str, Any] = {"cause": "none"}
        if is_real(self.losses(held_out)):
            with experiment.reserving(reserved):
                with experiment.reserving(_FOR_THE_SHARES):
                    self.groups = self._search()
                found = {"ranges": self._ranges()} | self._shares()
        return Explanation(
            **found,
            candidate=_compared(experiment.candidate),
            baseline=_compared(experiment.baseline),
            data=experiment.data.manifest.source,
            search_images=len({cell.image.name for cell in focus.search.cells}),
            held_out_images=len({cell.image.name for cell in held_out.cells}),
            score=experiment.score_name(focus.conditions[0]),
            conditions=tuple(condition.name for condition in focus.conditions),
            loss=loss_of(focus.title, *map(held_out.by_observation, experiment.pair(held_out))),
            by_condition=tuple(by_condition),
            scanned=tuple(focus.scanned),
            classes=tuple(classes),
            confusions=tuple(confusions),
            **self.work(),
        )

    def _limits(self) -> Iterator[str]:
        focus, experiment = self.focus, self.experiment
        if focus.left_out:
            yield (
                f"The {' and '.join(focus.left_out)} conditions take many passes, and were left "
                f"out. To explain those instead, give a pattern: --only '{focus.left_out[-1]}/*'."
            )
        if unseen := focus.left_unseen:
            yield (
                f"The budget left {counted(unseen, 'held-out photo')} unmeasured. Raise it to "
                "narrow the bounds."
            )
        ours, theirs = (set(m.info.classes) for m in (experiment.candidate, experiment.baseline))
        if ours != theirs:
            yield (
                f"Only one of the two models has {listing(sorted(ours ^ theirs))}. No hybrid "
                "changes the set of classes, so look in the confusions for answers that went there."
            )

    def work(self) -> dict[str, Any]:
        """The keys of an explanation that say what it has taken so far."""
        experiment, notes = self.experiment, list(self.notes)
        if failures := list(experiment.failures.values()):
            notes.append(
                f"{counted(len(failures), 'hybrid')} could not be run, and counted as wrong on "
                f"every photo. The first failed with: {failures[0]}."
            )
        spent = {"hybrids": experiment.hybrids, "passes": experiment.passes}
        return spent | {"budget": experiment.budget, "notes": tuple(notes)}

    @cached_property
    def hybrids(self) -> Hybrids:
        """The layers are compared on inputs that flipped, since a fault may show only there."""
        experiment, focus = self.experiment, self.focus
        if focus.is_attack:
            cells = [Cell(cell.image, CLEAN) for cell in focus.search.cells]
        else:
            cells = [*focus.lost.cells, *focus.search.cells]
        images = experiment.inputs(cells[:_PROBED_CELLS], experiment.baseline, runs=3)
        return plan_hybrids(experiment.candidate, experiment.baseline, images)

    def losses(self, cells: Cells) -> Floats:
        """For each photo."""
        baseline, candidate = self.experiment.pair(cells)
        return cells.by_observation(baseline - candidate)

    def gains(self, scores: Floats, cells: Cells) -> Floats:
        """A hybrid's over the candidate, for each photo."""
        return cells.by_observation(scores - self.experiment.pair(cells)[1])

    def _scores(self, hybrids: Sequence[Swaps], cells: Cells) -> list[Floats]:
        builds = {swaps: partial(self.hybrids.build, swaps) for swaps in hybrids if swaps}
        scores = self.experiment.scores(builds, cells)
        return [scores[swaps] if swaps else self.experiment.pair(cells)[1] for swaps in hybrids]

    def search_gains(self, key: Hashable, build: Build, *, everywhere: bool = False) -> Floats:
        """For each search photo, of a model that is meant to answer as the baseline does.

        Unless told otherwise, it is run only where the baseline and the candidate score
        differently. That is often a fifth of the cells, and has most of its gains and losses.
        """
        cells = self.focus.search
        baseline, candidate = self.experiment.pair(cells)
        is_run = (baseline != candidate) | everywhere | bool(self.hybrids.unmixable)
        scores = candidate.copy()
        scores[is_run] = self.experiment.scores({key: build}, cells.where(is_run))[key]
        return self.gains(scores, cells)

    def _search_gains(self, swaps: Swaps, *, everywhere: bool = False) -> Floats:
        return self.search_gains(swaps, partial(self.hybrids.build, swaps), everywhere=everywhere)

    def _won_back(self, hybrids: Sequence[Swaps]) -> list[float]:
        baseline, candidate = self.experiment.pair(self.focus.lost)
        scores = self._scores(hybrids, self.focus.lost)
        return [float((own - candidate).sum() / (baseline - candidate).sum()) for own in scores]

    def _search(self) -> list[Group]:
        differences = self.hybrids.differences
        if not differences or self.focus.is_attack:
            return []
        losses, size = self.losses(self.focus.search), self.hybrids.own.bytes
        if losses.mean() <= 0:
            self.notes.append("The search photos show no loss, so nothing could be searched for.")
            return []
        logger.info("Searching among %s", counted(len(differences), "difference"))
        search = Search(differences, self._won_back, self._search_gains, losses, size)
        kept = search.run()
        spread, self._ran_out = spread_among(kept, differences), search.ran_out
        if search.ran_out:
            self.notes.append("The budget ran out in the search, so fewer parts may do. Raise it.")
        elif spread:
            fewer = search.run(_MOST_OF_A_SPREAD_LOSS)
            if len(fewer & spread) <= len(spread) / 4:
                kept, spread = fewer, spread_among(fewer, differences)
        if spread and kept != spread and not self._helps_alone(kept - spread):
            # Such as a new mean that the new weights were trained with.
            ordered = sorted((d for d in differences if d in kept), key=lambda d: d not in spread)
            return [Group(tuple(ordered), is_spread=True)]
        return grouped(kept, spread, differences)

    def _helps_alone(self, swaps: Swaps) -> bool:
        with suppress(OutOfBudgetError):
            return bounds(self._search_gains(swaps, everywhere=True))[0] > 0
        return False

    def _ranges(self) -> list[Range]:
        if not any(group.cause == "quantisation" for group in self.groups):
            return []
        noisy, experiment = self.focus.lost.cells[:_PROBED_CELLS], self.experiment
        sides = noisy, [Cell(cell.image, CLEAN) for cell in noisy]
        images = (experiment.inputs(cells, experiment.baseline, runs=1) for cells in sides)
        return failing_ranges(self.hybrids.alignments[0], *images)

    def _shares(self) -> dict[str, Any]:
        """Of each group, on the held-out photos. What cannot be mixed has the rest."""
        unmixable = self.hybrids.unmixable
        if self.focus.is_attack:
            unmixable = "an attack needs gradients, which a hybrid does not have"
        unshared = {"cause": _likeliest(self.hybrids), "unmixable": unmixable}
        if not self.groups:
            return unshared
        losses, gains = self._gains_of_groups()
        total = np.sum(list(gains.values()), axis=0)
        if losses.mean() <= 0 or bounds(total)[0] <= 0:
            self.groups = []
            return unshared
        by_cause: dict[Cause, Floats] = {"graph": losses - total} if unmixable else {}
        for group, gain in gains.items():
            by_cause[group.cause] = by_cause.get(group.cause, 0) + gain
        causes = _ranked([share_of(name, gain, losses) for name, gain in by_cause.items()])
        named = {group: gain for group, gain in gains.items() if not group.is_spread}
        together = np.sum(list(named.values()), axis=0)
        return {
            "cause": causes[0].name,
            "causes": causes,
            "parts": _ranked([_part(group, gain, losses) for group, gain in named.items()]),
            "together": share_of("together", together, losses) if named else None,
            "spread": len(named) < len(gains) and not self._ran_out,
            "unmixable": unmixable,
        }

    def _gains_of_groups(self) -> tuple[Floats, dict[Group, Floats]]:
        """The losses and each group's gains. The more groups, the fewer held-out photos."""
        groups, experiment, held_out = self.groups, self.experiment, self.focus.held_out
        logger.info("Measuring the shares on the held-out photos")
        count, losses = 2 * len(groups) - 1, self.losses(held_out)
        clear = len(held_out) * (_CLEAR_LOSS * np.linalg.norm(losses) / losses.sum()) ** 2
        cells = held_out.first(round(max(_SHARED_CELLS / count, clear)))
        cells = cells.within(experiment.left / count / (1 + experiment.config.unlabelled))
        hybrids = [
            swaps
            for order in (groups, groups[::-1])
            for swaps in accumulate(
                (g.differences for g in order), frozenset.union, initial=Swaps()
            )
        ]
        gains = [self.gains(scores, cells) for scores in self._scores(hybrids, cells)]
        parts = gains_of_parts(gains[: len(groups) + 1], gains[len(groups) + 1 :])
        return self.losses(cells), dict(zip(groups, parts, strict=True))


def _likeliest(hybrids: Hybrids) -> Cause:
    """Where no hybrid could tell, the cause that most of the differences have."""
    causes = [own.cause for own in hybrids.differences]
    return "graph" if hybrids.unmixable or not causes else max(causes, key=causes.count)


def _part(group: Group, gains: Floats, losses: Floats) -> Part:
    members = tuple(own.name for own in group.differences)
    share = share_of(group.name, gains, losses)
    return Part(**dict(share), cause=group.cause, members=members, detail=group.detail)


def _ranked(shares: Sequence[AnyShare]) -> list[AnyShare]:
    return sorted(shares, key=lambda share: -share.recovered)


def _compared(model: Model) -> ComparedModel:
    info = model.info
    return ComparedModel(
        title=info.title, fingerprint=info.fingerprint, card_sha256=info.card_sha256
    )
