"""The DVC stages that measure and judge. Each reads only what `dvc.yaml` says it depends on."""

import logging
from collections.abc import Sequence

from robustgate.api import gate
from robustgate.data.manifest import Manifest
from robustgate.errors import RobustgateError, counted
from robustgate.evaluation.evaluator import Evaluator
from robustgate.evaluation.gallery import make_gallery
from robustgate.evaluation.photo_sets import EvaluationData, PhotoSet, pull_data, pull_sets
from robustgate.families import families
from robustgate.models.checkpoints import pull_checkpoint
from robustgate.models.model import Model, export_model
from robustgate.project import layout
from robustgate.project.layout import NO_BASELINE, REPRO, ROLES, Role
from robustgate.project.pipeline.model_stages import model_files
from robustgate.project.pipeline.summaries import write_plots, write_summary
from robustgate.project.planning import (
    AnchorPart,
    CollectPart,
    FamilyPart,
    GatePart,
    as_run,
    project_source,
    read_params,
    read_request,
    write_plan,
)
from robustgate.reports import remove_reports, write_reports
from robustgate.results.results import Results
from robustgate.spec.records import Document
from robustgate.storage.cache.pruning import within_limit
from robustgate.storage.files import cache_home

logger = logging.getLogger(__name__)


class _Sets(Document):
    sets: tuple[PhotoSet, ...]


def plan() -> None:
    write_plan(read_request())


@within_limit(grace_seconds=3600)  # the plan stage has just cached models that later ones need
def data() -> None:
    params = read_params()
    manifest = pull_data(params.data, (), params, project_source).manifest
    manifest.write(layout.shared("manifest.json"))
    summaries = [manifest.summary()]
    for family in families():
        plan = FamilyPart.read(layout.plan_file(family), REPRO).plan
        sets = pull_sets(plan, params, project_source) if plan else ()
        _Sets(sets=sets).write(layout.sets_file(family))
        summaries += [photo_set.summary for photo_set in sets]
    for summary in summaries:
        available = counted(summary.available, "photo")
        logger.info("%s: %s of %s", summary.source, f"{summary.images:,}", available)


def evaluate(role: Role, family: str) -> None:
    source, folder = layout.output(role, "export"), layout.output(role, family)
    part = FamilyPart.read(layout.plan_file(family), REPRO)
    if layout.is_absent(source) or part.plan is None:
        layout.mark_absent(folder, NO_BASELINE if part.plan else f"The suite has no {family}.")
        return
    _measure(model_files(role), [part]).save_part(folder)


def anchor() -> None:
    """One stage for all its steps: an anchor never changes, so the cache has what is not new."""
    part = AnchorPart.read(layout.plan_file("anchor"), REPRO)
    if part.model.card_sha256 is None:
        layout.mark_absent(layout.shared("anchor"), "The policy names no anchor.")
        return
    declared = part.model.require(read_request().anchor)
    files = export_model(*pull_checkpoint(declared, cache_home()), cache_home())
    _measure(files, part.families, part.suite).save(layout.shared("anchor"))


def _measure(files: Model, parts: Sequence[FamilyPart], suite: str = "") -> Results:
    plans, first = [part.plan for part in parts if part.plan], parts[0]
    sets = {plan.family: _Sets.read(layout.sets_file(plan.family), REPRO).sets for plan in plans}
    manifest = Manifest.read(layout.shared("manifest.json"), REPRO)
    data = EvaluationData(
        manifest, {name: own for name, own in sets.items() if own}, project_source
    )
    config = read_params().model_copy(update={"device": first.device})
    return Evaluator({"model": files}, data, plans, config).evaluate(suite)["model"]


def collect() -> None:
    suite = CollectPart.read(layout.plan_file("collect"), REPRO).suite
    merged: dict[Role, Results] = {}
    for role in ROLES:
        folders = [layout.output(role, family) for family in families()]
        if parts := [Results.load(folder) for folder in folders if not layout.is_absent(folder)]:
            merged[role] = Results.merge(parts, suite)
            merged[role].save(layout.output(role, "results"))
        else:
            layout.mark_absent(layout.output(role, "results"), NO_BASELINE)
        write_summary(layout.summary_file(role), merged.get(role))
    write_plots(layout.shared("plots"), merged)


def judge() -> None:
    """Succeeds whatever the verdict, since DVC turns every failure into exit code 255."""
    remove_reports(layout.shared("gate"))
    part, results = GatePart.read(layout.plan_file("gate"), REPRO), collected_results()
    pair = results["candidate"], results.get("baseline")
    verdict = gate(*pair, part.policy, anchor=anchor_results())
    command = as_run(layout.reworded("dvc repro && python gates/check.py"))
    verdict = verdict.model_copy(update={"command": command})
    photos = make_gallery(*pair, project_source) if part.gallery else ()
    write_reports(verdict, layout.shared("gate"), *pair, photos)
    logger.info("Verdict: %s. gates/check.py shows it, and exits accordingly.", verdict.outcome)


def collected_results() -> dict[Role, Results]:
    """The candidate's results, and the baseline's if there is one."""
    folders = {role: layout.output(role, "results") for role in ROLES}
    if missing := [folder for folder in folders.values() if not folder.is_dir()]:
        raise RobustgateError(f"There are no results in {missing[0]}. {REPRO}")
    if layout.is_absent(folders["baseline"]):
        del folders["baseline"]
    return {role: Results.load(folder) for role, folder in folders.items()}


def anchor_results() -> Results | None:
    if not (folder := layout.shared("anchor")).is_dir():
        raise RobustgateError(f"There is nothing in {folder}. {REPRO}")
    return None if layout.is_absent(folder) else Results.load(folder)
