"""From cells to rows: take what the cache has, measure the rest, and join the labels."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from copy import copy
from functools import cache, lru_cache
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa

from robustgate.attacks import GROUP_SIZE, is_grouped
from robustgate.errors import RobustgateError, counted
from robustgate.evaluation.cells import Cell, Image, Labelling, family_cells
from robustgate.evaluation.counting import count_passes, passes_for_twin
from robustgate.evaluation.executors import Executor, choose_device, choose_executor
from robustgate.evaluation.photo_sets import EvaluationData
from robustgate.evaluation.row_cache import RowCache, locate, model_key
from robustgate.evaluation.shards import Task, cost, cut_shards, most_cost
from robustgate.families import family_version
from robustgate.models.declarations import declare
from robustgate.models.isolation.custom_noises import custom_noises
from robustgate.models.isolation.relocation import Relocation
from robustgate.models.model import Model, load_torch_model
from robustgate.models.torch_model import TorchModel
from robustgate.progress import show_progress
from robustgate.results.provenance import Provenance
from robustgate.results.results import Results
from robustgate.results.table import SCHEMA, table_digest
from robustgate.spec.conditions import Condition, FamilyPlan
from robustgate.spec.models import ModelInfo
from robustgate.spec.run_config import ROWS, RunConfig
from robustgate.storage.files import cache_home, digest
from robustgate.versions import NOISE_VERSION, library_versions

logger = logging.getLogger(__name__)

# Each label's index among a model's classes, and the outputs that its logits are restricted to.
_Matched = tuple[dict[str, int], tuple[int, ...] | None]


class Evaluator:
    """Measures several models on the same photos. Each is known by its role, such as `baseline`.

    `root` is the folder that the suite's surrogates and noises are named from, and `relocate` is
    as for `declare`. `executor` takes the arguments of `choose_executor`.
    """

    def __init__(
        self,
        models: Mapping[str, Model],
        data: EvaluationData,
        plans: Sequence[FamilyPlan],
        config: RunConfig,
        *,
        root: Path = Path(),
        relocate: Relocation | None = None,
        cache: Path | None = None,
        executor: Callable[..., Executor] | None = None,
    ) -> None:
        self.models, self.data, self.config = models, data, choose_device(config)
        self.suite_plans = plans
        self.passes_needed = self.passes_cached = 0  # over all calls of `measure`
        self._matched = lru_cache(maxsize=None)(self._match)
        self._surrogates = _load_surrogates(plans, root, relocate)
        self._noises = custom_noises(plans, root, relocate)
        executor = executor or choose_executor
        self._executor = executor(models, self._surrogates, self.config, self._noises)
        # Two roles that are one model share their rows, and so are measured once.
        self._model_keys = {role: model_key(model, self.config) for role, model in models.items()}
        home = cache or cache_home()
        self._caches = {key: RowCache(home, key) for key in self._model_keys.values()}

    @property
    def plans(self) -> dict[str, list[FamilyPlan]]:
        """By role."""
        return {
            role: [p.for_model(has_gradients=model.info.has_gradients) for p in self.suite_plans]
            for role, model in self.models.items()
        }

    def with_plans(self, plans: Sequence[FamilyPlan]) -> Self:
        """It shares the loaded models and the cache, and counts its passes apart."""
        other = copy(self)
        other.suite_plans, other.passes_needed, other.passes_cached = plans, 0, 0
        return other

    def evaluate(self, suite: str = "", only: Sequence[str] = ()) -> dict[str, Results]:
        """All that the plans ask for. `suite` and `only` say where they came from."""
        tables = self.measure({role: list(self.cells(role)) for role in self.models})
        return {role: self.results(role, table, suite, only) for role, table in tables.items()}

    def cells(self, role: str, family: str | None = None) -> Iterator[Cell]:
        """Those that the plans ask of a model: of every family, or of one."""
        classes = self.models[role].info.classes
        for plan in self.plans[role]:
            if family in (None, plan.family):
                yield from family_cells(plan, self.data, classes, self.config.seed)

    def most_passes(self, cells: Mapping[str, Sequence[Cell]]) -> int:
        """What `measure` can count for these at most."""
        total = 0
        for role in {self._model_keys[role]: role for role in cells}.values():
            total += most_cost(cell.condition for cell in cells[role])
            if self.models[role].info.twin:
                total += passes_for_twin(self._tasks(role, cells[role]))
        return total

    def label(self, role: str, image: Image) -> int | None:
        """An index into the model's classes, unless the photo has no label or is of another."""
        indices, _ = self._matched(role, image.labelling)
        return None if image.is_outlier else indices.get(image.photo.label)

    def measure(
        self, cells: Mapping[str, Sequence[Cell]], *, quiet: bool = False
    ) -> dict[str, pa.Table]:
        """Each model's rows, in the order of its cells. A sequence has a row for each frame."""
        tasks = {role: self._tasks(role, own) for role, own in cells.items()}
        rows: defaultdict[str, list[pa.Table]] = defaultdict(list)  # by the model's key
        missing: dict[tuple[str, str, str], Task] = {}
        for role, own in tasks.items():
            key = self._model_keys[role]
            rows[key].append(self._caches[key].read({task.photo.sha256 for task in own}))
            _, frames = locate(own, rows[key][-1])
            for task in (own[at] for at in np.flatnonzero(frames == 0)):
                missing.setdefault((key, task.photo.sha256, task.key), task)
            if not quiet:
                self._announce(role, cached=int(np.count_nonzero(frames)), cells=len(own))

        to_do = cost(task.condition for task in missing.values())
        for role, table in self._run(list(missing.values()), to_do, quiet):
            self._caches[self._model_keys[role]].write(table)
            rows[self._model_keys[role]].append(table)
        held = {key: pa.concat_tables(tables) for key, tables in rows.items()}
        needed = self._count([task for own in tasks.values() for task in own], held)
        self.passes_needed += needed
        self.passes_cached += needed - self._count(list(missing.values()), held)
        return {
            role: _labelled(cells[role], own, held[self._model_keys[role]])
            for role, own in tasks.items()
        }

    def results(self, role: str, table: pa.Table, suite: str, only: Sequence[str] = ()) -> Results:
        """A model's rows, with all that they depend on."""
        plans = self.plans[role]
        provenance = Provenance(
            model=_without_cache_path(self.models[role].info),
            data=self.data.manifest.summary(),
            sets={own.name: own.summary for p in plans for own in self.data.sets.get(p.family, ())},
            suite=suite,
            only=tuple(only),
            families=tuple(plans),
            noise_version=NOISE_VERSION,
            code={plan.family: family_version(plan.family) for plan in plans},
            libraries=library_versions(),
            predictions_sha256=table_digest(table),
            **self.config.settings(*ROWS),
        )
        return Results(table, provenance)

    def _tasks(self, role: str, cells: Sequence[Cell]) -> list[Task]:
        """A task's key is a hash of what its row depends on, besides the model and the photo."""
        model, groups = self.models[role], _attack_groups(cells)
        # A caller may ask for the plain CLEAN under any protocol.
        protocol = next((c.protocol for plan in self.suite_plans for c in plan.conditions), None)

        @cache
        def key(condition: Condition, labelling: Labelling) -> str:
            own = condition.unlocated().model_copy(update={"protocol": protocol})
            facts = [own.digest(), family_version(condition.family)]
            if condition.surrogate:
                facts.append(self._surrogates[condition.surrogate].sha256)
            elif condition.function:
                facts.append(self._noises[condition.kind].build().libraries)
            elif condition.family == "attack" and not condition.black_box:
                facts.append(str(model.torch_sha256))
            return digest(facts, self._matched(role, labelling)[1])[:32]

        def task(cell: Cell) -> Task:
            (_, position, photo, labelling, _), condition = cell
            label, own = self.label(role, cell.image), key(condition, labelling)
            _, outputs = self._matched(role, labelling)
            if condition.family == "attack":  # only an attack's outcome depends on the label
                own += f" {label} {groups.get((condition.kind, position // GROUP_SIZE), '')}"
            return Task(role, own, labelling.source, position, photo, condition, label, outputs)

        return [task(cell) for cell in cells]

    def _match(self, role: str, labelling: Labelling) -> _Matched:
        classes = self.models[role].info.classes
        others = {name for model in self.models.values() for name in model.info.classes}
        return labelling.indices(classes, others), labelling.kept_outputs(classes)

    def _count(self, tasks: Sequence[Task], rows: Mapping[str, pa.Table]) -> int:
        """`rows` are by the model's key. Roles that are one model count once."""
        distinct: defaultdict[str, dict[tuple[str, str], Task]] = defaultdict(dict)
        for task in tasks:
            distinct[self._model_keys[task.role]][task.photo.sha256, task.key] = task
        twins = {self._model_keys[role] for role, own in self.models.items() if own.info.twin}
        return sum(
            count_passes(list(own.values()), rows[key], has_twin=key in twins)
            for key, own in distinct.items()
        )

    def _run(self, tasks: list[Task], passes: int, quiet: bool) -> Iterator[tuple[str, pa.Table]]:
        if not tasks:
            return
        shards = cut_shards(tasks, self.data.open)
        roles = dict.fromkeys(task.role for task in tasks)
        titles = dict.fromkeys(self.models[role].info.title for role in roles)
        title = " and ".join(titles) if len(titles) <= 3 else counted(len(titles), "model")
        with (
            show_progress(title, passes, transient=quiet) as advance,
            closing(self._executor.run(shards, advance)) as measured,
        ):
            yield from measured

    def _announce(self, role: str, cached: int, cells: int) -> None:
        title, names = self.models[role].info.title, ", ".join(p.family for p in self.plans[role])
        share = f"{cached:,} of {counted(cells, 'cell')}"
        logger.info("%s: %s (%s); %s cached", title, names, self.config.device, share)


