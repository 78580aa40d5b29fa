"""Running the sequential test on real models, for `robustgate check` and for the pipeline."""

import logging
import math
import time
from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import cached_property
from itertools import chain, product
from typing import NamedTuple

import pyarrow as pa

from robustgate.errors import RobustgateError, counted
from robustgate.evaluation.cells import Cell, Image, images_of, set_cells
from robustgate.evaluation.evaluator import Evaluator
from robustgate.evaluation.shards import cost
from robustgate.families import families
from robustgate.gates.clauses import CLEAN_TOP1, Clause, spell_out
from robustgate.gates.evidence import Evidence
from robustgate.gates.findings import not_measured
from robustgate.gates.judge import Judge
from robustgate.gates.pairing import require_same_labels
from robustgate.gates.policy import Policy
from robustgate.gates.sequential import SequentialTest, Steps, within_budget
from robustgate.gates.slices import CLASS
from robustgate.gates.unlabelled import Labels
from robustgate.progress import duration
from robustgate.project.comparison import references_of
from robustgate.project.labels import typed_labels
from robustgate.project.project import Project
from robustgate.results.chance import is_at_chance
from robustgate.results.constant_answers import one_answer_so_far
from robustgate.results.masking import cross_checks
from robustgate.results.provenance import DataSummary, Sampling, Work
from robustgate.results.results import Results
from robustgate.results.sampling import Sample, Samples
from robustgate.results.table import to_table
from robustgate.spec.conditions import CLEAN, Condition, Extent, FamilyPlan
from robustgate.storage.files import digest

logger = logging.getLogger(__name__)

_FIRST_CLEAN_PHOTOS = 50
_CLEARLY = 4  # standard errors above chance: enough to hold however often it is asked
_SECONDS_BETWEEN_LINES = 10


class Measured(NamedTuple):
    results: dict[str, Results]  # by role
    cached: int  # passes; kept apart, so that the same inputs always give the same results


def measure_for_verdict(
    project: Project,
    evaluator: Evaluator,
    labels: Labels,
    *,
    first_release: bool,
    excused: bool = False,
) -> Measured:
    """Each model's rows, as far as the project's policy needs them. None are, if `excused`."""
    policy, budget = project.policy, project.params.budget
    sampler = evaluator.with_plans(list(in_parts(evaluator.suite_plans, policy)))
    run = _Run(sampler, policy, labels)
    more = None
    if not excused:
        clauses = run.clauses(project.policy_file)
        _require_measurable(clauses, run.judge())
        by_answer = project.params.unlabelled and any(CLASS in c.slice for c in policy.checks)
        is_open = any(run.judge().test(clause).outcome != "pass" for clause in clauses)
        is_changed = run.judge().unchanged != run.judge().evidence.references.keys()
        if is_open or is_changed or first_release:
            _measure_clean(run, budget, all_photos=by_answer and is_changed)
            more = _test(run, run.clauses(project.policy_file) if by_answer else clauses, budget)
    suite = sum(cost(cell.condition for cell in evaluator.cells(role)) for role in evaluator.models)
    work = Work(needed=run.passes, suite=suite, budget=budget, more=more)
    sampling = Sampling(reached=run.reached, terms_sha256=terms_sha256(project), work=work)
    update = {"suite": project.params.suite, "sampling": sampling}
    results = {role: _amended(own, update) for role, own in run.results.items()}
    return Measured(results, sampler.passes_cached)


def terms_sha256(project: Project) -> str:
    """All that steers the sequential test, besides the models, the photos and the suite."""
    expired = [waiver.expired for waiver in project.policy.waivers]
    return digest(project.policy.digest(), expired, project.params.budget, typed_labels(project))


def _measure_clean(run: "_Run", budget: int | None, *, all_photos: bool) -> None:
    """Until every model is clearly better than chance, or the photos run out."""
    sample, photos = run.clean, _FIRST_CLEAN_PHOTOS
    while not sample.is_complete(run.judge().evidence.extent(sample)):
        wanted = {sample: sample.first(len(sample.photos) if all_photos else photos)}
        steps = within_budget(run, wanted, budget or math.inf, run.judge())
        if not (steps or run.passes):
            raise RobustgateError(f"A budget of {budget} passes measures no photo. Raise it.")
        run.measure(steps)
        sides = run.results.values()
        doubtful = any(is_at_chance(side, _CLEARLY) or one_answer_so_far(side) for side in sides)
        if steps != wanted or not doubtful:
            break
        photos *= 2


