"""`robustgate check`: the project's candidate against its baseline, stopping once decided."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

from robustgate.data.sources import open_source
from robustgate.errors import RobustgateError
from robustgate.evaluation.executors.choosing import choose_device
from robustgate.evaluation.run import Evaluator, Evidence
from robustgate.evaluation.sets import pull_sets
from robustgate.evaluation.settings import Settings
from robustgate.evaluation.survey import Survey
from robustgate.gates.policy import Reference
from robustgate.gates.verdict import Verdict
from robustgate.models.checkpoints import pull_checkpoint
from robustgate.models.declarations import Declaration, declare
from robustgate.models.model import export_model
from robustgate.project.gallery import make_gallery
from robustgate.project.planning import Request, as_run, pull_for, read_params, resolve_request
from robustgate.project.revision.base_branch import base_request, describe_base, require_mergeable
from robustgate.project.revision.base_files import provide_data
from robustgate.project.revision.checkout import Revision, open_revision
from robustgate.project.sequential import EarlyGate
from robustgate.reports import ERROR, remove_reports, write_reports
from robustgate.results.results import METRICS, PREDICTIONS, PROVENANCE
from robustgate.spec.conditions import FamilyPlan
from robustgate.spec.params import ExecutorName
from robustgate.storage.cache.pruning import within_limit
from robustgate.storage.files import cache_home, write_text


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
        for name in (METRICS, PREDICTIONS, PROVENANCE):
            (out / role / name).unlink(missing_ok=True)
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
    settings = Settings(
        seed=params.seed,
        device=choose_device(params.device, executor or params.executor),
        cache=cache_home().absolute(),
        runtime=params.runtime,
        precision=params.precision,
        batch_size=params.batch_size,
        executor=executor or params.executor,
    )

    def survey(declared: Declaration) -> Survey:
        files = export_model(*pull_checkpoint(declared, settings.cache), settings.cache)
        return Survey(Evaluator(files, evidence, plans, settings), params.suite, Path.cwd())

    with _on(base):
        evidence = _evidence(request, plans, base)
        declared: dict[Reference, Declaration | None] = {
            "baseline": request.baseline,
            "anchor": request.anchor,
        }
        references = {role: survey(model) for role, model in declared.items() if model}
    # Read before the candidate's code has run.
    described = base and describe_base(base, own, request)
    candidate = survey(request.candidate)

    # A pull request that leaves the model alone must be able to merge, or one that mends the
    # policy or renews a waiver never could.
    lenient = base is not None
    verdict = EarlyGate(
        candidate, references, request.policy, request.policy_path, lenient=lenient
    ).run()
    if base and verdict.passed:
        require_mergeable(own, request)
    command = f"robustgate check --base-ref {base.commit}" if base else "robustgate check"
    verdict = verdict.model_copy(update={"base": described, "command": as_run(command)})

    results = {"candidate": candidate.results()}
    results |= {str(role): side.results() for role, side in references.items()}
    for role, side in results.items():
        side.save(out / role)
    pair = results["candidate"], results.get("baseline")
    with _on(base):
        photos = make_gallery(*pair) if gallery and params.gallery else ()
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


def _evidence(request: Request, plans: list[FamilyPlan], base: Revision | None) -> Evidence:
    params, pull = request.params, pull_for(request.params)._replace(elsewhere=None)
    if base:
        others = {c.source for plan in plans for c in plan.conditions if c.source}
        for source in (params.data, *sorted(others)):
            provide_data(base, source)
    manifest = pull.manifest(open_source(params.data))
    return Evidence(manifest, {p.family: pull_sets(p, pull) for p in plans}, home=Path.cwd())
