"""The DVC stages that choose the photos, measure the models and judge them."""

import logging

from robustgate.data.manifest import Manifest
from robustgate.errors import counted
from robustgate.evaluation.columns import keep_data_columns
from robustgate.evaluation.evaluator import Evaluator
from robustgate.evaluation.photo_sets import EvaluationData, PhotoSet
from robustgate.models.model import load_model
from robustgate.project.comparison import declare_models
from robustgate.project.labels import ask_for_labels, filled_labels
from robustgate.project.measuring import measure_for_verdict
from robustgate.project.pipeline.metrics_and_plots import write_metrics_and_plots
from robustgate.project.pipeline.model_stages import exported_model
from robustgate.project.pipeline.outputs import (
    ROLES,
    SAMPLED,
    for_reports,
    is_absent,
    load_results,
    load_sampled,
    mark_absent,
    remove_family_results,
    require_own_outputs,
    results_folders,
)
from robustgate.project.pipeline.plan import EvaluationPlan, write_plan
from robustgate.project.pipeline.staleness import pipeline_verdict
from robustgate.project.project import Project, with_overrides
from robustgate.project.reports import write_project_reports
from robustgate.registry.addresses import find_store
from robustgate.reports import remove_reports
from robustgate.spec.records import Document
from robustgate.storage.cache.pruning import within_limit

logger = logging.getLogger(__name__)


class _Sets(Document):
    sets: tuple[PhotoSet, ...]


def data(project: Project) -> None:
    """Every run starts here, so this takes away the verdict that a failed run must not leave."""
    _remove_verdict(project)
    require_own_outputs(project)
    find_store(project.home)  # a store that cannot work is better refused before the measuring
    write_plan(project)
    pulled = project.pull_data(project.plans)
    pulled = keep_data_columns(pulled, project.policy.columns, project.policy_file)
    pulled.manifest.write(project.outputs / "manifest.json")
    summaries = [pulled.manifest.summary()]
    for plan in project.plans:
        sets = tuple(pulled.sets.get(plan.family, ()))
        _Sets(sets=sets).write(project.outputs / "sets" / f"{plan.family}.json")
        summaries += [photo_set.summary for photo_set in sets]
    for summary in summaries:
        available = counted(summary.available, "photo")
        logger.info("%s: %s of %s", summary.source, f"{summary.images:,}", available)


@within_limit()
def evaluate(project: Project) -> None:
    """What the verdict needs, and then the figures to record.

    Those are on photos that were fixed beforehand, so that they can be compared between versions.
    """
    outputs, rerun = project.outputs, project.rerun
    plan = EvaluationPlan.read(outputs / "plan/evaluate.json", rerun)
    roles = [role for role in ROLES if not is_absent(outputs / role / "export")]
    models = {str(role): exported_model(project, role) for role in roles}
    if plan.anchor.card_sha256:
        declared = declare_models(project)
        models["anchor"] = load_model(
            plan.anchor.require(declared.get("anchor", declared["candidate"]))
        )
    files = {own.family: outputs / "sets" / f"{own.family}.json" for own in plan.families}
    sets = {family: _Sets.read(file, rerun).sets for family, file in files.items()}
    photos = EvaluationData(
        Manifest.read(outputs / "manifest.json", rerun),
        {family: own for family, own in sets.items() if own},
        project.open_source,
    )
    config = project.params.model_copy(update=plan.settings)
    evaluator = Evaluator(models, photos, plan.families, config, root=project.root)
    labels = filled_labels(project, (model.info for model in models.values()))
    sampled, _ = measure_for_verdict(project, evaluator, labels, first_release=plan.first_release)
    results = evaluator.with_plans([own.as_recorded() for own in plan.families]).evaluate(
        plan.suite
    )
    for role, folder in results_folders(project).items():
        if role in results:
            results[role].save(folder)
            sampled[role].save_part(folder / SAMPLED)
        else:
            mark_absent(folder, role)
    write_metrics_and_plots(outputs, results)


def gate(project: Project) -> None:
    """Succeeds whatever the verdict, since DVC turns every failure into exit code 255."""
    _remove_verdict(project)
    results = load_results(project)
    # dvc.yaml names no family, so only a stage that always runs can keep these folders current.
    for role in results.keys() & ROLES:
        for family, part in results[role].by_family().items():
            part.save_part(project.outputs / role / family)
    sampled = load_sampled(project, results)
    labels = filled_labels(project, (side.provenance.model for side in sampled.values()))
    verdict = pipeline_verdict(project, results, sampled, labels)
    command = with_overrides(f"{project.repro_command} && python gates/check.py")
    plan = EvaluationPlan.read(project.outputs / "plan/evaluate.json", project.rerun)
    verdict = verdict.model_copy(update={"command": command, "first_release": plan.first_release})
    ask_for_labels(sampled, labels, project.outputs / "gate")
    write_project_reports(project, verdict, for_reports(results, sampled), project.outputs / "gate")
    logger.info("Verdict: %s. gates/check.py shows it, and exits accordingly.", verdict.outcome)


def _remove_verdict(project: Project) -> None:
    remove_family_results(project)
    remove_reports(project.outputs / "gate")
