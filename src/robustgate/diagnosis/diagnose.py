"""From two models to an explanation: find the loss, search for its cause, and share it out."""

import logging
import math
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from robustgate.diagnosis import quantisation
from robustgate.diagnosis.differences import Difference
from robustgate.diagnosis.experiment import Experiment, OutOfBudgetError
from robustgate.diagnosis.explanation import (
    Cause,
    ComparedModel,
    Explanation,
    Loss,
    Part,
    Range,
    Share,
)
from robustgate.diagnosis.halves import Cells, cells_of, split
from robustgate.diagnosis.hybrids import Hybrids, Swaps, plan_hybrids
from robustgate.diagnosis.losses import by_class, cheapest, kind_of, losses_by, most_hurt, narrowed
from robustgate.diagnosis.parts import Group, grouped, spread_among
from robustgate.diagnosis.search import Search
from robustgate.diagnosis.shares import bounds, gains_of_parts, is_real, loss_of, share_of
from robustgate.errors import RobustgateError, counted, listing
from robustgate.evaluation.cells import Cell
from robustgate.evaluation.photo_sets import EvaluationData
from robustgate.gates.bounds import Floats
from robustgate.models.model import Model
from robustgate.spec.conditions import CLEAN, Condition

logger = logging.getLogger(__name__)

FEWEST_IMAGES = 20  # in each half

_CELLS, _SCANNED_CELLS = 1500, 2500  # for a half, and for a family in the scan
_MOST_PASSES = 6000  # of one model over a half, which limits sequences
_LOST_CELLS, _LOST_PASSES = 128, 1000  # on which hybrids are ranked
_PROBED_CELLS = 8
_MOST_OF_A_SPREAD_LOSS = 0.6  # that a few parts must recover, to be named in spite of the rest
# Shares of a budget. A half is sized so that the search can score about a dozen hybrids on it.
_FOR_A_HALF, _FOR_THE_SCAN, _AFTER_THE_SEARCH, FOR_THE_REPAIR = 0.03, 0.16, 0.35, 0.2


class Finding(NamedTuple):
    """What the search found, before the held-out photos have their say."""

    groups: list[Group]
    ran_out: bool = False

    @property
    def named(self) -> Swaps:
        return frozenset(d for own in self.groups if not own.is_spread for d in own.differences)


