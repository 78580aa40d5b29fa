"""An evaluation that grows on demand, for a run that stops once it has seen enough."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import chdir
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from robustgate.evaluation.measure import cost
from robustgate.evaluation.rotation import conditions_for
from robustgate.evaluation.run import Evaluator
from robustgate.evaluation.shards import Shard, Task
from robustgate.results.results import Results
from robustgate.results.table import Row, to_table
from robustgate.spec.conditions import Condition, Extent, FamilyPlan


@dataclass
class Survey:
    evaluator: Evaluator
    suite: str
    home: Path  # the folder that the model's paths start from
    needed: int = 0  # forward passes, as `cost` counts them
    cached: int = 0
    _reached: dict[str, Extent] = field(default_factory=dict)
    _tables: list[pa.Table] = field(default_factory=list)

    def extend(self, names: Collection[str], extent: Extent) -> None:
        """Bring these conditions up to `extent`, measuring only the rows that are new."""
        behind = self._behind(names, extent)
        pieces: list[Shard] = []
        tables: list[pa.Table | None] = []
        with chdir(self.home):
            for shard in self.evaluator.shards:
                if own := list(self._pieces(shard, behind, extent)):
                    # A whole evaluation of this model, as by the pipeline, may have the rows.
                    whole = self.evaluator.cached(shard)
                    pieces += own
                    tables += [_within(whole, p) or self.evaluator.cached(p) for p in own]
            self.needed += cost(pieces)
            self.cached += cost(pieces) - cost(
                [piece for piece, table in zip(pieces, tables, strict=True) if table is None]
            )
            self._tables += self.evaluator.complete(pieces, tables, transient=True)
        self._reached |= dict.fromkeys(sorted(behind), extent)

    def price(self, names: Collection[str], extent: Extent) -> int:
        """The forward passes that `extend` would need."""
        behind, shards = self._behind(names, extent), self.evaluator.shards
        return cost([piece for shard in shards for piece in self._pieces(shard, behind, extent)])

    def results(self) -> Results:
        return self.evaluator.results(self._tables, self.suite, reached=self._reached)

    def outline(self) -> Results:
        """The suite's photos, labels and conditions, with no answers."""
        tasks = (task for shard in self.evaluator.shards for task in shard.tasks)
        rows = [Row(t.image, c.name, t.label, None) for t in tasks for c in t.conditions]
        return self.evaluator.results([to_table(rows)], self.suite)

    def _behind(self, names: Collection[str], extent: Extent) -> set[str]:
        return {
            condition.name
            for plan in self.evaluator.plans
            for condition in plan.conditions
            if condition.name in names and not _covers(self._reached.get(condition.name), extent)
        }

    def _pieces(self, shard: Shard, names: set[str], extent: Extent) -> Iterator[Shard]:
        """One for each kind of noise, so its cache key does not depend on which others are asked.

        Attacks stay together, since they share the test for masking.
        """
        plan = next(plan for plan in self.evaluator.plans if plan.family == shard.family)
        if names.isdisjoint(condition.name for condition in plan.conditions):
            return
        earlier = {self._reached.get(name) for name in names}
        tasks: defaultdict[str, list[Task]] = defaultdict(list)
        for task in shard.tasks:
            position = self._positions[shard.family, shard.block[0]][task.image]
            kinds: defaultdict[str, list[Condition]] = defaultdict(list)
            held = {e: {c.name for c in self._given(plan, task, position, e)} for e in earlier}
            for condition in self._given(plan, task, position, extent):
                name = condition.name
                if name in names and name not in held[self._reached.get(name)]:
                    kinds[condition.kind if plan.divisible else ""].append(condition)
            for kind, conditions in kinds.items():
                tasks[kind].append(replace(task, conditions=tuple(conditions)))
        yield from (replace(shard, tasks=tuple(tasks[kind])) for kind in sorted(tasks))

    def _given(
        self, plan: FamilyPlan, task: Task, position: int, extent: Extent | None
    ) -> tuple[Condition, ...]:
        if extent is None or (position >= extent.images and not task.conditions[0].outliers):
            return ()  # outliers come whole, with all the clean photos that they are ranked against
        if not plan.divisible:
            return task.conditions
        return conditions_for(plan, position, self.evaluator.settings.seed, extent.per_image)

    @cached_property
    def _positions(self) -> dict[tuple[str, str], dict[str, int]]:
        """Each photo's place in the seeded order, by family and set of photos."""
        positions: defaultdict[tuple[str, str], dict[str, int]] = defaultdict(dict)
        for shard in self.evaluator.shards:
            order = positions[shard.family, shard.block[0]]
            for task in shard.tasks:
                order.setdefault(task.image, len(order))
        return positions


def _covers(reached: Extent | None, extent: Extent) -> bool:
    return (
        reached is not None
        and reached.images >= extent.images
        and reached.per_image >= extent.per_image
    )


def _within(whole: pa.Table | None, piece: Shard) -> pa.Table | None:
    """The piece's rows, if the whole shard's include them all."""
    if whole is None:
        return None
    wanted = [f"{c.name} {task.image}" for task in piece.tasks for c in task.conditions]
    keys = pc.binary_join_element_wise(whole["condition"], whole["image"], " ")
    chosen = pc.is_in(keys, pa.array(wanted))
    return whole.filter(chosen) if len(keys.filter(chosen).unique()) == len(wanted) else None
