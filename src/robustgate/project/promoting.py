"""`promote`, `rollback` and `history`, with what they leave unsaid taken from the project."""

import re

from robustgate.errors import RobustgateError
from robustgate.project import layout
from robustgate.project.identity import actor
from robustgate.project.layout import REPRO
from robustgate.registry import promotion
from robustgate.registry.history import History, read_history
from robustgate.registry.ledger import Change
from robustgate.registry.promotion import Request
from robustgate.registry.references import Reference, parse_uri, resolve, uri_of
from robustgate.registry.store import open_store
from robustgate.registry.versions import version_of
from robustgate.results.provenance import Provenance
from robustgate.results.results import PROVENANCE
from robustgate.spec.cards import Card
from robustgate.spec.config import as_path, load_yaml
from robustgate.spec.declarations import declare
from robustgate.spec.models import Model
from robustgate.spec.params import load_params


def promote(
    which: str | None, name: str | None, reason: str | None, *, first: bool, force: bool
) -> str:
    """Promote a version's number or URI, else the project's candidate. Returns what to say."""
    request = Request(actor(), reason, first=first, force=force)
    if which is None:
        return _promote_candidate(name, request)
    reference = _reference(which, name)
    with open_store(layout.home(), create=False) as store:
        version = resolve(store, reference)
        return _announcement(uri_of(version), promotion.promote(store, version, request))


def rollback(name: str | None, reason: str | None) -> str:
    name, request = name or _project_name(), Request(actor(), reason)
    with open_store(layout.home(), create=False) as store:
        change = promotion.rollback(store, name, request)
    return _announcement(f"models:/{name}/{change.version}", change)


def history(name: str | None) -> History:
    name = name or _project_name()
    with open_store(layout.home(), create=False) as store:
        return read_history(store, name)


def _promote_candidate(name: str | None, request: Request) -> str:
    from robustgate.project.freshness import current_verdict

    model = _measured_candidate()
    _require_agreement(name, model.name, "the project's candidate")
    with open_store(layout.home(), create=False) as store:
        if (version := version_of(store, model)) is None:
            raise RobustgateError(f"{model.title} is not registered at {store.address}. {REPRO}")
        # Before the verdict: once the candidate is the champion, `baseline: champion` has changed.
        if promotion.is_champion(store, version):
            return _announcement(uri_of(version), None)
    verdict = None if request.force else current_verdict()  # which may open the store itself
    with open_store(layout.home(), create=False) as store:
        return _announcement(uri_of(version), promotion.promote(store, version, request, verdict))


def _measured_candidate() -> Model:
    declared = declare(_project_model("name a version, as in models:/NAME/3"))
    model = Provenance.read(layout.output("candidate", "results") / PROVENANCE, REPRO).model
    if model.card_sha256 != declared.sha256:
        raise RobustgateError(f"{declared.origin} has changed since it was measured. {REPRO}")
    return model


def _reference(which: str, name: str | None) -> Reference:
    if number := re.fullmatch(r"[vV]?([0-9]{1,9})", which):
        return Reference(name or _project_name(), int(number[1]))
    if not which.startswith("models:"):
        raise RobustgateError(
            f"'{which}' is not a version. Write a number from robustgate history, such as 3, "
            "or a URI, such as models:/NAME/3."
        )
    reference = parse_uri(which)
    _require_agreement(name, reference.name, which)
    return reference


def _require_agreement(given: str | None, actual: str, subject: str) -> None:
    if given not in (None, actual):
        raise RobustgateError(
            f"--name is '{given}', but {subject} is a version of '{actual}'. Leave --name out."
        )


def _project_name() -> str:
    """From the card alone, since an urgent rollback should not have to fetch weights."""
    model = _project_model("name the registered model with --name")
    path = as_path(model)
    return (load_yaml(path, Card, "model card") if path.is_file() else declare(model).card).name


def _project_model(alternative: str) -> str:
    if not layout.PARAMS.exists():
        raise RobustgateError(
            f"There is no {layout.PARAMS} here. Run this at the project's root, or {alternative}."
        )
    return load_params(layout.PARAMS).model


def _announcement(uri: str, change: Change | None) -> str:
    if change is None:
        return f"{uri} is already the champion."
    again = " again" if change.action == "rollback" else ""
    instead = f", in place of version {change.previous}" if change.previous else ""
    return f"{uri} is the champion{again}{instead}."
