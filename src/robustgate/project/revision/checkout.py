"""The project as another commit has it, in a temporary folder that the present branch cannot reach.

What git tracks is checked out. Anything else is brought in only when it is asked for.
"""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Literal

from robustgate.errors import RobustgateError
from robustgate.models.isolation.relocation import Relocation, UnprovenError
from robustgate.project.git import find_commit, git, git_paths
from robustgate.project.revision.dvc_files import (
    dvc_errors,
    dvc_root,
    is_cached,
    open_dvc,
    tracked_hashes,
)

if TYPE_CHECKING:
    from dvc.api import DVCFileSystem

# "untracked" is a file in the working folder that neither git nor DVC vouches for.
Origin = Literal["git", "dvc", "untracked", "outside"]

# A pull request that adds a pin looks the same as one that also replaced the file, so none passes.
_MENDING = (
    " No gate can judge that change, since nothing records what this commit meant. On a base "
    "branch, have an administrator merge it by itself, then update your branch. For an anchor or "
    "a git: baseline, name a commit that has it."
)


@contextmanager
def open_revision(project: Path, ref: str) -> Iterator["Revision"]:
    try:
        top = Path(git(project, "rev-parse", "--show-toplevel")).resolve()
    except RobustgateError as error:
        raise RobustgateError(f"{ref} cannot be read: {error} Run this in a git clone.") from None
    commit = find_commit(top, ref)
    with TemporaryDirectory(prefix="robustgate-") as scratch:
        revision = Revision(ref, commit, project.resolve(), top, Path(scratch).resolve())
        revision.check_out()
        yield revision


