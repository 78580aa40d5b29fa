"""The models that a project compares, by role, and the metrics that it compares them on."""

from collections.abc import Mapping
from typing import get_args

from robustgate.errors import RobustgateError
from robustgate.gates.policy import Reference
from robustgate.gates.soundness import require_fitting_policy
from robustgate.models.declarations import Declaration
from robustgate.models.pins import require_independent
from robustgate.project.baselines import declare_anchor, declare_baseline
from robustgate.project.project import Project
from robustgate.results.metrics import Metric, catalogue
from robustgate.results.results import Results


def declare_models(project: Project) -> dict[str, Declaration]:
    """`candidate`, and `baseline` and `anchor` if there are any."""
    models = declare_pair(project, project.declare(project.params.model))
    checked_metrics(project, models)  # better refused now than after the evaluation
    return with_anchor(project, models)


def references_of(results: Mapping[str, Results]) -> dict[Reference, Results]:
    return {role: results[role] for role in get_args(Reference) if role in results}


def declare_pair(project: Project, candidate: Declaration) -> dict[str, Declaration]:
    baseline = declare_baseline(project, candidate)
    return _runnable(project, {"candidate": candidate, "baseline": baseline})


def with_anchor(project: Project, pair: Mapping[str, Declaration]) -> dict[str, Declaration]:
    return _runnable(project, {**pair, "anchor": declare_anchor(project, pair)})


def _runnable(project: Project, models: Mapping[str, Declaration | None]) -> dict[str, Declaration]:
    present = {role: model for role, model in models.items() if model}
    require_independent(present)
    for model in present.values():
        if project.params.runtime == "torch" and model.card.kind == "onnx":
            raise RobustgateError(
                f"{model.label or model.origin} is an ONNX file, which torch cannot score. Set "
                "runtime to onnx, or name the torch model's card."
            )
    return present


def checked_metrics(project: Project, models: Mapping[str, Declaration]) -> list[Metric]:
    """Those that the policy checks. A check that cannot be applied is an error."""
    policy, origin = project.policy, project.policy_file
    require_fitting_policy(policy, origin, project.params.data)
    has_gradients = models["candidate"].has_gradients
    plans = [plan.for_model(has_gradients=has_gradients) for plan in project.plans]
    metrics = catalogue(plans, unlabelled=project.params.unlabelled)
    checks = policy.expand(metrics, origin, has_baseline="baseline" in models)
    skipped = {condition.name for plan in plans for condition in plan.skipped}
    for name, _ in checks:
        if any(condition.name in skipped for condition in metrics[name].conditions):
            raise RobustgateError(
                f"{origin} checks {name}, and a bare ONNX file has no gradients for that. Name the "
                "model's twin in its card, or check attack/square_linf/small/top1 instead."
            )
    return [metrics[name] for name, _ in checks]
