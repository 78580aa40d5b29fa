"""Who is at work, and on which commit, for the record in MLflow."""

import getpass
import os
import subprocess

# GitHub Actions (whoever started this attempt, else the run), GitLab, Azure, Buildkite, CircleCI
# and Jenkins.
_CI_ACTORS = (
    *("GITHUB_TRIGGERING_ACTOR", "GITHUB_ACTOR", "GITLAB_USER_LOGIN", "BUILD_REQUESTEDFOR"),
    *("BUILDKITE_BUILD_CREATOR", "CIRCLE_USERNAME", "BUILD_USER_ID"),
)


def actor() -> str:
    """CI comes first, since its git user is often a bot that everyone shares."""
    for variable in _CI_ACTORS:
        if name := os.environ.get(variable):
            return f"{name} (CI)"
    try:
        return _git("config", "user.name") or _git("config", "user.email") or getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return f"user {os.getuid()}"


def git_tags() -> dict[str, str]:
    """The commit, and whether tracked files differ from it. Nothing before the first commit."""
    if not (commit := _git("rev-parse", "--verify", "HEAD")):
        return {}
    # dvc.lock changes while the pipeline runs, so it says nothing about the inputs.
    changes = _git("status", "--porcelain", "--untracked-files=no", "--", ".", ":!*dvc.lock")
    return {
        "mlflow.source.git.commit": commit,
        "mlflow.source.git.dirty": str(bool(changes)).lower(),
    }


def _git(*arguments: str) -> str:
    try:
        done = subprocess.run(["git", *arguments], capture_output=True, check=False)
    except FileNotFoundError:  # a machine that only serves models needs no git
        return ""
    return done.stdout.decode(errors="replace").strip() if done.returncode == 0 else ""
