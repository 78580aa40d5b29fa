"""The DVC stages that write to MLflow. They run every time, since DVC cannot see the store."""

import logging
import os

from robustgate.errors import RobustgateError
from robustgate.gates.verdict import Verdict
from robustgate.project import layout
from robustgate.project.identity import git_tags
from robustgate.project.layout import REPRO, Role
from robustgate.project.model_stages import model_files
from robustgate.project.stages import collected_results
from robustgate.registry import versions
from robustgate.registry.references import Registration
from robustgate.registry.store import open_store
from robustgate.registry.verdicts import tag_verdict
from robustgate.reports import VERDICT
from robustgate.spec.records import Document

logger = logging.getLogger(__name__)


class Registered(Document):
    models: dict[Role, Registration]


def register() -> None:
    results, tags = collected_results(), git_tags()
    models = {}
    with open_store(layout.home()) as store:
        for role in sorted(results):  # the baseline is the older model, so it goes first
            purpose: versions.Purpose = "trial" if _is_experiment() else role
            entry = versions.register(store, results[role], model_files(role), tags, purpose)
            models[role] = entry
            title = results[role].provenance.model.title
            logger.info("%s is models:/%s/%d", title, entry.name, entry.version)
    Registered(models=models).write(layout.VERSIONS)


def tag() -> None:
    candidate = Registered.read(layout.VERSIONS, REPRO).models["candidate"]
    verdict = Verdict.read(layout.GATE / VERDICT, REPRO)
    if candidate.results_sha256 != verdict.candidate.results_sha256:
        raise RobustgateError(f"The verdict is not about the registered results. {REPRO}")
    with open_store(layout.home()) as store:
        tag_verdict(store, candidate, layout.GATE, trial=_is_experiment())
    done = "keeps its tags in an experiment" if _is_experiment() else f"is tagged {verdict.outcome}"
    logger.info("models:/%s/%d %s", candidate.name, candidate.version, done)


def _is_experiment() -> bool:
    """`dvc exp run` tries settings out. A lax policy's pass must not become a model's record."""
    return "DVC_EXP_BASELINE_REV" in os.environ
