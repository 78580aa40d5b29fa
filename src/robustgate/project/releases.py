"""`promote`, `rollback` and `history`, with what they leave unsaid taken from the project."""

import re

from robustgate.errors import RobustgateError
from robustgate.models.declarations import declare
from robustgate.project import layout
from robustgate.project.authorship import actor
from robustgate.registry import promotion
from robustgate.registry.champion import Change
from robustgate.registry.history import History, read_history
from robustgate.registry.promotion import Request
from robustgate.registry.references import Reference, parse_uri, resolve, uri_of
from robustgate.registry.registration import version_of
from robustgate.registry.store import open_store
from robustgate.results.provenance import Provenance
from robustgate.results.results import PROVENANCE
from robustgate.spec.cards import Card
from robustgate.spec.config import as_path, load_yaml
from robustgate.spec.models import ModelInfo
from robustgate.spec.params import CHAMPION, load_params

_MEASURE = (
    "Run dvc repro at the project's root. A version needs the whole suite, where robustgate check "
    "stops early; what that has measured is used again."
)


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
    return (
        f"{_announcement(f'models:/{name}/{change.version}', change)}\n"
        f"Whatever serves models:/{name}@{CHAMPION} must load it again. If params.yaml still names "
        f"version {change.previous}'s model, revert that too."
    )


def history(name: str | None) -> History:
    name = name or _project_name()
    with open_store(layout.home(), create=False) as store:
        return read_history(store, name)


def measured_model() -> ModelInfo:
    """The candidate of the last `dvc repro`."""
    return Provenance.read(layout.output("candidate", "results") / PROVENANCE, _MEASURE).model


def _promote_candidate(name: str | None, request: Request) -> str:
    from robustgate.project.pipeline.freshness import current_verdict
    from robustgate.project.planning import read_params

    _require_project("name a version, as in models:/NAME/3")
    params = read_params()
    model = _unchanged_candidate(params.model)
    _require_agreement(name, model.name, "the project's candidate")
    with open_store(layout.home(), create=False) as store:
        if (version := version_of(store, model)) is None:
            raise RobustgateError(
                f"{model.title} is not registered at {store.address}. Run robustgate register."
            )
        # Before the verdict: once the candidate is the champion, `baseline: champion` has changed.
        if promotion.is_champion(store, version):
            return _announcement(uri_of(version), None)
    verdict = None if request.force else current_verdict()  # which may open the store itself
    with open_store(layout.home(), create=False) as store:
        change = promotion.promote(store, version, request, verdict)
    lines = [_announcement(uri_of(version), change)]
    if params.baseline != CHAMPION:
        lines.append(f"Set `baseline: {CHAMPION}` in params.yaml, to gate the next one against it.")
    return "\n".join(lines)


def _unchanged_candidate(card: str) -> ModelInfo:
    declared, model = declare(card), measured_model()
    if model.card_sha256 != declared.sha256:
        raise RobustgateError(
            f"{declared.origin}, as it is now, is not what dvc repro last measured. {_MEASURE}"
        )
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
    _require_project("name the registered model with --name")
    model = load_params(layout.params_file()).model
    path = as_path(model)
    return (load_yaml(path, Card, "model card") if path.is_file() else declare(model).card).name


def _require_project(alternative: str) -> None:
    if not layout.params_file().exists():
        raise RobustgateError(
            f"There is no params.yaml here. Run this at the project's root, or {alternative}."
        )


def _announcement(uri: str, change: Change | None) -> str:
    if change is None:
        return f"{uri} is already the champion."
    again = " again" if change.action == "rollback" else ""
    instead = f", in place of version {change.previous}" if change.previous else ""
    return f"{uri} is the champion{again}{instead}."
