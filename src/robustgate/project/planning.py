"""The plan: `params.yaml` and the files it names, resolved and split by the stage that needs it.

A project has no source folders to list among a stage's dependencies. So each stage depends on its
part of the plan, which holds a hash of the installed code too, and reruns when that part changes.
"""

import logging
import os
import shlex
from dataclasses import dataclass
from typing import Self

from robustgate.data.sources import Source, open_source
from robustgate.errors import RobustgateError
from robustgate.evaluation.executors import choose_device
from robustgate.evaluation.suites import plan_suite
from robustgate.families import families, family_version
from robustgate.gates.policy import Policy, load_policy
from robustgate.models.checkpoints import pull_checkpoint
from robustgate.models.declarations import Declaration, declare
from robustgate.project import layout
from robustgate.project.layout import Role
from robustgate.project.revision.baselines import declare_baseline
from robustgate.results.metrics import Metric, catalogue
from robustgate.spec.conditions import FamilyPlan
from robustgate.spec.config import as_path, validate
from robustgate.spec.models import Checkpoint, Code
from robustgate.spec.params import Params, load_params
from robustgate.spec.records import Document
from robustgate.spec.run_config import Device, Precision, Runtime
from robustgate.storage.credentials import hide_credentials
from robustgate.versions import code_version, export_version

logger = logging.getLogger(__name__)

OVERRIDES = "ROBUSTGATE_PARAMS"


class ModelPart(Document):
    """Only what identifies it: its paths may be one machine's, and its URLs may have secrets."""

    card_sha256: str | None  # None where there is no such model
    label: str | None
    code: str
    factory: Code | None = None  # with the files that building it reads

    @classmethod
    def of(cls, declared: Declaration | None) -> Self:
        card_sha256, label = (declared.sha256, declared.label) if declared else (None, None)
        own = declared and not label and (declared.twin or declared)
        factory = (
            pull_checkpoint(own)[0].code if isinstance(own, Declaration) and own.code else None
        )
        return cls(card_sha256=card_sha256, label=label, code=export_version(), factory=factory)

    def require(self, declared: Declaration | None) -> Declaration:
        if declared is None or declared.sha256 != self.card_sha256:
            raise RobustgateError(f"A model has changed since the plan was made. {layout.REPRO}")
        return declared


class FamilyPart(Document):
    plan: FamilyPlan | None  # None where the suite leaves the family out
    seed: int
    device: Device
    runtime: Runtime
    precision: Precision
    batch_size: int | None
    code: str


class CollectPart(Document):
    suite: str
    code: str


class AnchorPart(Document):
    model: ModelPart
    families: tuple[FamilyPart, ...]  # none without an anchor, so that its stage stays put
    suite: str


class GatePart(Document):
    policy: str
    policy_sha256: str
    expired: tuple[bool, ...]  # for each waiver, so that the gate runs again when one expires
    gallery: bool
    code: str


@dataclass(frozen=True)
class Request:
    """What the project's files ask for, right now."""

    params: Params
    candidate: Declaration
    baseline: Declaration | None
    anchor: Declaration | None
    families: tuple[FamilyPlan, ...]
    policy: Policy

    @property
    def models(self) -> dict[Role, Declaration | None]:
        return {"candidate": self.candidate, "baseline": self.baseline}

    def families_for(self, model: Declaration | Checkpoint) -> tuple[FamilyPlan, ...]:
        return tuple(plan.for_model(has_gradients=model.has_gradients) for plan in self.families)

    @property
    def policy_path(self) -> str:
        return as_path(self.params.policy).as_posix()

    def checked(self) -> list[Metric]:
        """The metrics that the policy checks. A check that cannot be applied is an error."""
        metrics = catalogue(self.families_for(self.candidate))
        checks = self.policy.expand(metrics, self.policy_path, has_baseline=bool(self.baseline))
        return [metrics[name] for name, _ in checks]


def read_params() -> Params:
    """`params.yaml`, with any keys that a workflow sets for one run."""
    params = load_params(layout.params_file())
    if not (text := os.environ.get(OVERRIDES, "").strip()):
        return params
    pairs = [word.partition("=") for word in text.split(",")]
    if not all(equals for _, equals, _ in pairs):
        raise RobustgateError(
            f"{OVERRIDES} is '{hide_credentials(text)}'. Write it like suite=full, images=500."
        )
    logger.info("%s overrides %s: %s", OVERRIDES, layout.params_file(), hide_credentials(text))
    given = params.model_dump() | {"baseline": params.baseline or "none"}
    return validate(given | {key.strip(): x.strip() for key, _, x in pairs}, Params, OVERRIDES)


def as_run(command: str) -> str:
    """With the overrides that it would need to give the same verdict."""
    overrides = os.environ.get(OVERRIDES, "").strip()
    return f"export {OVERRIDES}={shlex.quote(overrides)}; {command}" if overrides else command


def project_source(text: str, *, offline: bool = False) -> Source:
    return open_source(text, layout.home(), offline=offline)


def read_request() -> Request:
    """For the pipeline, which must be able to tell whether a model has changed."""
    params = read_params()
    request = resolve_request(params, declare(params.model))
    for model in filter(None, (request.candidate, request.baseline, request.anchor)):
        for declared in filter(None, (model, model.twin)):
            if declared.url and not declared.card.sha256:
                raise RobustgateError(
                    f"{declared.origin} takes its weights from a URL, where DVC cannot see them "
                    "change. Pin them with sha256 in a card; robustgate doctor prints the hash."
                )
    return request


def resolve_request(params: Params, candidate: Declaration) -> Request:
    plans, policy = plan_suite(params.suite), load_policy(as_path(params.policy))
    request = Request(
        params=params,
        candidate=candidate,
        baseline=declare_baseline(params.baseline, candidate) if params.baseline else None,
        anchor=declare(policy.anchor) if policy.anchor else None,
        families=plans,
        policy=policy,
    )
    request.checked()  # better refused now than after the evaluation
    for model in filter(None, (candidate, request.baseline, request.anchor)):
        if params.runtime == "torch" and model.card.kind == "onnx":
            raise RobustgateError(
                f"{model.label or model.origin} is an ONNX file, which torch cannot score. Set "
                "runtime to onnx, or name the torch model's card."
            )
    return request


def write_plan(request: Request) -> None:
    params = request.params
    device = choose_device(params).chosen_device
    plans = {plan.family: plan for plan in request.families}
    parts: dict[str, Document] = {
        "collect": CollectPart(suite=params.suite, code=code_version("results", "project")),
        "gate": GatePart(
            policy=request.policy_path,
            policy_sha256=request.policy.digest(),
            expired=tuple(waiver.expired for waiver in request.policy.waivers),
            gallery=params.gallery,
            code=code_version("results", "gates", "reports", "project"),
        ),
    }
    for role, declared in request.models.items():
        parts[role] = ModelPart.of(declared)
    measured = []
    for family in families():
        parts[family] = part = FamilyPart(
            plan=plans.get(family),
            seed=params.seed,
            device=device,
            runtime=params.runtime,
            precision=params.precision,
            batch_size=params.batch_size,
            code=family_version(family),
        )
        measured += [part] if request.anchor and part.plan else []
    suite = params.suite if request.anchor else ""
    parts["anchor"] = AnchorPart(
        model=ModelPart.of(request.anchor), families=tuple(measured), suite=suite
    )
    for name, document in parts.items():
        document.write(layout.plan_file(name))
