"""`robustgate check`: the project's candidate against its baseline, stopping once decided."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path

from robustgate.data.sources import open_source
from robustgate.errors import RobustgateError
from robustgate.evaluation.evaluator import Evaluator
from robustgate.evaluation.gallery import make_gallery
from robustgate.evaluation.photo_sets import EvaluationData, pull_data
from robustgate.gates.verdict import Verdict
from robustgate.models.declarations import declare
from robustgate.models.model import load_model
from robustgate.project.planning import Request, as_run, read_params, resolve_request
from robustgate.project.revision.base_branch import base_request, describe_base, require_mergeable
from robustgate.project.revision.base_files import provide_data, require_complete
from robustgate.project.revision.checkout import Revision, open_revision
from robustgate.project.sequential.early_stopping import EarlyGate
from robustgate.project.sequential.growing_evaluation import GrowingEvaluation
from robustgate.reports import ERROR, remove_reports, write_reports
from robustgate.results.results import Results
from robustgate.spec.conditions import FamilyPlan
from robustgate.spec.run_config import ExecutorName
from robustgate.storage.cache.pruning import within_limit
from robustgate.storage.files import write_text


def check(
    out: Path,
    *,
    base_ref: str | None = None,
    gallery: bool = True,
    executor: ExecutorName | None = None,
) -> Verdict:
    """Run from the project's root. `out` gets the reports, and each model's rows."""
    out = out.absolute()
    remove_reports(out)  # if judging fails, an earlier pass must not be left to be read
    for role in ("candidate", "baseline", "anchor"):
        Results.remove(out / role)
    try:
        with nullcontext() if base_ref is None else open_revision(Path(), base_ref) as base:
            return _check(base, out, gallery, executor)
    except RobustgateError as error:
        write_text(out / ERROR, f"{error}\n")
        raise


@within_limit()
def _check(
    base: Revision | None, out: Path, gallery: bool, executor: ExecutorName | None
) -> Verdict:
    own = read_params()
    request = base_request(base, own) if base else resolve_request(own, declare(own.model))
    params, plans = request.params, list(_plans(request))
    config = params.model_copy(update={"executor": executor or params.executor})

    with _on(base):
        root, data = Path.cwd(), _data(request, plans, base)
        declared = {"baseline": request.baseline, "anchor": request.anchor}
        references = {role: load_model(model) for role, model in declared.items() if model}
        if base:
            for reference in references.values():
                require_complete(base, reference.info)
    # Read before the candidate's code has run.
    described = base and describe_base(base, own, request)
    models = {"candidate": load_model(request.candidate)} | references
    relocate = base.relocation if base else None
    evaluator = Evaluator(models, data, plans, config, root=root, relocate=relocate)
    evaluation = GrowingEvaluation(evaluator, params.suite)

    # A pull request that leaves the model alone must be able to merge, or one that mends the
    # policy or renews a waiver never could.
    lenient = base is not None
    verdict = EarlyGate(evaluation, request.policy, request.policy_path, lenient=lenient).run()
    if base and verdict.passed:
        require_mergeable(own, request)
    command = f"robustgate check --base-ref {base.commit}" if base else "robustgate check"
    verdict = verdict.model_copy(update={"base": described, "command": as_run(command)})

    results = {role: evaluation.results(role) for role in models}
    for role, side in results.items():
        side.save(out / role)
    pair = results["candidate"], results.get("baseline")
    photos = (
        make_gallery(*pair, partial(open_source, root=root)) if gallery and params.gallery else ()
    )
    write_reports(verdict, out, *pair, photos)
    return verdict


def _on(base: Revision | None) -> AbstractContextManager[None]:
    return base.entered() if base else nullcontext()


def _plans(request: Request) -> Iterator[FamilyPlan]:
    """The suite's, less the sets of photos that no check reads, which could be a long download."""
    read = {condition.name for metric in request.checked() for condition in metric.conditions}
    for plan in request.families:
        if plan.family == "dataset":
            kept = tuple(condition for condition in plan.conditions if condition.name in read)
            plan = plan.model_copy(update={"conditions": kept})
        if any(condition.name in read or not condition.source for condition in plan.conditions):
            yield plan


def _data(request: Request, plans: list[FamilyPlan], base: Revision | None) -> EvaluationData:
    params = request.params
    if base:
        others = {c.source for plan in plans for c in plan.conditions if c.source}
        for source in (params.data, *sorted(others)):
            provide_data(base, source)
    return pull_data(params.data, plans, params, partial(open_source, root=Path.cwd()))
