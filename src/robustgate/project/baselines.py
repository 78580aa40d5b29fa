"""What a candidate is held to: the model that ships, and the anchor."""

import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import chain
from pathlib import Path

from filelock import FileLock

from robustgate.errors import RobustgateError
from robustgate.models.declarations import Declaration, declare
from robustgate.models.model import load_model
from robustgate.project.dvc_status import model_files
from robustgate.project.git import ask_git, find_commit
from robustgate.project.ownership import require_own_name
from robustgate.project.project import Project
from robustgate.project.revision import history
from robustgate.project.revision.checkout import open_revision
from robustgate.registry.addresses import URI_VARIABLE, find_store
from robustgate.spec.config import as_path
from robustgate.spec.params import CHAMPION, FIRST, SHIPPED
from robustgate.storage.cache.in_use import cache_entry
from robustgate.storage.cache.writing import is_intact, sign_folder
from robustgate.storage.files import digest, write_text
from robustgate.versions import export_version

_FIRST_HINT = f"If nothing has shipped yet, set `baseline: {FIRST}`."
_ANCHOR_HINT = (
    "To hold models to a later one, write `anchor: git:COMMIT` or `anchor: models:/NAME/3` in {}."
)


def declare_baseline(project: Project, candidate: Declaration) -> Declaration | None:
    """A first release is its own baseline: `candidate` itself is returned."""
    baseline = project.params.baseline
    if baseline is None:
        return None
    if not asks_for_what_ships(project):
        return _declare(project, baseline)
    has_champion, first = _releases(project, project.model_name)
    if has_champion and _is_the_teams_champion(project, candidate):
        return candidate
    if has_champion:
        return _for_the_runtime(project, _declare(project, CHAMPION))
    with _explained("The model before this one cannot be loaded.", _FIRST_HINT):
        for name in chain(_earlier_commits(project, candidate), [first] if first else []):
            earlier = _declare(project, name)
            if _fingerprint(earlier) != _fingerprint(candidate):
                return _for_the_runtime(project, earlier)
    if baseline != FIRST and not first:
        _require_no_other_release(project)
    return candidate


def is_first_release(models: Mapping[str, Declaration]) -> bool:
    return models.get("baseline") is models["candidate"]


def declare_anchor(project: Project, models: Mapping[str, Declaration]) -> Declaration | None:
    """The policy's. By default the first release, where that is neither of `models`."""
    policy, baseline = project.policy, models.get("baseline")
    if policy.anchor:
        return _declare(project, policy.named_anchor) if policy.named_anchor else None
    if not (baseline and policy.has_margins_for_an_anchor) or is_first_release(models):
        return None
    hint = _ANCHOR_HINT.format(project.policy_file)
    with _explained("The anchor, which is the first release, cannot be loaded.", hint):
        name = _first_release(project, baseline)
        anchor = _declare(project, name) if name else None
        if anchor is None or _fingerprint(anchor) in map(_fingerprint, models.values()):
            return None
    return _for_the_runtime(project, anchor)


def asks_for_what_ships(project: Project) -> bool:
    """A card that is its own baseline would pass whatever became of it, so it asks that too."""
    params = project.params
    if project.revision or params.baseline is None:
        return False
    model, baseline = (project.root / as_path(name) for name in (params.model, params.baseline))
    return params.baseline in (SHIPPED, FIRST) or model.resolve() == baseline.resolve()


def _earlier_commits(project: Project, candidate: Declaration) -> Iterator[str]:
    params, root = project.params, project.root.resolve()
    built = load_model(candidate).info if candidate.has_factory else None
    files = model_files(candidate, built)
    for commit, then in history.earlier_commits(root, project.params_file, params, files):
        if params.baseline == FIRST != then.baseline:
            break  # a person has said that nothing before this has shipped
        if params.baseline not in (SHIPPED, FIRST) and then.model != params.model:
            break  # a person has named this card as both the model and the baseline
        yield f"git:{commit[:12]}"


