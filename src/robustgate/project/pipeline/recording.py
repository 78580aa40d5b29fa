"""The DVC stages that write to MLflow. They run every time, since DVC cannot see the store."""

import logging
import os
from pathlib import Path

from robustgate.errors import RobustgateError
from robustgate.gates.verdict import Verdict
from robustgate.project import layout
from robustgate.project.authorship import git_tags
from robustgate.project.layout import REPRO, Role
from robustgate.project.pipeline.freshness import current_verdict
from robustgate.project.pipeline.model_stages import model_files
from robustgate.project.pipeline.stages import collected_results
from robustgate.project.releases import measured_model, project_store
from robustgate.registry import registration
from robustgate.registry.champion import read_champion_log
from robustgate.registry.references import Registration
from robustgate.registry.verdicts import tag_verdict
from robustgate.reports import VERDICT
from robustgate.spec.records import Document

logger = logging.getLogger(__name__)


class Registered(Document):
    models: dict[Role, Registration]


def register() -> None:
    """Run by hand, it does the `tag` stage's work too, so that `promote` can follow."""
    measured_model()  # for its message, where there is none
    results, tags = collected_results(), git_tags(Path())
    models = {}
    with project_store(create=True) as store:
        for role in sorted(results):  # the baseline is the older model, so it goes first
            purpose: registration.Purpose = "trial" if _is_experiment() else role
            entry = registration.register(store, results[role], model_files(role), tags, purpose)
            models[role] = entry
            title = results[role].provenance.model.title
            logger.info("%s is models:/%s/%d", title, entry.name, entry.version)
    Registered(models=models).write(layout.shared("versions.json"))
    if not _is_stage():
        _tag(models["candidate"], current_verdict())


def tag() -> None:
    candidate = Registered.read(layout.shared("versions.json"), REPRO).models["candidate"]
    _tag(candidate, Verdict.read(layout.shared("gate") / VERDICT, REPRO))


def _tag(candidate: Registration, verdict: Verdict) -> None:
    if candidate.results_sha256 != verdict.candidate.results_sha256:
        raise RobustgateError(f"The verdict is not about the registered results. {REPRO}")
    with project_store(create=True) as store:
        tagged = tag_verdict(store, candidate, layout.shared("gate"), trial=_is_experiment())
        champion = read_champion_log(store, candidate.name).champion
    if _is_experiment():
        news = "keeps its tags in an experiment."
    elif not tagged:
        news = "is the champion, and keeps its earlier verdict."
    elif not verdict.passed or champion == candidate.version:
        news = f"is tagged {verdict.outcome}."
    else:
        first = "" if champion else " --first --reason TEXT"
        news = f"is tagged pass. To make it the champion, run robustgate promote{first}"
    logger.info("models:/%s/%d %s", candidate.name, candidate.version, news)


def _is_stage() -> bool:
    return "DVC_STAGE" in os.environ


def _is_experiment() -> bool:
    """`dvc exp run` tries settings out. A lax policy's pass must not become a model's record."""
    return "DVC_EXP_BASELINE_REV" in os.environ
