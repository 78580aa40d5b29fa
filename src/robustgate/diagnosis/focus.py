"""Choosing the conditions that regressed, and each half's cells under them."""

import logging
import math
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cached_property

from robustgate.diagnosis.experiment import Experiment
from robustgate.diagnosis.explanation import Loss
from robustgate.diagnosis.halves import Cells, cells_of, split
from robustgate.diagnosis.losses import kind_of, losses_by
from robustgate.errors import RobustgateError, listing
from robustgate.evaluation.cells import Cell
from robustgate.evaluation.photo_sets import EvaluationData
from robustgate.evaluation.shards import most_cost
from robustgate.spec.conditions import CLEAN, Condition

logger = logging.getLogger(__name__)

_FEWEST_IMAGES = 20  # in each half
_CELLS, _SCANNED_CELLS, _LOST_CELLS = 1500, 2500, 96  # the second is for each family
_PASSES, _LOST_PASSES = 6000, 1000  # of one model, which limit sequences
_DEARER = {"perturbation": 1, "attack": 2}  # than a family that takes one pass for a cell
# Shares of a budget, for one model. They leave the search about a dozen hybrids on a whole half.
_FOR_A_HALF, _FOR_THE_SCAN = 0.03, 0.08


class Focus:
    """`conditions` are those to look among, and `photos` those of a slice. Making one measures."""

    def __init__(
        self,
        experiment: Experiment,
        conditions: Sequence[Condition],
        photos: Collection[str] | None = None,
    ) -> None:
        self._experiment, self._photos = experiment, photos
        # Without labels, a cell may need its clean photo too.
        self._budget = (experiment.budget or math.inf) / (1 + experiment.config.unlabelled)
        self.search_data, self.held_out_data = split(experiment.data)
        usable = [condition for condition in conditions if self._is_usable(condition)]
        self.conditions = _cheapest(usable)
        self.left_out = sorted({own.family for own in usable if own not in self.conditions})
        self._halves()  # too few photos are better refused before the scan
        self.scanned = self._scan()
        if hurt := _most_hurt(self.scanned):
            self.conditions = [own for own in self.conditions if kind_of(own) in hurt]
        self.search, self.held_out = self._halves()

    @property
    def title(self) -> str:
        kinds = list(dict.fromkeys(map(kind_of, self.conditions)))
        return self.conditions[0].name if len(self.conditions) == 1 else listing(kinds, 3)

    @property
    def left_unseen(self) -> int:
        """The held-out photos that the budget has no passes for."""
        if self._budget == math.inf:
            return 0
        everything = self._cells(self.held_out_data, 1).first(_CELLS)
        return max(everything.observations - self.held_out.observations, 0)

    @property
    def is_attack(self) -> bool:
        return self.conditions[0].family == "attack"

    @cached_property
    def shown(self) -> Cells:
        """The held-out cells, and their photos when clean."""
        has_clean = any(condition.name == CLEAN.name for condition in self.conditions)
        clean = [] if has_clean else self.when_clean(self.held_out).cells
        return replace(self.held_out, cells=[*self.held_out.cells, *clean])

    @cached_property
    def lost(self) -> Cells:
        """Some of the search cells on which the candidate does worse than the baseline."""
        baseline, candidate = self._experiment.pair(self.search)
        lost = self.search.where(baseline > candidate).first(_LOST_CELLS)
        return lost.within(min(_LOST_PASSES, self._budget * _FOR_A_HALF / 4))

    def when_clean(self, cells: Cells) -> Cells:
        """Empty for photos without labels."""
        images = dict.fromkeys(own.image for own in cells.cells if not own.condition.source)
        clean = (Cell(image, CLEAN) for image in images)
        return replace(cells, cells=list(filter(self._experiment.is_scorable, clean)))

    def _is_usable(self, condition: Condition) -> bool:
        experiment = self._experiment
        if condition.family == "attack" and not condition.black_box:
            return (
                experiment.candidate.info.has_gradients and experiment.baseline.info.has_gradients
            )
        is_unscored = experiment.config.unlabelled and condition.name == CLEAN.name
        return not condition.outliers and not is_unscored

    def _cells(self, data: EvaluationData, about: float) -> Cells:
        experiment, chosen = self._experiment, set(self.conditions)
        plans = [
            plan.model_copy(update={"conditions": kept})
            for plan in experiment.plans
            if (kept := tuple(own for own in plan.conditions if own in chosen))
        ]
        cells = cells_of(data, plans, about, experiment.config.seed)
        return cells.where(
            experiment.is_scorable(cell) and (not self._photos or cell.image.name in self._photos)
            for cell in cells.cells
        )

    def _halves(self) -> tuple[Cells, Cells]:
        families, passes = len({own.family for own in self.conditions}), self._budget * _FOR_A_HALF
        halves = [
            self._cells(data, min(_CELLS, passes) / families).first(_CELLS * families)
            for data in (self.search_data, self.held_out_data)
        ]
        if min(half.observations for half in halves) < _FEWEST_IMAGES:
            raise RobustgateError(
                f"{self._experiment.data.manifest.source} has too few photos to explain this: "
                f"{sum(half.observations for half in halves):,}, where a group counts once. It "
                f"takes {2 * _FEWEST_IMAGES} or more, half to search on and half to report on, and "
                "a few hundred for a loss of ten points. Add photos, or raise images."
            )
        needed = max(most_cost(c.condition for c in h.up_to(_FEWEST_IMAGES).cells) for h in halves)
        if needed > passes:
            enough = math.ceil((self._experiment.budget or 0) * needed / passes / 100) * 100
            raise RobustgateError(
                f"A budget of {self._experiment.budget:,} passes is too small to explain anything. "
                f"Raise it to at least {enough:,}."
            )
        most = passes if self.is_attack else min(passes, max(_PASSES, needed))
        return halves[0].within(most), halves[1].within(most)

    def _scan(self) -> list[Loss]:
        """Each kind of condition on the search photos, where there is more than one."""
        if len(set(map(kind_of, self.conditions))) == 1 or self.is_attack:
            return []
        logger.info("Looking for the conditions that regressed")
        passes = min(self._budget * _FOR_THE_SCAN, _PASSES)
        cells = self._cells(self.search_data, min(_SCANNED_CELLS, passes / 2))
        return losses_by(self._experiment, cells.within(passes), kind_of)


def _cheapest(conditions: Sequence[Condition]) -> list[Condition]:
    """Sequences only where there are no single images, and attacks where there is nothing else."""
    if not conditions:
        raise RobustgateError(
            "None of those conditions gives both models a score for each photo. Outliers give "
            "none, nor does a white-box attack on a bare ONNX file, and without labels clean "
            "photos give none. Choose others with --only."
        )
    least = min(_DEARER.get(condition.family, 0) for condition in conditions)
    return [condition for condition in conditions if _DEARER.get(condition.family, 0) == least]


def _most_hurt(scanned: Sequence[Loss]) -> set[str]:
    """The kinds whose loss is clear, and at least half of the largest such loss."""
    clear = [loss for loss in scanned if loss.lower > 0]
    return {loss.name for loss in clear if loss.lost >= max(own.lost for own in clear) / 2}
