"""The plan: `params.yaml` and the files it names, resolved and split by the stage that needs it.

A project has no source folders to list among a stage's dependencies. So each stage depends on its
part of the plan, which holds a hash of the installed code too, and reruns when that part changes.
"""

from dataclasses import dataclass

from robustgate.evaluation.plan import plan_suite
from robustgate.evaluation.versions import code_version, export_version, family_version
from robustgate.gates.policy import Policy, load_policy
from robustgate.models.devices import resolve_device
from robustgate.project import layout
from robustgate.project.layout import Role
from robustgate.results.metrics import catalogue
from robustgate.spec.conditions import FAMILIES, FamilyPlan
from robustgate.spec.config import as_path
from robustgate.spec.declarations import Declaration, declare
from robustgate.spec.models import Checkpoint
from robustgate.spec.params import Device, Params, load_params
from robustgate.spec.records import Document


class ModelPart(Document):
    declared: Declaration | None  # None for `baseline: none`
    code: str


class FamilyPart(Document):
    plan: FamilyPlan | None  # None where the suite leaves the family out
    seed: int
    device: Device
    batch_size: int | None
    code: str


class CollectPart(Document):
    suite: str
    code: str


class GatePart(Document):
    policy: str
    policy_sha256: str
    code: str


@dataclass(frozen=True)
class Request:
    """What the project's files ask for, right now."""

    params: Params
    models: dict[Role, Declaration | None]
    families: tuple[FamilyPlan, ...]
    policy: Policy

    def families_for(self, model: Declaration | Checkpoint) -> tuple[FamilyPlan, ...]:
        return tuple(plan.for_model(has_gradients=model.has_gradients) for plan in self.families)

    @property
    def policy_path(self) -> str:
        return as_path(self.params.policy).as_posix()


def read_request() -> Request:
    params = load_params(layout.PARAMS)
    request = Request(
        params=params,
        models={
            "candidate": declare(params.model),
            "baseline": declare(params.baseline) if params.baseline else None,
        },
        families=plan_suite(params.suite),
        policy=load_policy(as_path(params.policy)),
    )
    # A policy that cannot be applied is better found now than after the evaluation.
    candidate = request.models["candidate"]
    assert candidate is not None
    metrics = catalogue(request.families_for(candidate))
    request.policy.expand(metrics, request.policy_path, has_baseline=params.baseline is not None)
    return request


def write_plan(request: Request) -> None:
    params = request.params
    device = resolve_device(params.device)
    plans = {plan.family: plan for plan in request.families}
    parts: dict[str, Document] = {
        "collect": CollectPart(suite=params.suite, code=code_version("results", "project")),
        "gate": GatePart(
            policy=request.policy_path,
            policy_sha256=request.policy.digest(),
            code=code_version("results", "gates", "reports"),
        ),
    }
    for role, declared in request.models.items():
        parts[role] = ModelPart(declared=declared, code=export_version())
    for family in FAMILIES:
        parts[family] = FamilyPart(
            plan=plans.get(family),
            seed=params.seed,
            device=device,
            batch_size=params.batch_size,
            code=family_version(family),
        )
    for name, part in parts.items():
        part.write(layout.plan_file(name))