@dataclass(frozen=True)
class Revision:
    ref: str
    commit: str
    project: Path
    top: Path  # of the repository, which may hold the project in a subfolder
    scratch: Path
    replaced: set[str] = field(default_factory=set)  # asked for, but other in the working folder
    _origins: dict[Path, Origin] = field(default_factory=dict)

    @property
    def root(self) -> Path:
        return self._mirrored(self.project)

    @cached_property
    def relocation(self) -> Relocation:
        return Relocation(self.top, self._mirrored(self.top), self._mirrored(Path(self.top.anchor)))

    @contextmanager
    def named_in_errors(self) -> Iterator[None]:
        """Errors name the ref, and not its temporary folder, which is gone when they are read."""
        try:
            yield
        except RobustgateError as error:
            message = str(error).replace(f"{self.root}{os.sep}", "")
            if isinstance(error, UnprovenError):
                message += _MENDING
            raise RobustgateError(f"On {self.ref}: {message}") from None

    def check_out(self) -> None:
        self.root.mkdir(parents=True)
        git(self.top, "read-tree", self.commit, env=self._own_index)
        # Large files are fetched only if they turn out to be needed.
        self._write_out(["--all"], GIT_LFS_SKIP_SMUDGE="1")

    def fetch(self, path: Path) -> Origin:
        """Make a file or folder, named from the project's root, what it is at this commit."""
        if path not in self._origins:  # a second look would follow the links that the first made
            self._origins[path] = self._fetch(path)
        return self._origins[path]

    def require_checked_out(self, path: Path) -> None:
        """After `git switch` without `dvc checkout`, a file is still another revision's.

        One that DVC has never seen is the user's newest, and is judged as it is.
        """
        if not (path.is_relative_to(self.top) and dvc_root(path)):
            return
        name, shown = path.relative_to(self.top).as_posix(), os.path.relpath(path)
        with dvc_errors(f"tell which {shown} this branch tracks", "Run dvc pull."):
            ours = tracked_hashes(self._working_dvc, name).get(name)
            if ours is None or ours.fits(path):
                return
            theirs = tracked_hashes(self._dvc, name).get(name)
            is_theirs = theirs is not None and theirs.fits(path)
            if path.is_file() and not (is_theirs or is_cached(path)):
                return
        state = f"still {self.ref}'s file" if is_theirs else "missing or another revision's file"
        raise RobustgateError(
            f"{shown} is {state}, though this branch tracks another with DVC. Run dvc pull, or "
            "dvc checkout."
        )

    def require_own_link_targets(self, paths: Iterable[Path]) -> None:
        """A link may lead from the checkout to the working folder's files, under another name."""
        targets = set()
        for path in paths:
            real = path.resolve()
            names = (Path(os.path.normpath(path)), path.parent.resolve() / path.name)
            if real.is_relative_to(self.top) and self._mirrored(real) not in names:
                # Photos go by their folder, since there may be many. Not so the project's root.
                by_folder = real.is_file() and not self.project.is_relative_to(real.parent)
                targets.add(real.parent if by_folder else real)
        for target in sorted(targets):
            name = Path(os.path.relpath(target, self.project))
            if ".dvc" not in name.parts:  # what is in DVC's cache has been checked by its hash
                self.fetch(name)
            if name.as_posix() in self.replaced:
                raise RobustgateError(
                    f"A link leads to {name} in the working folder, which this branch has changed. "
                    "Name it without the link, or commit the link as a relative one."
                )

    def _fetch(self, path: Path) -> Origin:
        real = self._real(path)
        if not real.is_relative_to(self.top):
            self._link_outside(real)
            return "outside"
        name = real.relative_to(self.top).as_posix()
        if tracked := git_paths(self.top, "ls-files", "--", name, env=self._own_index):
            self._write_out(["--force", "--stdin", "-z"], "\0".join(tracked))
        if git_paths(self.top, "diff", "--name-only", self.commit, "--", name, f"{name}.dvc"):
            self.replaced.add(path.as_posix())
        if self._from_dvc(name, path):
            return "dvc"
        if tracked == [name]:
            return "git"
        self._link_untracked(name)
        return "untracked"

    def _real(self, path: Path) -> Path:
        """Where the path leads, by the revision's own links."""
        if path.is_absolute() and path.resolve().is_relative_to(self.top):
            raise RobustgateError(
                f"{path} is in the working folder, where a branch could change it. "
                "Write it as a path from the project's root."
            )
        return self.relocation.original(self.root / path)

    def _link_outside(self, real: Path) -> None:
        """So that a path such as ../photos still arrives."""
        branch = next((p for p in [*real.parents[::-1], real] if p not in self.top.parents), None)
        if branch is not None:
            self._link(branch)

    def _link_untracked(self, name: str) -> None:
        """Never a file that the present branch has committed."""
        for entry in map(Path, self._untracked):
            if entry.is_relative_to(name):
                self._link(self.top / entry)
            elif Path(name).is_relative_to(entry):
                self._link(self.top / name)

    def _from_dvc(self, name: str, path: Path) -> bool:
        if not self._has_dvc:
            return False
        remedy = "Run dvc push from that branch, and check that this machine can reach the remote."
        with dvc_errors(f"fetch {path}", remedy):
            files = tracked_hashes(self._dvc, name)
            for file, wanted in files.items():
                if wanted.fits(self.top / file):
                    self._link(self.top / file)
                    continue
                if (self.top / file).is_file():
                    self.replaced.add(path.as_posix())
                if not (target := self._mirrored(self.top / file)).exists():
                    target.parent.mkdir(parents=True, exist_ok=True)
                    self._dvc.get_file(f"/{file}", str(target))
                    if target.is_symlink():  # into DVC's cache, which may be in the working folder
                        self._link(target.resolve())
                if not wanted.fits(target):
                    raise RobustgateError(f"what DVC gave for {file} does not have its hash")
        return bool(files)

    @property
    def _has_dvc(self) -> bool:
        return (self._mirrored(self.top) / ".dvc").is_dir() or (self.root / ".dvc").is_dir()

    @cached_property
    def _dvc(self) -> "DVCFileSystem":
        return open_dvc(self.top, self.commit)

    @cached_property
    def _working_dvc(self) -> "DVCFileSystem":
        return open_dvc(self.top, None)

    @cached_property
    def _untracked(self) -> list[str]:
        return git_paths(self.top, "ls-files", "--others", "--directory")

    @property
    def _own_index(self) -> dict[str, str]:
        return {"GIT_INDEX_FILE": str(self.scratch / "index")}

    def _write_out(self, options: list[str], feed: str = "", **env: str) -> None:
        tree = self._mirrored(self.top)
        place = {"GIT_DIR": git(self.top, "rev-parse", "--absolute-git-dir")}
        place["GIT_WORK_TREE"] = str(tree)
        git(tree, "checkout-index", *options, env=self._own_index | place | env, feed=feed)

    def _mirrored(self, path: Path) -> Path:
        return self.scratch / "tree" / path.relative_to(path.anchor)

    def _link(self, real: Path) -> None:
        link = self._mirrored(real)
        if real.exists() and not os.path.lexists(link):
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(real, target_is_directory=real.is_dir())
