"""Asking DVC which files it tracks."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from robustgate.errors import RobustgateError, gist, what_to_install

if TYPE_CHECKING:
    from dvc.api import DVCFileSystem


class Hash(NamedTuple):
    algorithm: str
    value: str

    def fits(self, path: Path) -> bool:
        from dvc_data.hashfile.hash import file_md5

        return path.is_file() and file_md5(str(path), name=self.algorithm) == self.value


def open_dvc(top: Path, commit: str | None) -> "DVCFileSystem":
    """At a commit, or else as the working folder's pointers have it."""
    from dvc.api import DVCFileSystem

    return DVCFileSystem(str(top), rev=commit, subrepos=True)


def tracked_hashes(dvc: "DVCFileSystem", name: str) -> dict[str, Hash]:
    """For a file, or each file in a folder, by its path from the top of the repository."""
    try:
        info = dvc.info(f"/{name}")
    except FileNotFoundError:
        return {}
    found = dvc.find(f"/{name}", detail=True) if info["type"] == "directory" else {name: info}
    return {
        file.lstrip("/"): Hash(algorithm, details["dvc_info"][algorithm])
        for file, details in found.items()
        for algorithm in ("md5", "md5-dos2unix")
        if algorithm in details.get("dvc_info", {})
    }


def hash_once_pulled(repo: Any, path: Path, algorithm: str) -> str:
    """Of a file or folder, with what DVC tracks in it and has not pulled filled in."""
    from dvc_data.hashfile.hash import file_md5
    from dvc_data.hashfile.hash_info import HashInfo
    from dvc_data.hashfile.tree import Tree

    root, tree = Path(repo.root_dir), Tree()
    tracked = tracked_hashes(repo.dvcfs.fs, path.relative_to(root).as_posix())
    hashes = {root / file: known.value for file, known in tracked.items()}
    for file in repo.dvcignore.find(repo.fs, str(path)) if path.is_dir() else [str(path)]:
        if Path(file).is_file():
            hashes[Path(file)] = file_md5(file, name=algorithm)
    if path in hashes:
        return hashes[path]
    for file, value in hashes.items():
        tree.add(file.relative_to(path).parts, None, HashInfo(algorithm, value))
    tree.digest(name=algorithm)
    return str(tree.oid)


def is_cached(path: Path) -> bool:
    """Whether DVC's cache has a file with this one's content."""
    from dvc.repo import Repo
    from dvc_data.hashfile.hash import file_md5

    with Repo(str(dvc_root(path))) as repo:
        return bool(repo.cache.local.exists(file_md5(str(path))))


def dvc_root(path: Path) -> Path | None:
    return next((place for place in (path, *path.parents) if (place / ".dvc").is_dir()), None)


@contextmanager
def dvc_errors(task: str, remedy: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # DVC passes on whatever a remote's library raises
        failure = f"DVC could not {task} ({gist(error)}). {remedy}"
        raise RobustgateError(what_to_install(error) or failure) from None