def _without_cache_path(model: ModelInfo) -> ModelInfo:
    """A stored copy's code is in this machine's cache, whose path has the user's name."""
    twin = model.twin
    if not (twin and twin.code and twin.code.standalone and Path(twin.code.folder or "").anchor):
        return model
    code = twin.code.model_copy(update={"folder": None})
    return model.model_copy(update={"twin": twin.model_copy(update={"code": code})})


def _load_surrogates(
    plans: Sequence[FamilyPlan], root: Path, relocate: Relocation | None
) -> dict[str, TorchModel]:
    planned = {c.surrogate: c for plan in plans for c in plan.conditions if c.surrogate}
    surrogates = {}
    for card, condition in planned.items():
        declared = declare(card, root, relocate)
        surrogates[card] = load_torch_model(declared)
        if declared.as_built(surrogates[card].checkpoint.code).sha256 != condition.surrogate_sha256:
            raise RobustgateError(f"{declared.origin} has changed since planning. Run again.")
    return surrogates


def _attack_groups(cells: Sequence[Cell]) -> dict[tuple[str, int], str]:
    """A hash of each group's photos, for the attacks whose rows depend on the whole group."""
    members: defaultdict[tuple[str, int], set[tuple[int, str, str]]] = defaultdict(set)
    for image, condition in cells:
        if condition.family == "attack" and is_grouped(condition):
            group = members[condition.kind, image.position // GROUP_SIZE]
            group.add((image.position, image.photo.sha256, image.photo.label))
    return {group: digest(sorted(images))[:32] for group, images in members.items()}


def _labelled(cells: Sequence[Cell], tasks: Sequence[Task], rows: pa.Table) -> pa.Table:
    """The cache's rows for these cells, with the names and labels in place of the hashes."""
    starts, frames = locate(tasks, rows)
    assert frames.all(), "an executor left out a task"
    cell_of_row = np.repeat(np.arange(len(cells)), frames)
    first_row_of_cell = np.cumsum(frames) - frames
    chosen = np.arange(len(cell_of_row)) + (starts - first_row_of_cell)[cell_of_row]
    answers = rows.drop_columns(["image", "condition", "label"]).take(chosen)
    own = {
        "image": pa.array([cell.image.name for cell in cells], pa.string()),
        "condition": pa.array([cell.condition.name for cell in cells], pa.string()),
        "label": pa.array([task.label for task in tasks], pa.int32()),
    }
    columns = [own[n].take(cell_of_row) if n in own else answers[n] for n in SCHEMA.names]
    return pa.table(columns, schema=SCHEMA)
