"""A project's last verdict, with the models and photos that it was about."""

import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from robustgate.errors import RobustgateError
from robustgate.evaluation.cells import images_of
from robustgate.evaluation.photo_sets import EvaluationData
from robustgate.gates.slices import CLASS
from robustgate.gates.verdict import Finding, Verdict
from robustgate.models.declarations import Declaration
from robustgate.models.model import Model
from robustgate.project.comparison import declare_pair, with_anchor
from robustgate.project.project import Project
from robustgate.project.revision.base_branch import base_project
from robustgate.project.revision.checkout import open_revision
from robustgate.reports import VERDICT
from robustgate.reports.wording import parties
from robustgate.results.metrics import catalogue
from robustgate.spec.conditions import CLEAN, Condition
from robustgate.spec.spelling import folded

_RUN = (
    "Run robustgate check, or name the models: robustgate explain CANDIDATE BASELINE --data PHOTOS"
)


class Judged(NamedTuple):
    project: Project  # the base's, if the verdict had one
    declared: dict[str, Declaration]  # by role
    models: dict[str, Model]
    against: str  # the role of the model that the candidate fell short of
    findings: list[Finding]  # those that block, against that one


def read_last_verdict(project: Project, folder: Path | None) -> Verdict:
    """From `folder`, or else the later of `check`'s and the pipeline's."""
    places = [folder] if folder else [project.outputs / "check", project.outputs / "gate"]
    found = [place / VERDICT for place in places if (place / VERDICT).is_file()]
    if not found:
        raise RobustgateError(
            f"There is no verdict to explain in {' or '.join(map(str, places))}. {_RUN}. For a "
            "verdict in another folder, give --verdict DIR."
        )
    verdict = Verdict.read(max(found, key=lambda path: path.stat().st_mtime_ns), f"{_RUN}.")
    if verdict.baseline is None or verdict.first_release:
        raise RobustgateError(f"The last verdict had no baseline to compare with. {_RUN}.")
    if verdict.work is None:
        raise RobustgateError(f"That verdict is of results, which do not name their cards. {_RUN}.")
    return verdict


@contextmanager
def reopened(own: Project, verdict: Verdict) -> Iterator[Judged]:
    """The models are found as `check` finds them, and must be the ones that were judged."""
    words = shlex.split(verdict.command or "")
    if "--params" in words:
        own = replace(own, chosen_params=Path(words[words.index("--params") + 1]))
    with open_revision(own.root, verdict.base.commit) if verdict.base else nullcontext() as base:
        candidate = own.declare(own.params.model)
        with base.named_in_errors() if base else nullcontext():
            project = base_project(base, own) if base else own
            declared = declare_pair(project, candidate)
            declared = with_anchor(project, declared) if verdict.anchor else declared
            # Loaded before the candidate's code has run.
            models = {r: project.load_model(declared[r]) for r in declared if r != "candidate"}
        models = {"candidate": own.load_model(candidate)} | models
        for role, party in parties(verdict).items():
            if role not in models or models[role].info.fingerprint != party.fingerprint:
                raise out_of_date(verdict, f"the {role}")
        blocking = _blocking(verdict)
        role = "anchor" if {finding.against for finding in blocking} == {"anchor"} else "baseline"
        yield Judged(project, declared, models, role, [f for f in blocking if f.against == role])


def out_of_date(verdict: Verdict, changed: str) -> RobustgateError:
    return RobustgateError(
        f"The last verdict is out of date: {changed} changed since it was made. Judge again "
        f"first: {verdict.command or 'robustgate check'}"
    )


def _blocking(verdict: Verdict) -> list[Finding]:
    """Those that regressed before those that are undecided, and all the photos before a slice."""
    blocking = [own for own in verdict.findings if own.blocks and not own.is_class_change]
    blocking = [finding for finding in blocking if finding.outcome == "regressed"] or blocking
    return [finding for finding in blocking if finding.slice is None] or blocking


def conditions_of(
    project: Project, verdict: Verdict, findings: Sequence[Finding]
) -> list[Condition]:
    """Those that the findings' metrics read. Without any, the whole suite's."""
    metrics = catalogue(project.plans, unlabelled=project.params.unlabelled)
    if any(finding.metric not in metrics for finding in findings):
        raise out_of_date(verdict, "the suite")
    read = {c.name for finding in findings for c in metrics[finding.metric].conditions}
    if project.params.unlabelled:  # clean photos have no score, so the loss is looked for elsewhere
        read.discard(CLEAN.name)
    everything = [condition for plan in project.plans for condition in plan.conditions]
    return [condition for condition in everything if condition.name in read] or everything


def photos_of(judged: Judged, data: EvaluationData) -> set[str] | None:
    """Those in the slices that blocked, unless a check on all the photos did too."""
    slices = {folded(finding.slice or "") for finding in judged.findings}
    if not slices or "" in slices or judged.project.params.unlabelled:
        return None
    images, classes = images_of(data.manifest), judged.models["candidate"].info.classes
    indices = images[0].labelling.indices(classes, judged.models["baseline"].info.classes)
    labels = {
        own.name: classes[indices[own.photo.label]] for own in images if own.photo.label in indices
    }
    columns = data.manifest.columns | {CLASS: labels}
    return {
        name
        for check in judged.project.policy.checks
        for name in labels
        if folded(", ".join(f"{c}={columns.get(c, {}).get(name)}" for c in check.slice)) in slices
    } or None