class Diagnosis:
    """`conditions` are those to look among, and `photos` those of a slice."""

    def __init__(
        self,
        experiment: Experiment,
        conditions: Sequence[Condition],
        photos: Collection[str] | None = None,
    ) -> None:
        self.experiment, self._photos = experiment, photos
        self.search_data, self.held_out_data = split(experiment.data)
        self.budget = experiment.budget or math.inf
        self.notes: list[str] = []
        self.finding = Finding([])
        usable = self._usable(conditions)
        self.conditions = cheapest(usable)
        if dearer := sorted({own.family for own in usable if own not in self.conditions}):
            self.notes.append(
                f"The {' and '.join(dearer)} conditions take many passes, and were left out. To "
                f"explain them instead, give --only '{dearer[-1]}/*'."
            )
        self._require_enough(self.conditions)
        self.scanned = self._scan()
        if self.scanned:
            hurt = most_hurt(self.scanned)
            self.conditions = [own for own in self.conditions if kind_of(own) in hurt]
        self.search, self.held_out = self._require_enough(self.conditions)

    def explain(self, *, reserved: float = 0) -> Explanation:
        """`reserved` is the share of the budget to leave unspent."""
        experiment, held_out = self.experiment, self.held_out
        logger.info("Measuring the loss under %s", self.title)
        loss = loss_of(self.title, *map(held_out.by_observation, experiment.pair(held_out)))
        found = self._where()
        if not is_real(self.losses(held_out)):
            found["cause"] = "none"
        else:
            self.reserve(_AFTER_THE_SEARCH + reserved / 2)
            self.finding = self._find()
            self.reserve(reserved)
            found |= {"ranges": self._ranges()} | self._shares()
        self.reserve(0)
        return Explanation(
            **found,
            candidate=_compared(experiment.candidate),
            baseline=_compared(experiment.baseline),
            data=experiment.data.manifest.source,
            search_images=len({cell.image.name for cell in self.search.cells}),
            held_out_images=len({cell.image.name for cell in held_out.cells}),
            score=experiment.score_name(self.conditions[0]),
            conditions=tuple(condition.name for condition in self.conditions),
            loss=loss,
            scanned=tuple(self.scanned),
            **self.work(),
        )

    def work(self) -> dict[str, Any]:
        """The keys of an explanation that say what it took."""
        experiment, notes = self.experiment, list(self.notes)
        if failures := list(experiment.failures.values()):
            notes.append(
                f"{counted(len(failures), 'hybrid')} could not be run, and counted as wrong on "
                f"every photo. The first failed with: {failures[0]}."
            )
        spent = {"hybrids": experiment.hybrids, "passes": experiment.passes}
        return spent | {"budget": experiment.budget, "notes": tuple(notes)}

    @property
    def title(self) -> str:
        kinds = list(dict.fromkeys(map(kind_of, self.conditions)))
        return self.conditions[0].name if len(self.conditions) == 1 else listing(kinds, 3)

    def losses(self, cells: Cells) -> Floats:
        baseline, candidate = self.experiment.pair(cells)
        return cells.by_observation(baseline - candidate)

    def gains(self, hybrids: Sequence[Swaps], cells: Cells) -> list[Floats]:
        """Each hybrid's over the candidate, for each photo."""
        _, candidate = self.experiment.pair(cells)
        return [cells.by_observation(own - candidate) for own in self._scores(hybrids, cells)]

    def _scores(self, hybrids: Sequence[Swaps], cells: Cells) -> list[Floats]:
        builds = {swaps: partial(self.hybrids.build, swaps) for swaps in hybrids if swaps}
        scores = self.experiment.scores(builds, cells)
        return [scores[swaps] if swaps else self.experiment.pair(cells)[1] for swaps in hybrids]

    def reserve(self, share: float) -> None:
        self.experiment.reserved = share * (self.experiment.budget or 0)

    def _usable(self, conditions: Sequence[Condition]) -> list[Condition]:
        experiment = self.experiment
        models = experiment.candidate, experiment.baseline
        has_gradients = all(model.info.has_gradients for model in models)
        return [
            own
            for own in conditions
            if not own.outliers and not (experiment.config.unlabelled and own == CLEAN)
            if own.family != "attack" or own.black_box or has_gradients
        ]

    def cells(self, data: EvaluationData, conditions: Collection[Condition], about: float) -> Cells:
        experiment = self.experiment
        return cells_of(
            data,
            narrowed(experiment.plans, conditions),
            about,
            experiment.config.seed,
            lambda cell: (
                experiment.is_scorable(cell)
                and (not self._photos or cell.image.name in self._photos)
            ),
        )

    def _require_enough(self, conditions: Sequence[Condition]) -> tuple[Cells, Cells]:
        """Each half's cells under these conditions."""
        families = len({condition.family for condition in conditions})
        passes = self.budget * _FOR_A_HALF / (2 if self.experiment.config.unlabelled else 1)
        halves = [
            self.cells(data, conditions, min(_CELLS, passes) / families)
            for data in (self.search_data, self.held_out_data)
        ]
        if min(half.observations for half in halves) < FEWEST_IMAGES:
            raise RobustgateError(
                f"{self.experiment.data.manifest.source} has too few photos to explain this: "
                f"{sum(half.observations for half in halves):,}, where a group counts once. It "
                f"takes {2 * FEWEST_IMAGES} or more, half to search on and half to report on, and a few "
                "hundred for a loss of ten points. Add photos, or raise images."
            )
        is_attack = conditions[0].family == "attack"
        most = min(passes, math.inf if is_attack else _MOST_PASSES)
        search, held_out = (half.first(_CELLS * families).within(most) for half in halves)
        if min(search.observations, held_out.observations) < FEWEST_IMAGES:
            enough = (
                self.budget
                * FEWEST_IMAGES
                / max(min(search.observations, held_out.observations), 0.5)
            )
            raise RobustgateError(
                f"A budget of {self.budget:,} passes is too small to explain anything. Raise it to "
                f"at least {math.ceil(enough * 1.1 / 100) * 100:,}."
            )
        return search, held_out

    def _scan(self) -> list[Loss]:
        """Each kind of condition on the search photos, where there is more than one."""
        if len(set(map(kind_of, self.conditions))) == 1 or self.conditions[0].family == "attack":
            return []
        logger.info("Looking for the conditions that regressed")
        passes = self.budget * _FOR_THE_SCAN / (4 if self.experiment.config.unlabelled else 2)
        cells = self.cells(self.search_data, self.conditions, min(_SCANNED_CELLS, passes / 2))
        return losses_by(self.experiment, cells.within(min(passes, _MOST_PASSES)), kind_of)

    @cached_property
    def shown(self) -> Cells:
        """The held-out cells, and those photos when clean."""
        images = dict.fromkeys(own.image for own in self.held_out.cells if not own.condition.source)
        clean = [Cell(image, CLEAN) for image in images] * (CLEAN not in self.conditions)
        return replace(
            self.held_out, cells=[*self.held_out.cells, *filter(self.experiment.is_scorable, clean)]
        )

    def _where(self) -> dict[str, Any]:
        by_condition = losses_by(self.experiment, self.shown, lambda condition: condition.name)
        classes, confusions = by_class(*self.experiment.results(self.held_out))
        return {"by_condition": by_condition, "classes": classes, "confusions": confusions}

    @cached_property
    def lost(self) -> Cells:
        """Some of the search cells on which the candidate does worse than the baseline."""
        baseline, candidate = self.experiment.pair(self.search)
        lost = self.search.where(baseline > candidate).first(_LOST_CELLS)
        return lost.within(min(_LOST_PASSES, self.budget * _FOR_A_HALF / 4))

    @cached_property
    def hybrids(self) -> Hybrids:
        experiment = self.experiment
        cells = self.lost.cells[:_PROBED_CELLS] or self.search.cells[:_PROBED_CELLS]
        if self.conditions[0].family == "attack":
            cells = [Cell(cell.image, CLEAN) for cell in cells]
        images = experiment.inputs(cells, experiment.baseline.info.preprocess, runs=3)
        return plan_hybrids(experiment.candidate, experiment.baseline, images)

    def _find(self) -> Finding:
        differences = self.hybrids.differences
        if not differences or self.conditions[0].family == "attack":
            return Finding([])
        if self.losses(self.search).mean() <= 0:
            self.notes.append("The search photos show no loss, so nothing was searched for.")
            return Finding([])
        logger.info("Searching among %s", counted(len(differences), "difference"))
        search = Search(
            differences,
            self._won_back,
            lambda swaps: self.gains([swaps], self.search)[0],
            self.losses(self.search),
            self.experiment.candidate.onnx.stat().st_size,
        )
        kept = search.run()
        spread = spread_among(kept, differences)
        if spread and not search.ran_out:
            fewer = search.run(_MOST_OF_A_SPREAD_LOSS)
            if sum(own in spread for own in fewer) <= len(spread) / 4:
                kept, spread = fewer, spread_among(fewer, differences)
        if spread and kept != spread and not self._helps(kept - spread):
            # Such as a new mean that the new weights were trained with.
            return Finding([Group((*_in_order(spread, differences), *(kept - spread)), True)])
        if search.ran_out:
            self.notes.append(
                "The budget ran out during the search, so fewer parts may do. Raise --budget."
            )
        return Finding(grouped(kept, spread, differences), search.ran_out)

    def _helps(self, swaps: Swaps) -> bool:
        with suppress(OutOfBudgetError):
            return bounds(self.gains([swaps], self.search)[0])[0] > 0
        return False

    def _won_back(self, hybrids: Sequence[Swaps]) -> list[float]:
        baseline, candidate = self.experiment.pair(self.lost)
        lost = (baseline - candidate).sum()
        return [float((own - candidate).sum() / lost) for own in self._scores(hybrids, self.lost)]

    def _ranges(self) -> list[Range]:
        alignments = self.hybrids.alignments
        if not any(own.cause == "quantisation" for own in self.finding.groups):
            return []
        noisy = self.lost.cells[:_PROBED_CELLS]
        cells = [*noisy, *(Cell(cell.image, CLEAN) for cell in noisy)]
        images = self.experiment.inputs(cells, self.experiment.baseline.info.preprocess, runs=1)
        return quantisation.failing_ranges(
            alignments[0], images[: -len(noisy)], images[-len(noisy) :]
        )

    def _shares(self) -> dict[str, Any]:
        """Of each group, on the held-out photos. What cannot be mixed keeps the rest."""
        groups, unmixable = self.finding.groups, self.hybrids.unmixable
        if self.conditions[0].family == "attack":
            unmixable = "an attack needs gradients, which a hybrid does not have"
        if not groups:
            return {"cause": _likeliest(self.hybrids), "unmixable": unmixable}
        logger.info("Measuring %s on the held-out photos", counted(len(groups), "part"))
        cells, gains = self._gains_of(groups)
        losses = self.losses(cells)
        named = [gain for own, gain in zip(groups, gains, strict=True) if not own.is_spread]
        if losses.mean() <= 0 or bounds(np.sum(gains, axis=0))[0] <= 0:
            self.finding = Finding([])
            self.notes.append(
                "No swap was shown to recover any of the loss on the held-out photos."
            )
            return {"cause": _likeliest(self.hybrids), "unmixable": unmixable}
        by_cause: dict[Cause, Floats] = {}
        for group, gain in zip(groups, gains, strict=True):
            by_cause[group.cause] = by_cause.get(group.cause, 0) + gain
        if self.hybrids.unmixable:
            by_cause["graph"] = losses - np.sum(gains, axis=0)
        causes = _ranked([share_of(name, gain, losses) for name, gain in by_cause.items()])
        parts = (
            _part(group, share_of(group.name, gain, losses))
            for group, gain in zip(groups, gains, strict=True)
            if not group.is_spread
        )
        return {
            "cause": causes[0].name,
            "causes": causes,
            "parts": _ranked(list(parts)),
            "together": share_of("together", np.sum(named, axis=0), losses) if named else None,
            "spread": len(named) < len(groups) and not self.finding.ran_out,
            "unmixable": unmixable,
        }

    def _gains_of(self, groups: Sequence[Group]) -> tuple[Cells, list[Floats]]:
        orders = [
            [
                frozenset(d for own in order[:count] for d in own.differences)
                for count in range(len(groups) + 1)
            ]
            for order in (groups, groups[::-1])
        ]
        each = self.experiment.left / (2 * len(groups) - 1)
        cells = self.held_out.within(each / (2 if self.experiment.config.unlabelled else 1))
        gains = self.gains([*orders[0], *orders[1]], cells)
        return cells, gains_of_parts(gains[: len(groups) + 1], gains[len(groups) + 1 :])


def _likeliest(hybrids: Hybrids) -> Cause:
    """Where no hybrid could be measured, the cause that most of the differences have."""
    causes = [own.cause for own in hybrids.differences]
    return "graph" if hybrids.unmixable or not causes else max(causes, key=causes.count)


def _in_order(swaps: Swaps, differences: Sequence[Difference]) -> list[Difference]:
    return [own for own in differences if own in swaps]


def _part(group: Group, share: Share) -> Part:
    members = tuple(own.name for own in group.differences)
    return Part(**dict(share), cause=group.cause, members=members, detail=group.detail)


def _ranked(shares: Sequence[Share]) -> list[Share]:
    return sorted(shares, key=lambda share: -share.recovered)


def _compared(model: Model) -> ComparedModel:
    info = model.info
    return ComparedModel(
        title=info.title, fingerprint=info.fingerprint, card_sha256=info.card_sha256
    )
