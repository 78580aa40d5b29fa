"""Recording the pipeline's models, results and verdict in MLflow."""

import logging
from pathlib import Path

from robustgate.errors import RobustgateError
from robustgate.evaluation.columns import keep_results_columns
from robustgate.gates.verdict import Verdict
from robustgate.project.ownership import origin_tags, require_own_name
from robustgate.project.pipeline.model_stages import exported_model
from robustgate.project.pipeline.outputs import ROLES, Role, for_reports, load_results, load_sampled
from robustgate.project.pipeline.staleness import current_verdict
from robustgate.project.project import Project
from robustgate.project.releases import measured_model
from robustgate.project.reports import reports_for_upload
from robustgate.registry import registration
from robustgate.registry.baseline import DECLARED_FIRST_TAG, FIRST_RELEASE_TAG
from robustgate.registry.champion import read_champion_log, set_tag
from robustgate.registry.references import Registration
from robustgate.registry.verdicts import tag_verdict
from robustgate.reports import VERDICT
from robustgate.spec.params import FIRST
from robustgate.spec.records import Document

logger = logging.getLogger(__name__)


class Registered(Document):
    models: dict[Role, Registration]


def register(project: Project, *, by_hand: bool = False) -> list[str]:
    """As a stage it follows the gate. By hand, the verdict may have gone out of date since.

    Returns the messages that it logged.
    """
    messages = []
    measured_model(project)  # for its message, where there is none
    stored, tags, versions = load_results(project), origin_tags(project), {}
    is_trial = project.is_trial  # a lax policy's pass must not become a model's record
    # By hand, they may have been measured for a policy that sliced by more.
    results = {role: keep_results_columns(stored[role], project.policy.columns) for role in stored}
    with project.open_store(create=True) as store:
        for side in results.keys() & ROLES:
            require_own_name(project, store, results[side].provenance.model.name)
        for role in filter(results.__contains__, reversed(ROLES)):  # the older model first
            model, purpose = exported_model(project, role), "trial" if is_trial else role
            entry = versions[role] = registration.register(
                store, results[role], model, tags, purpose
            )
            messages.append(f"{model.info.title} is models:/{entry.name}/{entry.version}")
            logger.info("%s", messages[-1])
    Registered(models=versions).write(project.outputs / "versions.json")
    path = project.outputs / "gate" / VERDICT
    verdict = current_verdict(project) if by_hand else Verdict.read(path, project.rerun)
    sampled = load_sampled(project, stored)
    with reports_for_upload(project, verdict, for_reports(results, sampled)) as reports:
        for name, rows in sampled.items():
            rows.save_part(reports / name)
        messages.append(_tag(project, versions["candidate"], verdict, reports, is_trial=is_trial))
    logger.info("%s", messages[-1])
    return messages


def _tag(
    project: Project, candidate: Registration, verdict: Verdict, reports: Path, *, is_trial: bool
) -> str:
    if candidate.results_sha256 != verdict.candidate.results_sha256:
        raise RobustgateError(f"The verdict is not about the registered results. {project.rerun}")
    with project.open_store() as store:
        tagged = tag_verdict(store, candidate, reports, trial=is_trial)
        champion = read_champion_log(store, candidate.name).champion
        if tagged and verdict.first_release and verdict.passed:
            set_tag(store, candidate.name, FIRST_RELEASE_TAG, str(candidate.version))
            if project.params.baseline == FIRST:
                set_tag(store, candidate.name, DECLARED_FIRST_TAG, str(candidate.version))
    if is_trial:
        news = "keeps its tags, since a trial with other params allows no promotion."
    elif not tagged:
        news = "is the champion, and keeps its earlier verdict."
    elif not verdict.passed or champion == candidate.version:
        news = f"is tagged {verdict.outcome}."
    else:
        first = "" if champion else " --first --reason TEXT"
        news = f"is tagged pass. To make it the champion, run robustgate promote{first}"
    return f"models:/{candidate.name}/{candidate.version} {news}"