def _first_release(project: Project, baseline: Declaration) -> str | None:
    """From where the baseline comes. A baseline that is a card stays put, and needs no anchor."""
    if project.revision:
        base = project.revision.commit
        first = history.first_commit(project.home, project.params_file, base)
        return f"git:{first[:12]}" if first and first != base else None
    if not baseline.label:
        return None
    named = str(project.params.baseline)
    if not named.startswith("git:"):
        name = baseline.card.name if named.startswith("models:") else project.model_name
        _, registered = _releases(project, name)
        if registered or named.startswith("models:"):
            return registered
    head = ask_git(project.home, "rev-parse", "--verify", "HEAD")
    first = head and history.first_commit(project.home, project.params_file, head)
    return f"git:{first[:12]}" if first else None


def _releases(project: Project, name: str) -> tuple[bool, str | None]:
    """Whether the store has a champion, and the URI of its first release."""
    place = find_store(project.home)
    if isinstance(place, Path) and not place.exists():  # MLflow takes seconds to import
        return False, None
    from robustgate.registry.baseline import read_releases
    from robustgate.registry.store import EmptyStoreError

    with suppress(EmptyStoreError), project.open_store() as store:
        require_own_name(project, store, name)
        return read_releases(store, name, declared_only=project.params.baseline == FIRST)
    return False, None


def _is_the_teams_champion(project: Project, candidate: Declaration) -> bool:
    """The champion from before robustgate is a first release, under the card that it first got."""
    if not candidate.logged:
        return False
    from robustgate.registry.baseline import is_first_champion

    with project.open_store() as store:
        return is_first_champion(store, candidate)


def _require_no_other_release(project: Project) -> None:
    """A card with a new `name` must not pass for a first release. A server has other projects."""
    place = find_store(project.home)
    if not (isinstance(place, Path) and place.exists()) or os.environ.get(URI_VARIABLE, "").strip():
        return
    from robustgate.registry.baseline import released_names
    from robustgate.registry.store import EmptyStoreError

    own = project.model_name
    with suppress(EmptyStoreError), project.open_store() as store:
        if others := [name for name in released_names(store) if name != own]:
            raise RobustgateError(
                f"'{own}' has no release, but this project has released "
                f"'{others[0]}'. To compare with that, write `name: {others[0]}` in the card. If "
                f"this is another model altogether, set `baseline: {FIRST}`."
            )


def _declare(project: Project, name: str) -> Declaration:
    if name.startswith("git:"):
        return _declare_at(project.home, name.removeprefix("git:"))
    if name != CHAMPION and not name.startswith("models:"):
        return project.declare(name)
    from robustgate.registry.baseline import declare_version
    from robustgate.registry.references import parse_uri

    model, which = (project.model_name, CHAMPION) if name == CHAMPION else parse_uri(name)
    with project.open_store() as store:
        if name == CHAMPION:
            require_own_name(project, store, model)
        return declare_version(store, model, which)


def _for_the_runtime(project: Project, stored: Declaration) -> Declaration:
    """A stored copy is an ONNX file, with the torch model that it was exported from as its twin."""
    if project.params.runtime == "torch" and stored.twin:
        return stored.twin.model_copy(update={"label": stored.label})
    return stored


def _fingerprint(model: Declaration) -> str:
    return load_model(model).info.fingerprint


@contextmanager
def _explained(failure: str, remedy: str) -> Iterator[None]:
    try:
        yield
    except RobustgateError as error:
        raise RobustgateError(f"{failure} {error} {remedy}") from None


def _declare_at(root: Path, ref: str) -> Declaration:
    """The model that a commit declares, kept whole in the cache, since its checkout is not kept."""
    from robustgate.models.bundle import CARD, write_bundle

    folder = cache_entry("revisions", digest(find_commit(root, ref), str(root), export_version()))
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{folder}.lock"):  # another run may want the same one
        if not is_intact(folder):
            shutil.rmtree(folder, ignore_errors=True)
            with open_revision(root, ref) as revision, revision.named_in_errors():
                base = Project(revision.root, revision)
                model = base.load_model(base.declare(base.params.model))
                write_bundle(model, folder)
            write_text(folder / "title.txt", model.info.title)
            sign_folder(folder)
    title = (folder / "title.txt").read_text(encoding="utf-8")
    return declare(str(folder / CARD)).model_copy(update={"label": f"{title} at git:{ref}"})
