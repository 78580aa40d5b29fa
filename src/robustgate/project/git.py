"""Running git, and finding the commit that a ref names."""

import os
import re
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from robustgate.errors import RobustgateError
from robustgate.storage.credentials import hide_in_message


def git(folder: Path, *arguments: str, env: Mapping[str, str] | None = None, feed: str = "") -> str:
    return os.fsdecode(git_bytes(folder, *arguments, env=env, feed=feed)).removesuffix("\n")


def git_bytes(
    folder: Path, *arguments: str, env: Mapping[str, str] | None = None, feed: str = ""
) -> bytes:
    settings = {"GIT_TERMINAL_PROMPT": "0", "GIT_LITERAL_PATHSPECS": "1", **(env or {})}
    try:
        done = subprocess.run(
            ["git", *arguments],
            cwd=folder,
            env=os.environ | settings,
            input=os.fsencode(feed),
            capture_output=True,
            check=False,
        )
    except FileNotFoundError:
        raise RobustgateError("git is not installed. Install it, and run again.") from None
    if done.returncode:
        lines = os.fsdecode(done.stderr).strip().splitlines() or ["no message"]
        cause = next((line for line in lines if line.startswith("fatal: ")), lines[0])
        cause = hide_in_message(cause.removeprefix("fatal: ").rstrip("."))
        raise RobustgateError(f"git failed: {cause}.")
    return done.stdout


def ask_git(folder: Path, *arguments: str) -> str:
    """For a question that may have no answer: empty if git fails or is absent. Paths are globs."""
    with suppress(RobustgateError):
        return git(folder, *arguments, env={"GIT_LITERAL_PATHSPECS": "0"})
    return ""


def git_paths(folder: Path, *arguments: str, env: Mapping[str, str] | None = None) -> list[str]:
    """The output of a command that lists paths."""
    return git(folder, arguments[0], "-z", *arguments[1:], env=env).split("\0")[:-1]


def find_commit(folder: Path, ref: str) -> str:
    """A shallow clone lacks the other branches, so a ref that is not here is fetched."""
    if not re.fullmatch(r"[^-+\s:][^\s:]*", ref):
        raise RobustgateError(f"'{ref}' is not a git ref. Name a branch, such as origin/main.")
    # Branches first, even unfetched ones: git would let a tag of the same name stand in for one.
    places = () if re.match(r"(HEAD|@)([~^@]|$)", ref) else ("remotes", "heads", "remotes/origin")
    for name in (f"refs/{place}/{ref}" for place in places):
        commit = _commit(folder, name)
        if commit:
            return commit
    shallow = git(folder, "rev-parse", "--is-shallow-repository") == "true"
    remote, _, name = ref.partition("/")
    if not name or remote not in git(folder, "remote").split():
        remote, name = "origin", ref
    branch, is_tag = f"refs/heads/{name}", _commit(folder, f"refs/tags/{ref}")
    if is_tag and shallow and git(folder, "ls-remote", remote, branch):
        return _fetch(folder, ref, remote, branch, shallow=True)
    wanted = ref if name == ref else branch
    return _commit(folder, ref) or _fetch(folder, ref, remote, wanted, shallow=shallow)


def require_history(folder: Path, commit: str, purpose: str) -> None:
    """In a shallow clone the oldest commit would pass for the first, so fetch the ones before."""
    if git(folder, "rev-parse", "--is-shallow-repository") != "true":
        return
    try:
        git(folder, "fetch", "--no-tags", "--unshallow", "origin", commit)
    except RobustgateError as error:
        raise RobustgateError(
            f"This clone is shallow, and its history is needed {purpose}. {error} Run git fetch "
            "--unshallow; on GitHub, give actions/checkout `fetch-depth: 0`."
        ) from None


def _commit(folder: Path, name: str) -> str:
    return ask_git(folder, "rev-parse", "--verify", f"{name}^{{commit}}")


def _fetch(folder: Path, ref: str, remote: str, name: str, *, shallow: bool) -> str:
    try:
        git(folder, "fetch", "--no-tags", *(["--depth=1"] if shallow else []), remote, name)
        return git(folder, "rev-parse", "--verify", "FETCH_HEAD^{commit}")
    except RobustgateError as error:
        raise RobustgateError(
            f"'{ref}' is not in this clone, and could not be fetched: {error} "
            "Check its name, or fetch it first."
        ) from None
