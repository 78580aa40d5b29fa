"""`promote`, `rollback` and `history`, with what they leave unsaid taken from the project."""

import re
from collections.abc import Callable
from contextlib import AbstractContextManager

from robustgate.errors import RobustgateError
from robustgate.models.declarations import declare
from robustgate.project import layout
from robustgate.project.authorship import actor
from robustgate.project.planning import read_params
from robustgate.registry import promotion
from robustgate.registry.champion import Change
from robustgate.registry.history import History, read_history
from robustgate.registry.promotion import ChangeRequest
from robustgate.registry.references import parse_uri, resolve, uri_of
from robustgate.registry.registration import version_of
from robustgate.registry.store import Store, open_store
from robustgate.results.provenance import Provenance
from robustgate.results.results import PROVENANCE
from robustgate.spec.cards import Card
from robustgate.spec.config import as_path, load_yaml
from robustgate.spec.models import ModelInfo
from robustgate.spec.params import CHAMPION, repro_command


def project_store(*, create: bool = False) -> AbstractContextManager[Store]:
    return open_store(layout.home(), layout.params_file(), create=create)


def promote(
    which: str | None, name: str | None, reason: str | None, *, first: bool, force: bool
) -> str:
    """Promote a version's number or URI, else the project's candidate. Returns what to say."""
    request = ChangeRequest(actor(layout.home()), reason, first=first, force=force)
    if which is None:
        return _promote_candidate(name, request)
    name, number_or_alias = _parse_version(which, name)
    with project_store() as store:
        version = resolve(store, name, number_or_alias)
        return _announcement(uri_of(version), promotion.promote(store, version, request))


def rollback(name: str | None, reason: str | None, say: Callable[[str], None]) -> None:
    """The rollback counts as finished only once `say` has returned."""
    model, request = name or _project_name(), ChangeRequest(actor(layout.home()), reason)

    def report(change: Change) -> None:
        say(
            f"{_announcement(f'models:/{model}/{change.version}', change)}\n"
            f"Whatever serves models:/{model}@{CHAMPION} must load it again. If "
            f"{layout.params_file()} still names version {change.previous}'s model, revert it too."
        )

    with project_store() as store:
        promotion.rollback(store, model, request, report)


def history(name: str | None) -> History:
    name = name or _project_name()
    with project_store() as store:
        return read_history(store, name)


def measured_model() -> ModelInfo:
    """The candidate of the last `dvc repro`."""
    return Provenance.read(layout.output("candidate", "results") / PROVENANCE, _remedy()).model


def _promote_candidate(name: str | None, request: ChangeRequest) -> str:
    from robustgate.project.pipeline.freshness import current_verdict

    _require_project("name a version, as in models:/NAME/3")
    params = read_params()
    model = _unchanged_candidate(params.model)
    _require_agreement(name, model.name, "the project's candidate")
    with project_store() as store:
        version = version_of(store, model)
        if version is None:
            raise RobustgateError(
                f"{model.title} is not registered at {store.address}. Run robustgate register."
            )
        # Before the verdict: once the candidate is the champion, `baseline: champion` has changed.
        if promotion.is_champion(store, version):
            return _announcement(uri_of(version), None)
    verdict = None if request.force else current_verdict()  # which may open the store itself
    with project_store() as store:
        change = promotion.promote(store, version, request, verdict)
    lines = [_announcement(uri_of(version), change)]
    if params.baseline != CHAMPION:
        lines.append(f"Set `baseline: {CHAMPION}` in {layout.params_file()}, to gate against it.")
    return "\n".join(lines)


def _unchanged_candidate(card: str) -> ModelInfo:
    declared, model = declare(card), measured_model()
    if model.card_sha256 != declared.sha256:
        raise RobustgateError(
            f"{declared.origin}, as it is now, is not what was last measured. {_remedy()}"
        )
    return model


def _remedy() -> str:
    return (
        f"Run {repro_command(layout.params_file())} at the project's root. A version needs the "
        "whole suite, where robustgate check stops early; what that has measured is used again."
    )


def _parse_version(which: str, name: str | None) -> tuple[str, int | str]:
    if re.fullmatch(r"[vV]?[0-9]{1,9}", which):
        return name or _project_name(), int(which.lstrip("vV"))
    if not which.startswith("models:"):
        raise RobustgateError(
            f"'{which}' is not a version. Write a number from robustgate history, such as 3, "
            "or a URI, such as models:/NAME/3."
        )
    named, number_or_alias = parse_uri(which)
    _require_agreement(name, named, which)
    return named, number_or_alias


def _require_agreement(given: str | None, actual: str, subject: str) -> None:
    if given not in (None, actual):
        raise RobustgateError(
            f"--name is '{given}', but {subject} is a version of '{actual}'. Leave --name out."
        )


def _project_name() -> str:
    """From the card alone, since an urgent rollback should not have to fetch weights."""
    _require_project("name the registered model with --name")
    model = read_params().model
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
