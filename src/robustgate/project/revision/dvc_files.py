"""Asking DVC which files it tracks."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from robustgate.errors import RobustgateError, gist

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


@contextmanager
def dvc_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # DVC passes on whatever a remote's library raises
        raise RobustgateError(
            f"DVC could not fetch {path} ({gist(error)}). Run dvc push from that branch, and "
            "check that this machine can reach the remote."
        ) from None