def _test(run: "_Run", clauses: Sequence[Clause], budget: int | None) -> int | None:
    """Returns about how many more passes were needed, if the budget ran out."""
    test, last_line = SequentialTest(run, clauses, budget), -math.inf
    while test.advance():
        if test.open_checks and time.monotonic() - last_line >= _SECONDS_BETWEEN_LINES:
            last_line, left = time.monotonic(), test.passes_left()
            left = min(left, budget - run.passes) if budget else left
            logger.info(
                "%s passes so far, and %s of %s open. About %s passes and %s left.",
                *(f"{run.passes:,}", f"{test.open_checks:,}", counted(len(clauses), "check")),
                *(f"{round(left, -2) or left:,}", duration(left * run.seconds_per_pass)),
            )
    return test.passes_left() if test.ran_out else None


def in_parts(plans: Sequence[FamilyPlan], policy: Policy) -> Iterator[FamilyPlan]:
    """A part of a sequence on each of many photos tells more than all of it on a few.

    A threshold is on the suite's own figure, and so keeps its family's conditions whole.
    """
    thresholds = [c.metric.split("/")[0] for c in policy.checks if {"min", "max"} & c.rules.keys()]
    for plan in plans:
        parts = families()[plan.family].parts
        if parts == 1 or not plan.divisible or any(fnmatchcase(plan.family, t) for t in thresholds):
            yield plan
            continue
        conditions = tuple(
            condition.model_copy(update={"name": f"{condition.name}/{part}"})
            for condition in plan.conditions
            for part in range(1, parts + 1)
        )
        images = plan.images and plan.images * parts
        yield FamilyPlan(family=plan.family, conditions=conditions, per_image=1, images=images)


def _require_measurable(clauses: Sequence[Clause], judge: Judge) -> None:
    """A white-box check on a model without gradients is better refused before any work."""
    evidence = judge.evidence
    for clause in clauses:
        references = [evidence.references[clause.against]] if clause.is_margin else []
        for side in (evidence.candidate, *references):
            metric = side.catalogue.get(clause.metric)
            skipped = {c.name for plan in side.provenance.families for c in plan.skipped}
            lacks_labels = clause.is_threshold and evidence.lacks_labels(clause)
            if metric is None or lacks_labels or any(c.name in skipped for c in metric.conditions):
                raise not_measured(side, clause)


def _amended(results: Results, update: Mapping[str, object]) -> Results:
    return Results(results.predictions, results.provenance.model_copy(update=update))


