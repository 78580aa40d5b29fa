"""Who is at work, and on which commit, for the record in MLflow."""

import getpass
import os
from pathlib import Path

from robustgate.project.git import ask_git

COMMIT_TAG = "mlflow.source.git.commit"

# GitHub Actions (whoever started this attempt, else the run), GitLab, Azure, Buildkite, CircleCI
# and Jenkins.
_CI_ACTORS = (
    *("GITHUB_TRIGGERING_ACTOR", "GITHUB_ACTOR", "GITLAB_USER_LOGIN", "BUILD_REQUESTEDFOR"),
    *("BUILDKITE_BUILD_CREATOR", "CIRCLE_USERNAME", "BUILD_USER_ID"),
)


def actor(root: Path) -> str:
    """CI comes first, since its git user is often a bot that everyone shares."""
    for variable in _CI_ACTORS:
        if os.environ.get(variable):
            return f"{os.environ[variable]} (CI)"
    name = ask_git(root, "config", "user.name") or ask_git(root, "config", "user.email")
    try:
        return os.fsencode(name).decode(errors="replace") or getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return f"user {os.getuid()}"


def git_tags(root: Path) -> dict[str, str]:
    """The commit, and whether tracked files differ from it. Nothing before the first commit."""
    commit = ask_git(root, "rev-parse", "--verify", "HEAD")
    if not commit:
        return {}
    # dvc.lock changes while the pipeline runs, so it says nothing about the inputs.
    dirty = ask_git(root, "status", "--porcelain", "--untracked-files=no", ".", ":!*dvc.lock")
    return {COMMIT_TAG: commit, "mlflow.source.git.dirty": str(bool(dirty)).lower()}
