"""`robustgate check`: the project's candidate against its baseline, stopping once decided."""

import logging
import shlex
from collections.abc import Iterator, Mapping
from contextlib import nullcontext, suppress
from pathlib import Path

from robustgate.errors import RobustgateError
from robustgate.evaluation.columns import keep_data_columns
from robustgate.evaluation.evaluator import Evaluator
from robustgate.evaluation.to_label import TO_LABEL
from robustgate.gates.gate import decide
from robustgate.gates.verdict import Verdict
from robustgate.models.declarations import Declaration
from robustgate.models.model import Model
from robustgate.project.baselines import is_first_release
from robustgate.project.comparison import checked_metrics, declare_pair, references_of, with_anchor
from robustgate.project.dvc_status import model_files, require_up_to_date
from robustgate.project.git import ask_git
from robustgate.project.labels import ask_for_labels, filled_labels
from robustgate.project.measuring import measure_for_verdict
from robustgate.project.project import Project, with_overrides
from robustgate.project.reports import write_project_reports
from robustgate.project.revision.base_branch import base_project, describe_base, require_mergeable
from robustgate.project.revision.checkout import Revision, open_revision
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
    # Labels that the branch has committed would let it pass itself.
    is_committed = base and ask_git(own.root, "ls-files", "--", str(out.absolute() / TO_LABEL))
    folders = [] if is_committed else [out]
    labels = filled_labels(project, (model.info for model in models.values()), *folders)
    first_release = is_first_release(declared)
    results, cached = measure_for_verdict(
        project, evaluator, labels, first_release=first_release, excused=excused
    )
    sides = results["candidate"], references_of(results)
    verdict = decide(*sides, project.policy, project.policy_file, labels, excused=excused)
    if base and verdict.passed:
        require_mergeable(own, project, declared)
    assert verdict.work is not None
    told = {
        "base": described,
        "command": _command(own, base),
        "first_release": first_release,
        "work": verdict.work.model_copy(update={"cached": cached}),
    }
    verdict = verdict.model_copy(update=told)

    for role, side in results.items():
        side.save(out / role)
    ask_for_labels(results, labels, out)
    write_project_reports(project, verdict, results, out)
    return verdict


def _command(project: Project, base: Revision | None) -> str:
    options = {
        "--base-ref": base and base.commit,
        "--params": project.chosen_params and project.chosen_params.as_posix(),
        "--budget": project.overrides.get("budget"),
    }
    words = [word for option, value in options.items() if value for word in (option, str(value))]
    return with_overrides(shlex.join(["robustgate", "check", *words]))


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
