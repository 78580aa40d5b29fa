"""Scoring the two models and their hybrids on cells, within a budget of forward passes."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypeVar

import numpy as np
import pyarrow as pa

from robustgate.diagnosis.graphs import is_runtime_error
from robustgate.diagnosis.halves import Cells
from robustgate.errors import gist, is_out_of_memory
from robustgate.evaluation.cells import Cell
from robustgate.evaluation.evaluator import Evaluator
from robustgate.evaluation.inputs import make_inputs
from robustgate.evaluation.photo_sets import EvaluationData
from robustgate.gates.bounds import Floats
from robustgate.models.isolation.custom_noises import custom_noises
from robustgate.models.isolation.relocation import Relocation
from robustgate.models.misbehaviour import MisbehaviourError
from robustgate.models.model import Model
from robustgate.models.preprocess import to_batch
from robustgate.results import photo_scores
from robustgate.results.outcomes import Outcomes
from robustgate.results.results import Results
from robustgate.spec.arrays import Batch
from robustgate.spec.conditions import CLEAN, Condition, FamilyPlan
from robustgate.spec.run_config import RunConfig

Key = TypeVar("Key", bound=Hashable)
Build = Callable[[Path], Model]  # writes a model into a folder

_BYTES_AT_ONCE = 1 << 30  # of the hybrids that are loaded together


class OutOfBudgetError(Exception):
    """Nothing of what was asked has been measured."""


@dataclass(eq=False)
class Experiment:
    """`root` and `relocate` are as for an `Evaluator`."""

    candidate: Model
    baseline: Model
    data: EvaluationData
    plans: Sequence[FamilyPlan]
    config: RunConfig
    budget: int | None = None
    root: Path = Path()
    relocate: Relocation | None = None
    passes: int = 0  # so far, cached or not
    failures: dict[Hashable, str] = field(default_factory=dict)  # the hybrids that did not run
    _reserved: float = 0
    _known: defaultdict[Hashable, dict[tuple[str, str], float]] = field(
        default_factory=lambda: defaultdict(dict)
    )
    _tables: defaultdict[str, list[pa.Table]] = field(default_factory=lambda: defaultdict(list))

    @property
    def left(self) -> float:
        return (self.budget or math.inf) - self._reserved - self.passes

    @contextmanager
    def reserving(self, share: float) -> Iterator[None]:
        """Keep a share of the budget for what comes afterwards."""
        before = self._reserved
        self._reserved += share * (self.budget or 0)
        try:
            yield
        finally:
            self._reserved = before

    @property
    def hybrids(self) -> int:
        return len(self._known.keys() - self._pair.models.keys())

    @cached_property
    def _pair(self) -> Evaluator:
        return self.evaluator({"candidate": self.candidate, "baseline": self.baseline})

    def evaluator(
        self, models: Mapping[str, Model], data: EvaluationData | None = None
    ) -> Evaluator:
        return Evaluator(
            models,
            data or self.data,
            self.plans,
            self.config,
            root=self.root,
            relocate=self.relocate,
        )

    def is_scorable(self, cell: Cell) -> bool:
        """Both models must know its class, as the gate compares them only on those."""
        if self.config.unlabelled and not cell.condition.source:
            return cell.condition.name != CLEAN.name
        return all(self._pair.label(role, cell.image) is not None for role in self._pair.models)

    def pair(self, cells: Cells) -> tuple[Floats, Floats]:
        """The baseline's score on each cell, and the candidate's."""
        wanted = {role: self._missing(role, cells) for role in self._pair.models}
        for role, table in self._measure(self._pair, wanted).items():
            self._tables[role].append(table)
            self._note(role, wanted[role], table)
        return self._scores("baseline", cells), self._scores("candidate", cells)

    def results(self, cells: Cells) -> tuple[Results, Results]:
        """The candidate's rows and the baseline's, for cells that `pair` has been given."""
        wanted = {_id(cell) for cell in cells.cells}
        sides = []
        for role in self._pair.models:
            table = pa.concat_tables(self._tables[role])
            rows = zip(table["image"].to_pylist(), table["condition"].to_pylist(), strict=True)
            sides.append(self._pair.results(role, table.filter([r in wanted for r in rows]), ""))
        return sides[0], sides[1]

    def scores(self, builds: Mapping[Key, Build], cells: Cells) -> dict[Key, Floats]:
        """Each hybrid's score on each cell. Those that fit in memory share each noisy input."""
        wanted = {key: self._missing(key, cells) for key in builds}
        if sum(self._pair.most_passes({"candidate": own}) for own in wanted.values()) > self.left:
            raise OutOfBudgetError
        size = max(model.onnx.stat().st_size for model in self._pair.models.values())
        waiting = (key for key in builds if wanted[key])
        while keys := list(islice(waiting, max(_BYTES_AT_ONCE // size, 1))):
            with TemporaryDirectory(prefix="robustgate-") as folder:
                self._run({key: builds[key](Path(folder)) for key in keys}, wanted)
        return {key: self._scores(key, cells) for key in builds}

    def inputs(self, cells: Sequence[Cell], model: Model, *, runs: int) -> Batch:
        """What a model is shown, for a caller that will itself make so many `runs` over them."""
        noises, images = custom_noises(self.plans, self.root, self.relocate), []
        preprocess = model.info.preprocess
        for image, condition in cells:
            content = image.photo.read(self.data.open(image.labelling.source).files.root)
            made = make_inputs(content, {condition: {"": preprocess}}, self.config.seed, noises)[""]
            images += [made.images[frame] for frame in made.frames[condition.name][-1:]]
        if runs * len(images) > self.left:
            raise OutOfBudgetError
        self.passes += runs * len(images)
        return to_batch(images)

    def _run(self, models: Mapping[Key, Model], wanted: Mapping[Key, list[Cell]]) -> None:
        """A hybrid that cannot be run, or gives NaN, is wrong on every cell."""
        roles = {f"hybrid {number}": key for number, key in enumerate(models)}
        evaluator = self.evaluator(
            {**self._pair.models, **{r: models[k] for r, k in roles.items()}}
        )
        try:
            tables = self._measure(evaluator, {role: wanted[key] for role, key in roles.items()})
        except Exception as error:
            is_its_own = is_runtime_error(error) or isinstance(error.__context__, MisbehaviourError)
            if not is_its_own or is_out_of_memory(error):
                raise
            for key, model in models.items():
                if len(models) > 1:
                    self._run({key: model}, wanted)
                else:
                    self.failures[key] = gist(error)
                    self._known[key] |= {_id(cell): 0 for cell in wanted[key]}
            return
        for role, key in roles.items():
            self._note(key, wanted[key], tables[role])

    def _missing(self, key: Hashable, cells: Cells) -> list[Cell]:
        """Without labels, a cell is scored against the answer for its clean photo."""
        known = self._known.get(key, {})
        missing = [cell for cell in cells.cells if _id(cell) not in known]
        if self.config.unlabelled:
            missing += [Cell(image, CLEAN) for image, own in missing if not own.source]
        return list({_id(cell): cell for cell in missing}.values())

    def _measure(
        self, evaluator: Evaluator, cells: Mapping[str, list[Cell]]
    ) -> dict[str, pa.Table]:
        cells = {role: own for role, own in cells.items() if own}
        if evaluator.most_passes(cells) > self.left:
            raise OutOfBudgetError
        before = evaluator.passes_needed
        tables = evaluator.measure(cells, quiet=True)
        self.passes += evaluator.passes_needed - before
        return tables

    def _note(self, key: Hashable, cells: Sequence[Cell], table: pa.Table) -> None:
        conditions = dict.fromkeys([CLEAN, *(cell.condition for cell in cells)])
        outcomes = Outcomes.of(table, dict.fromkeys(condition.name for condition in conditions))
        scores = {own: self._score(outcomes, own) for own in conditions}
        for cell in cells:
            self._known[key][_id(cell)] = scores[cell.condition][outcomes.index[cell.image.name]]

    def _score(self, outcomes: Outcomes, condition: Condition) -> Floats:
        if self.config.unlabelled and not condition.source:
            return photo_scores.top1(outcomes.self_labelled, [condition])
        if condition.family == "perturbation":
            return 1 - photo_scores.flip_rate(outcomes, [condition])
        return photo_scores.top1(outcomes, [condition])

    def score_name(self, condition: Condition) -> str:
        if self.config.unlabelled and not condition.source:
            return "consistency"
        return "steadiness (1 - flip rate)" if condition.family == "perturbation" else "top-1"

    def _scores(self, key: Hashable, cells: Cells) -> Floats:
        return np.array([self._known[key][_id(cell)] for cell in cells.cells], np.float64)


def _id(cell: Cell) -> tuple[str, str]:
    return cell.image.name, cell.condition.name
