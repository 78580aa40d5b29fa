"""`promote`, `rollback` and `history`, with what they leave unsaid taken from the project."""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from robustgate.errors import RobustgateError, listing
from robustgate.gates.verdict import Verdict
from robustgate.models.isolation.file_access import changed_files
from robustgate.project.authorship import actor
from robustgate.project.baselines import asks_for_what_ships
from robustgate.project.ownership import require_own_name
from robustgate.project.pipeline.outputs import results_folders
from robustgate.project.project import OVERRIDES, Project
from robustgate.registry import promotion
from robustgate.registry.champion import Change
from robustgate.registry.history import History, read_history
from robustgate.registry.promotion import ChangeRequest
from robustgate.registry.references import parse_uri, resolve, uri_of
from robustgate.registry.registration import version_of
from robustgate.registry.store import Store
from robustgate.results.provenance import Provenance
from robustgate.results.results import PROVENANCE
from robustgate.safe_text import printable
from robustgate.spec.models import ModelInfo
from robustgate.spec.params import CHAMPION

if TYPE_CHECKING:
    from mlflow.entities.model_registry import ModelVersion


def promote(
    project: Project,
    which: str | None,
    name: str | None,
    reason: str | None,
    *,
    first: bool,
    force: bool,
) -> str:
    """Promote a version's number or URI, else the project's candidate. Returns what to say."""
    request = ChangeRequest(actor(project.home), reason, first=first, force=force)
    if which is None:
        return _promote_candidate(project, name, request)
    name, number_or_alias = _parse_version(project, which, name)
    is_the_projects = _is_the_projects(project, name)  # which may open the store itself
    with project.open_store() as store:
        version, require_terms = resolve(store, name, number_or_alias), None
        if is_the_projects:
            require_own_name(project, store, name)
            require_terms = partial(_require_own_terms, project)
        change = promotion.promote(store, version, request, require_terms)
        return _announcement(store, version, change)


def rollback(
    project: Project, name: str | None, reason: str | None, say: Callable[[str], None]
) -> None:
    """The rollback counts as finished only once `say` has returned."""
    model, request = name or _project_name(project), ChangeRequest(actor(project.home), reason)

    def report(change: Change) -> None:
        say(
            f"{_announcement(store, resolve(store, model, change.version), change)}\n"
            f"Whatever serves models:/{model}@{CHAMPION} must load it again. If "
            f"{project.params_file} still names version {change.previous}'s model, revert it too."
        )

    with project.open_store() as store:
        if name is None:
            require_own_name(project, store, model)
        promotion.rollback(store, model, request, report)


def history(project: Project, name: str | None) -> History:
    name = name or _project_name(project)
    with project.open_store() as store:
        return read_history(store, name)


def measured_model(project: Project) -> ModelInfo:
    """The candidate of the last `dvc repro`."""
    return Provenance.read(
        results_folders(project)["candidate"] / PROVENANCE, _remedy(project)
    ).model


def _promote_candidate(project: Project, name: str | None, request: ChangeRequest) -> str:
    from robustgate.project.pipeline.staleness import current_verdict

    _require_project(project, "name a version, as in models:/NAME/3")
    model = _unchanged_candidate(project)
    _require_agreement(name, model.name, "the project's candidate")
    with project.open_store() as store:
        require_own_name(project, store, model.name)
        version = version_of(store, model)
        if version is None:
            raise RobustgateError(
                f"{model.title} is not registered at {store.address}. Run robustgate register."
            )
        # Before the verdict: once the candidate is the champion, `baseline: champion` has changed.
        if promotion.is_champion(store, version):
            return _announcement(store, version, None)
    if project.is_trial and not request.force:
        raise RobustgateError(
            f"{OVERRIDES} changes the baseline, policy, suite, photos or seed, and such a verdict "
            f"allows no promotion. Unset it, and run {project.repro_command}."
        )
    current = None if request.force else current_verdict(project)  # which may open the store itself

    def require_current(stored: Verdict, _: Provenance) -> None:
        if current is None or stored.digest() != current.digest():
            raise RobustgateError(
                f"The project's verdict is not the one that MLflow has for {uri_of(version)}, and "
                f"one from dvc exp run does not count. {project.rerun}"
            )

    with project.open_store() as store:
        change = promotion.promote(store, version, request, require_current)
        lines = [_announcement(store, version, change)]
    if not (project.params.baseline == CHAMPION or asks_for_what_ships(project)):
        lines.append(f"Set `baseline: {CHAMPION}` in {project.params_file}, to gate against it.")
    return "\n".join(lines)


def _is_the_projects(project: Project, name: str) -> bool:
    return (project.root / project.params_file).exists() and project.model_name == name


def _require_own_terms(project: Project, verdict: Verdict, provenance: Provenance) -> None:
    """The files may have been edited for one run, or made stricter since the version passed."""
    from robustgate.project.pipeline.staleness import changed_terms

    as_written = replace(project, overrides=dict(project.written_params))
    if changed := changed_terms(as_written, verdict, provenance):
        raise RobustgateError(
            f"The verdict on {verdict.candidate.title} is not under the project's own terms: "
            f"{listing(changed)} differed. Make it the model in {project.params_file}, and run "
            f"{project.repro_command}."
        )


def _unchanged_candidate(project: Project) -> ModelInfo:
    declared, model = project.declare(project.params.model), measured_model(project)
    if model.card_sha256 != declared.sha256 or changed_files(model, project.root):
        raise RobustgateError(
            f"{declared.origin}, as it is now, is not what was last measured. {_remedy(project)}"
        )
    return model


def _remedy(project: Project) -> str:
    return (
        f"Run {project.repro_command} at the project's root. robustgate check "
        "registers no version, but what it has measured is used again."
    )


def _parse_version(project: Project, which: str, name: str | None) -> tuple[str, int | str]:
    if re.fullmatch(r"[vV]?[0-9]{1,9}", which):
        return name or _project_name(project), int(which.lstrip("vV"))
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


def _project_name(project: Project) -> str:
    _require_project(project, "name the registered model with --name")
    return project.model_name


def _require_project(project: Project, alternative: str) -> None:
    if not (project.root / project.params_file).exists():
        raise RobustgateError(
            f"There is no params.yaml here. Run this at the project's root, or {alternative}."
        )


def _announcement(store: Store, version: "ModelVersion", change: Change | None) -> str:
    uri = uri_of(version)
    if change is None:
        return f"{uri} is already the champion."
    again = " again" if change.action == "rollback" else ""
    instead = f", in place of version {change.previous}" if change.previous else ""
    notes = map(printable, promotion.notes_for_servers(store, version.name, change))
    return "\n".join((f"{uri} is the champion{again}{instead}.", *notes))
