"""The commits in which a project had a model: the first, and those before the present one."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from robustgate.data.sources import SAMPLE
from robustgate.errors import RobustgateError
from robustgate.project.git import ask_git, git, git_bytes, git_paths, require_history
from robustgate.spec.cards import Card
from robustgate.spec.config import R, as_path, load_yaml
from robustgate.spec.params import Params

_PURPOSE = "to find the models that came before this one"


def first_commit(root: Path, params_file: Path, head: str) -> str | None:
    """The oldest ancestor of `head` that has a model for the user's own photos."""
    require_history(root, head, _PURPOSE)
    for start in _commits(root, head, [params_file.as_posix()])[-1:]:
        since = git(root, "rev-list", "--first-parent", f"{start}..{head}", "--", ".").split()
        for commit in (start, *reversed(since)):
            params = _params_at(root, params_file, commit)
            if params and params.data != SAMPLE:
                return commit
    return None


def earlier_commits(
    root: Path, params_file: Path, params: Params, files: Iterable[Path]
) -> Iterator[tuple[str, Params]]:
    """Newest first, those whose model may be another than the one that `files` make up now."""
    head = ask_git(root, "rev-parse", "--verify", "HEAD")
    if not head:
        return
    paths = _tracked_as(root, files)

    def candidates() -> Iterator[str]:
        yield head
        require_history(root, head, _PURPOSE)
        for change in _commits(root, head, [params_file.as_posix(), *paths]):
            yield from ask_git(root, "rev-parse", "--verify", f"{change}^").split()

    for commit in candidates():
        then = _params_at(root, params_file, commit)
        if then is None or (then.data == SAMPLE) != (params.data == SAMPLE):
            continue
        edited = paths and git_paths(root, "diff", "--name-only", commit, "--", *paths)
        if edited or then.model != params.model:
            yield commit, then


def _params_at(root: Path, params_file: Path, commit: str) -> Params | None:
    """None if they or their card are missing or unfinished, since that cannot have shipped."""
    with TemporaryDirectory() as scratch:

        def copy(name: str) -> Path | None:
            if not git(root, "ls-tree", commit, "--", name):
                return None
            path = Path(scratch, "copy.yaml")
            path.write_bytes(git_bytes(root, "cat-file", "blob", f"{commit}:./{name}"))
            return path

        params = _read(copy(params_file.as_posix()), Params)
        if params is None or as_path(params.model).suffix.lower() not in (".yaml", ".yml"):
            return params
        card = (root / as_path(params.model)).resolve()
        if not card.is_relative_to(_top(root)):
            return params
        copied = copy(Path(os.path.relpath(card, root)).as_posix())  # DVC may hold it instead
        return params if copied is None or _read(copied, Card) else None


def _read(path: Path | None, record: type[R]) -> R | None:
    with suppress(RobustgateError):
        return load_yaml(path, record, "file") if path else None
    return None


def _top(root: Path) -> Path:
    return Path(git(root, "rev-parse", "--show-toplevel")).resolve()


def _commits(root: Path, head: str, paths: list[str]) -> list[str]:
    return git(root, "rev-list", "--first-parent", head, "--", *paths).split()


def _tracked_as(root: Path, files: Iterable[Path]) -> list[str]:
    """The paths by which git would see these files change: their own, or DVC's records of them."""
    top = _top(root)
    inside = {file for file in files if file.is_relative_to(top)}
    locks = [top / name for name in git_paths(top, "ls-files") if Path(name).name == "dvc.lock"]
    paths = set(inside)
    for file in inside:
        places = [place for place in (file, *file.parents) if top in place.parents]
        paths |= {Path(f"{place}.dvc") for place in places}
        for lock in filter(Path.is_file, locks):
            lines = {line.strip(" -") for line in lock.read_text(encoding="utf-8").splitlines()}
            if any(f"path: {os.path.relpath(place, lock.parent)}" in lines for place in places):
                paths.add(lock)
    return sorted(Path(os.path.relpath(path, root)).as_posix() for path in paths)
