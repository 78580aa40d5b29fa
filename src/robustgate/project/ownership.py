"""Keeping projects that share an MLflow store from taking over each other's registered model."""

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING

from robustgate.errors import RobustgateError
from robustgate.project.authorship import COMMIT_TAG, git_tags
from robustgate.project.git import ask_git, require_history
from robustgate.project.project import Project
from robustgate.registry.addresses import URI_VARIABLE
from robustgate.storage.files import digest

if TYPE_CHECKING:
    from robustgate.registry.store import Store

_PROJECT_TAG = "robustgate.project"
_FOLDER_TAG = "robustgate.folder"  # from the top of the repository, which may hold several projects


def origin_tags(project: Project) -> dict[str, str]:
    """For a run, to say whose it is."""
    tags = git_tags(project.root) | {_FOLDER_TAG: _folder(project)}
    return tags | ({_PROJECT_TAG: project.params.project} if project.params.project else {})


def require_own_name(project: Project, store: "Store", name: str) -> None:
    """The runs that registered its versions must have the project's id, or one of its commits."""
    if not os.environ.get(URI_VARIABLE, "").strip():  # the store is in the project's folder
        return
    from robustgate.registry.registration import registering_runs

    ours, others = project.params.project, []
    for run in registering_runs(store, name):
        if _is_own(project, run.data.tags):
            return
        others.append(run)
    if not others:
        return
    tags = [run.data.tags for run in others]
    ids = [own[_PROJECT_TAG] for own in tags if _PROJECT_TAG in own]
    owner = ids[0] if ids else f"p{digest(others[-1].info.run_id)[:11]}"
    # Without an id or a commit on either side, nothing suggests that there are two projects.
    if ours != owner and (ours or ids or any(COMMIT_TAG in own for own in tags)):
        raise RobustgateError(
            f"The model '{name}' in MLflow at {store.address} is another project's. Give "
            f"{project.params.model} a `name` of its own. If it is this project's after all, write "
            f"`project: {owner}` in {project.params_file}."
        )


def _is_own(project: Project, tags: Mapping[str, str]) -> bool:
    if project.params.project and _PROJECT_TAG in tags:
        return project.params.project == tags[_PROJECT_TAG]
    same_folder = _FOLDER_TAG not in tags or tags[_FOLDER_TAG] == _folder(project)
    return same_folder and COMMIT_TAG in tags and _has_commit(project, tags[COMMIT_TAG])


def _folder(project: Project) -> str:
    return ask_git(project.home, "rev-parse", "--show-prefix") or "."


def _has_commit(project: Project, commit: str) -> bool:
    def is_here() -> bool:
        return bool(ask_git(project.home, "rev-list", "-1", "--end-of-options", commit, "--"))

    head = ask_git(project.home, "rev-parse", "--verify", "HEAD")
    if head and not is_here():
        require_history(project.home, head, "to tell that the registered model is this project's")
    return is_here()
