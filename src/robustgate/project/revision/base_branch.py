"""What a pull request is judged by: the base branch's files, whatever it has made of them."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from robustgate.data.sources import open_source
from robustgate.errors import RobustgateError
from robustgate.evaluation.suites import plan_suite
from robustgate.gates.policy import Policy, load_policy
from robustgate.gates.verdict import Base
from robustgate.models.declarations import declare, local_files
from robustgate.project import layout
from robustgate.project.planning import Request, resolve_request
from robustgate.project.revision.base_files import provide_model, provide_setting, provide_suite
from robustgate.project.revision.checkout import Revision
from robustgate.spec.conditions import Condition, FamilyPlan
from robustgate.spec.config import as_path
from robustgate.spec.params import Params, load_params

# These decide how the work is done, not what is judged, so they are the branch's to choose.
_OWN_KEYS = {"model", "device", "batch_size", "executor"}


def base_request(base: Revision, own: Params) -> Request:
    """Its paths start from the revision's root, but for the candidate's."""
    candidate = declare(own.model)
    for path in local_files(own.model):
        base.require_checked_out(path)
    with base.entered():
        if not layout.params_file().is_file():
            raise RobustgateError(
                f"there is no {layout.params_file()}, so there is nothing to judge by. Merge the "
                "set-up first, and the gate will work from the next pull request."
            )
        theirs = load_params(layout.params_file())
        provide_setting(base, theirs.policy)
        provide_suite(base, theirs.suite)
        if anchor := load_policy(as_path(theirs.policy)).anchor:
            provide_model(base, anchor)
        fixed = set(base.replaced)
        provide_model(base, theirs.model)
        if own.model == theirs.model:  # editing this card or its weights is the change itself
            base.replaced.intersection_update(fixed)
        changes = {"baseline": theirs.model, "gallery": own.gallery and theirs.gallery}
        params = theirs.model_copy(update=own.model_dump(include=_OWN_KEYS) | changes)
        request = resolve_request(params, candidate)
        request = replace(
            request,
            baseline=declare(theirs.model, base.root, base.relocation),
            anchor=declare(anchor, base.root, base.relocation) if anchor else None,
        )
    return replace(request, families=tuple(_anchored(plan, base) for plan in request.families))


def describe_base(base: Revision, own: Params, request: Request) -> Base:
    """Call this once the data has been provided too."""
    ignored = [f"edits {path}" for path in sorted(base.replaced)]
    ignored += _changed_params(base, own, request.params)
    ignored += _new_waivers(own, request.policy)
    return Base(ref=base.ref, commit=base.commit, ignored=tuple(ignored))


def require_mergeable(own: Params, request: Request) -> None:
    """Once merged, the branch's settings judge every pull request, the one to mend them too."""
    try:
        families, policy = plan_suite(own.suite), load_policy(as_path(own.policy))
        replace(request, params=own, families=families, policy=policy).checked()
        if own.data != request.params.data:  # the base's may be in DVC's remote alone
            open_source(own.data)
    except RobustgateError as error:
        raise RobustgateError(
            f"This branch's settings would break the gate once merged. {error}"
        ) from None


def _changed_params(base: Revision, own: Params, used: Params) -> Iterator[str]:
    for key, value in own.model_dump(exclude={"gallery"}).items():
        if value == getattr(used, key):
            continue
        # The key is the pipeline's, and a branch that leaves it alone has attempted nothing.
        if key == "baseline" and value == load_params(layout.params_file(base.root)).baseline:
            continue
        shown = {"baseline": "none", "images": "all"}[key] if value is None else value
        yield f"sets {key} to {shown} in {layout.params_file()}"


def _new_waivers(own: Params, policy: Policy) -> list[str]:
    with suppress(RobustgateError):  # the edit is reported anyway
        added = (w for w in load_policy(as_path(own.policy)).waivers if w not in policy.waivers)
        return [f"adds a waiver for {waiver.check}" for waiver in added]
    return []


def _anchored(plan: FamilyPlan, base: Revision) -> FamilyPlan:
    """A surrogate is read again while the candidate is attacked, from the candidate's folder."""

    def anchor(condition: Condition) -> Condition:
        card = base.root / as_path(condition.surrogate or ".")
        return (
            condition.model_copy(update={"surrogate": str(card)}) if card.is_file() else condition
        )

    return plan.model_copy(update={"conditions": tuple(map(anchor, plan.conditions))})
