"""The DVC stages that write to MLflow. They run every time, since DVC cannot see the store."""

import logging
import os
import subprocess

from robustgate.errors import RobustgateError
from robustgate.gates.verdict import Verdict
from robustgate.project import layout
from robustgate.project.layout import REPRO, Role
from robustgate.project.model_stages import onnx_file
from robustgate.project.stages import collected_results
from robustgate.registry import versions
from robustgate.registry.store import open_store
from robustgate.reports import VERDICT
from robustgate.spec.records import Document

logger = logging.getLogger(__name__)


class Registered(Document):
    models: dict[Role, versions.Registration]


def register() -> None:
    results, tags = collected_results(), _git_tags()
    models = {}
    with open_store(layout.home()) as store:
        for role in sorted(results):  # the baseline is the older model, so it goes first
            models[role] = entry = versions.register(
                store, results[role], onnx_file(role), tags, trial=_is_experiment()
            )
            title = results[role].provenance.model.title
            logger.info("%s is models:/%s/%d", title, entry.name, entry.version)
    Registered(models=models).write(layout.VERSIONS)


def tag() -> None:
    candidate = Registered.read(layout.VERSIONS, REPRO).models["candidate"]
    verdict = Verdict.read(layout.GATE / VERDICT, REPRO)
    if candidate.results_sha256 != verdict.candidate.results_sha256:
        raise RobustgateError(f"The verdict is not about the registered results. {REPRO}")
    with open_store(layout.home()) as store:
        versions.tag_verdict(store, candidate, verdict, trial=_is_experiment())
    done = "keeps its tags in an experiment" if _is_experiment() else f"is tagged {verdict.outcome}"
    logger.info("models:/%s/%d %s", candidate.name, candidate.version, done)


def _is_experiment() -> bool:
    """`dvc exp run` tries settings out. A lax policy's pass must not become a model's record."""
    return "DVC_EXP_BASELINE_REV" in os.environ


def _git_tags() -> dict[str, str]:
    """The commit, and whether tracked files differ from it. Nothing before the first commit."""
    if not (commit := _git("rev-parse", "--verify", "HEAD")):
        return {}
    # dvc.lock changes while the pipeline runs, so it says nothing about the inputs.
    changes = _git("status", "--porcelain", "--untracked-files=no", "--", ".", ":!dvc.lock")
    return {
        "mlflow.source.git.commit": commit,
        "mlflow.source.git.dirty": str(bool(changes)).lower(),
    }


def _git(*arguments: str) -> str:
    done = subprocess.run(["git", *arguments], capture_output=True, text=True, check=False)
    return done.stdout.strip() if done.returncode == 0 else ""
