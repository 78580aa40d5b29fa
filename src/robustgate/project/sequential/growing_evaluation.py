"""An evaluation that grows on demand, for a run that stops once it has seen enough."""

from collections.abc import Collection

import pyarrow as pa

from robustgate.evaluation.cells import Cell
from robustgate.evaluation.evaluator import Evaluator
from robustgate.evaluation.shards import cost
from robustgate.gates.verdict import Work
from robustgate.results.results import Results
from robustgate.results.table import to_table
from robustgate.spec.conditions import Extent


class GrowingEvaluation:
    """The models are measured in step, so they always have the same photos."""

    def __init__(self, evaluator: Evaluator, suite: str) -> None:
        self.evaluator, self._suite = evaluator, suite
        self._reached: dict[str, dict[str, Extent]] = {role: {} for role in evaluator.models}
        self._measured: dict[str, set[Cell]] = {role: set() for role in evaluator.models}
        self._tables = {role: [to_table([])] for role in evaluator.models}

    def extend(self, names: Collection[str], extent: Extent) -> None:
        """Bring these conditions up to `extent`."""
        cells = {role: self._new_cells(role, names, extent) for role in self._tables}
        for role, table in self.evaluator.measure(cells, quiet=True).items():
            self._tables[role].append(table)
            self._measured[role].update(cells[role])
            self._reached[role] |= dict.fromkeys(sorted(self._behind(role, names, extent)), extent)

    def price(self, names: Collection[str], extent: Extent) -> int:
        """The candidate's forward passes that `extend` would need."""
        return cost(cell.condition for cell in self._new_cells("candidate", names, extent))

    def results(self, role: str) -> Results:
        table = pa.concat_tables(self._tables[role])
        return self.evaluator.results(role, table, self._suite, reached=self._reached[role])

    def outline(self) -> Results:
        """The suite's photos, labels and conditions for the candidate, with no answers."""
        table = self.evaluator.unanswered("candidate", list(self.evaluator.cells("candidate")))
        return self.evaluator.results("candidate", table, self._suite)

    def work(self) -> Work:
        evaluator = self.evaluator
        suite = cost(cell.condition for role in evaluator.models for cell in evaluator.cells(role))
        return Work(needed=evaluator.passes_needed, cached=evaluator.passes_cached, suite=suite)

    def _new_cells(self, role: str, names: Collection[str], extent: Extent) -> list[Cell]:
        behind = self._behind(role, names, extent)
        return [
            cell
            for plan in self.evaluator.plans[role]
            if any(condition.name in behind for condition in plan.conditions)
            for cell in self.evaluator.cells(role, plan.family, extent)
            if cell.condition.name in behind and cell not in self._measured[role]
        ]

    def _behind(self, role: str, names: Collection[str], extent: Extent) -> set[str]:
        own = {c.name for plan in self.evaluator.plans[role] for c in plan.conditions}
        reached = self._reached[role]
        return {name for name in own.intersection(names) if not _covers(reached.get(name), extent)}


def _covers(reached: Extent | None, extent: Extent) -> bool:
    return (
        reached is not None
        and reached.images >= extent.images
        and reached.per_image >= extent.per_image
    )