class _Run:
    """The sequential test's `Measurer`. All the models get the same cells."""

    def __init__(self, evaluator: Evaluator, policy: Policy, labels: Labels) -> None:
        self._evaluator, self._policy, self._labels = evaluator, policy, labels
        self._tables = {role: [to_table([])] for role in evaluator.models}
        self._measured: set[tuple[str, str]] = set()  # by image and condition
        self.reached: dict[str, Extent] = {}
        self._reading_clean: set[str] = set()  # the samples of metrics that do
        self._seconds = 0.0
        self._conditions = {
            role: {c.name for plan in plans for c in plan.conditions}
            for role, plans in evaluator.plans.items()
        }
        self._listed = {role: self._with_photos(role) for role in evaluator.models}
        self.results = self._join()
        self._samples = Samples(self.results["candidate"].provenance)
        self._judge = self._new_judge()
        self.clean = self._samples.of(CLEAN_TOP1, self.results["candidate"].catalogue[CLEAN_TOP1])
        for role, results in references_of(self.results).items():
            require_same_labels(self.results["candidate"], results, role)

    @property
    def passes(self) -> int:
        return self._evaluator.passes_needed

    @property
    def seconds_per_pass(self) -> float:
        """Cached passes take next to none, and as large a share may be to come."""
        return self._seconds / max(self.passes, 1)

    def clauses(self, origin: str) -> list[Clause]:
        evidence = self._judge.evidence
        sides = evidence.candidate, evidence.references
        clauses = spell_out(self._policy, origin, *sides, self._labels)
        readers = (evidence.sample(c) for c in clauses if evidence.metric(c).definition.reads_clean)
        self._reading_clean = {sample.name for sample in readers if sample}
        return clauses

    def judge(self) -> Judge:
        return self._judge

    def cost(self, sample: Sample, depth: int) -> float:
        each = (sample.turns < depth).mean(axis=1)
        own = sum(share * cost([c]) for share, c in zip(each, sample.conditions, strict=True))
        return max(float(own), 1e-3) * len(self._tables)

    def most_passes(self, steps: Steps) -> int:
        return self._evaluator.most_passes(self._by_role(self._new_cells(steps)))

    def measure(self, steps: Steps) -> None:
        cells, started = self._new_cells(steps), time.monotonic()
        for role, table in self._evaluator.measure(self._by_role(cells), quiet=True).items():
            self._tables[role].append(table)
        self._seconds += time.monotonic() - started
        self._measured |= {(cell.image.name, cell.condition.name) for cell in cells}
        self.reached |= {sample.name: extent for sample, extent in steps.items()}
        self.results = self._join()
        self._judge = self._new_judge()

    def _new_judge(self) -> Judge:
        sides = self.results["candidate"], references_of(self.results)
        evidence = Evidence(*sides, self._labels, self._samples, dict(self.reached))
        return Judge(evidence, self._policy.confidence)

    def _join(self) -> dict[str, Results]:
        tables = {role: pa.concat_tables(own) for role, own in self._tables.items()}
        joined = {role: self._evaluator.results(role, table, "") for role, table in tables.items()}
        return {role: _amended(own, self._listed[role]) for role, own in joined.items()}

    def _with_photos(self, role: str) -> dict[str, object]:
        """The provenance's summaries of the data, with every photo and its class."""
        evaluator, classes = self._evaluator, self._evaluator.models[role].info.classes
        provenance = evaluator.results(role, to_table([]), "").provenance

        def listed(summary: DataSummary, images: Sequence[Image]) -> DataSummary:
            labels = {image.name: evaluator.label(role, image) for image in images}
            photos = tuple((name, at if at is None else classes[at]) for name, at in labels.items())
            return summary.model_copy(update={"photos": photos})

        sets = {
            own.name: listed(own.summary, [cell.image for cell in set_cells(own, plan.conditions)])
            for plan in evaluator.plans[role]
            for own in evaluator.data.sets.get(plan.family, ())
        }
        return {"data": listed(provenance.data, list(self._images.values())), "sets": sets}

    @cached_property
    def _images(self) -> dict[str, Image]:
        return {image.name: image for image in images_of(self._evaluator.data.manifest)}

    def _new_cells(self, steps: Steps) -> list[Cell]:
        cells = (cell for sample, extent in steps.items() for cell in self._cells(sample, extent))
        distinct = {(c.image.name, c.condition.name, c.image.is_outlier): c for c in cells}
        return [cell for key, cell in distinct.items() if key[:2] not in self._measured]

    def _cells(self, sample: Sample, extent: Extent) -> Iterator[Cell]:
        family, photos = sample.conditions[0].family, sample.photos[: extent.images]
        if family in self._evaluator.data.sets:  # each of its cells is a file
            names, wanted = {condition.name for condition in sample.conditions}, set(photos)
            for cell in self._evaluator.cells("candidate", family):
                is_wanted = cell.image.name in wanted or sample.is_complete(extent)
                if is_wanted and cell.condition.name in names:
                    yield cell
            return
        beside = product(photos, self._beside(sample))
        for photo, condition in chain(beside, sample.cells(extent)):
            yield Cell(self._images[photo], condition)

    def _beside(self, sample: Sample) -> list[Condition]:
        """What its metrics read besides their own conditions, and what shows gradient masking."""
        if sample.conditions[0].family == "attack":
            attacks = [c for c in self.results["candidate"].provenance.conditions if c.norm]
            return [CLEAN, *cross_checks(sample.conditions, attacks)]
        return [CLEAN] if sample.name in self._reading_clean else []

    def _by_role(self, cells: Sequence[Cell]) -> Mapping[str, list[Cell]]:
        """A model without gradients lacks some attacks."""
        conditions = self._conditions.items()
        return {role: [c for c in cells if c.condition.name in own] for role, own in conditions}
