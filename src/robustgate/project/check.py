"""`robustgate check`: the project's candidate against its baseline, stopping once decided."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import nullcontext, suppress
from pathlib import Path

from robustgate.errors import RobustgateError
from robustgate.evaluation.columns import keep_data_columns
from robustgate.evaluation.evaluator import Evaluator
from robustgate.gates.verdict import Verdict
from robustgate.models.declarations import Declaration
from robustgate.models.model import Model
from robustgate.project.baselines import is_first_release
from robustgate.project.comparison import checked_metrics, declare_pair, with_anchor
from robustgate.project.dvc_status import model_files, require_up_to_date
from robustgate.project.project import Project, with_overrides
from robustgate.project.reports import write_project_reports
from robustgate.project.revision.base_branch import base_project, describe_base, require_mergeable
from robustgate.project.revision.checkout import Revision, open_revision
from robustgate.project.sequential.early_stopping import EarlyGate
from robustgate.project.sequential.growing_evaluation import GrowingEvaluation
from robustgate.reports import remove_reports, write_error
from robustgate.results.results import Results
from robustgate.spec.conditions import FamilyPlan
from robustgate.storage.cache.pruning import within_limit
from robustgate.storage.ownership import remove_own

logger = logging.getLogger(__name__)


def check(project: Project, out: Path, *, base_ref: str | None = None) -> Verdict:
    """`out` gets the reports, and each model's rows."""
    roles = ("candidate", "baseline", "anchor")
    try:  # if judging fails, an earlier pass must not be left to be read
        remove_reports(out)
    finally:
        remove_own(file for role in roles for file in Results.files_in(out / role))
    try:
        with nullcontext() if base_ref is None else open_revision(project.root, base_ref) as base:
            return _check(project, base, out)
    except RobustgateError as error:
        write_error(error, out)
        raise


@within_limit()
def _check(own: Project, base: Revision | None, out: Path) -> Verdict:
    """All but the candidate comes from the base revision, if there is one."""
    candidate = own.declare(own.params.model)
    on_base = base.named_in_errors if base else nullcontext
    with on_base():
        project = base_project(base, own) if base else own
        declared = declare_pair(project, candidate)
        # Loaded before the candidate's code has run.
        models = {
            role: project.load_model(declared[role]) for role in declared if role != "candidate"
        }
    models = {"candidate": own.load_model(candidate)} | models
    # A pull request that leaves the model alone must be able to merge, or one that mends the
    # policy, moves the anchor or renews a waiver never could.
    excused = bool(base) and len({model.info.fingerprint for model in models.values()}) == 1
    if excused and not _can_judge(project, declared):
        checked_metrics(own, declared)
        logger.info("The base's policy cannot be applied. The branch mends it, and is used.")
        project = own
    with on_base():
        plans = list(_checked_plans(project, declared))
        data = project.pull_data(plans)
        data = keep_data_columns(data, project.policy.columns, project.policy_file)
        declared = declared if excused else with_anchor(project, declared)
        if "anchor" in declared:
            models["anchor"] = project.load_model(declared["anchor"])
    described = None
    if base and project is not own:
        described = describe_base(base, project, own, declared["baseline"], models["baseline"])
    _require_current(declared, models, base)

    relocate = base.relocation if base else None
    evaluator = Evaluator(models, data, plans, project.params, root=project.root, relocate=relocate)
    evaluation = GrowingEvaluation(evaluator, project.params.suite)
    verdict = EarlyGate(
        evaluation,
        project.policy,
        project.policy_file,
        lenient=excused,
        first_release=is_first_release(declared),
    ).run()
    if base and verdict.passed:
        require_mergeable(own, project, declared)
    command = f"robustgate check --base-ref {base.commit}" if base else "robustgate check"
    verdict = verdict.model_copy(update={"base": described, "command": with_overrides(command)})

    results = {role: evaluation.results(role) for role in models}
    for role, side in results.items():
        side.save(out / role)
    write_project_reports(project, verdict, results, out)
    return verdict


def _can_judge(project: Project, models: Mapping[str, Declaration]) -> bool:
    with suppress(RobustgateError):
        return bool(checked_metrics(project, models))
    return False


def _require_current(
    declared: Mapping[str, Declaration], models: Mapping[str, Model], base: Revision | None
) -> None:
    """Of the models in the working folder. A base's are as its own commit records them."""
    roles = ["candidate"] if base else list(models)
    files = [file for role in roles for file in model_files(declared[role], models[role].info)]
    if base:
        for file in files:
            base.require_checked_out(file)
    require_up_to_date(files, declared["candidate"].root)


def _checked_plans(project: Project, models: Mapping[str, Declaration]) -> Iterator[FamilyPlan]:
    """The suite's, less the sets of photos that no check reads, which could be a long download."""
    read = {c.name for metric in checked_metrics(project, models) for c in metric.conditions}
    for plan in project.plans:
        if plan.family == "dataset":
            kept = tuple(condition for condition in plan.conditions if condition.name in read)
            plan = plan.model_copy(update={"conditions": kept})
        if any(condition.name in read or not condition.source for condition in plan.conditions):
            yield plan
