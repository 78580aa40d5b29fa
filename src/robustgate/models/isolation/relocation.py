"""Keeping a model of another revision away from the working tree's files."""

import json
import os
import sys
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from importlib import metadata
from importlib.machinery import ModuleSpec
from importlib.util import spec_from_file_location
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from robustgate.errors import RobustgateError
from robustgate.models.isolation.imports import is_library
from robustgate.storage.files import digest, sha256_of


class UnprovenError(RobustgateError):
    """A model depends on something that its commit does not fix."""


def content_hash(path: Path) -> str | None:
    """Of a file's bytes, or of the names in a folder. None if there is neither."""
    if path.is_dir():
        return digest(sorted({entry.name for entry in path.iterdir()} - {"__pycache__"}))
    return sha256_of(path) if path.is_file() else None


@dataclass(frozen=True)
class Relocation:
    """Both paths are resolved. A link from the copy to the same place in the tree is trusted."""

    tree: Path  # the top of the working tree
    copy: Path  # the same folder, as the other revision has it
    mirror: Path | None = None  # stands for the file system's root, around the copy

    def original(self, path: Path) -> Path:
        """Where a path leads, with a place in the mirror given as the one that it stands for."""
        found = path.resolve()
        if self.mirror and self.mirror in found.parents:
            return Path(self.tree.anchor, found.relative_to(self.mirror))
        return found

    def require_inside(self, path: Path) -> None:
        """Refuse a file of the user's that is outside the repository."""
        real = self.original(path)
        if real.is_relative_to(self.tree) or real.is_relative_to(self.copy) or not real.is_file():
            return
        is_installed = is_library(real) or {"site-packages", "dist-packages"} & set(real.parts)
        if not (is_installed or self.is_installed_from_tree(path)):
            raise UnprovenError(
                f"The model reads {real}, which is outside the repository, and so may have "
                "changed since. Commit it, or if it holds the weights, name it as the card's "
                f"weights and pin it with `sha256: {sha256_of(real)}`."
            )

    def is_installed_from_tree(self, path: Path) -> bool:
        return path in self._installed

    def _moved(self, path: str) -> str:
        """The copy's counterpart of a path that leads into the working tree, else the path."""
        inside = self._way_in(Path(path).absolute())
        return path if inside is None else str(self.copy / inside)

    def require_own(self, path: Path, *, contents: bool = True) -> None:
        """Refuse what comes from the working tree, unless the revision has the very same."""
        if self.is_installed_from_tree(path):
            self._require_installed_alike(path)
        inside = self._way_in(path)
        if inside is None:
            return
        state = content_hash if contents else os.path.exists
        if state(self.tree / inside) != state(self.copy / inside):
            raise RobustgateError(
                f"The model reaches {inside.as_posix()} in the working folder, where it is not as "
                "this revision has it. Commit it, and reach it by relative paths and links."
            )

    def enter(self) -> None:
        """Point this process's imports and environment at the copy, for good."""
        self.require_own(self.copy)  # reads pip's records now, and not in the midst of an import
        for variable, value in os.environ.items():
            os.environ[variable] = os.pathsep.join(
                map(self._moved_if_there, value.split(os.pathsep))
            )
        sys.path[:] = map(self._moved, sys.path)
        sys.meta_path.insert(0, self)

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        """An editable install has a finder of its own, and code may add to `sys.path`."""
        others = (finder for finder in sys.meta_path if finder is not self)
        spec = next(filter(None, (other.find_spec(name, path, target) for other in others)), None)
        if spec is None or not (spec.has_location and spec.origin):
            return spec
        moved = self._moved_if_there(spec.origin)
        if moved == spec.origin:
            self.require_own(Path(spec.origin).absolute())
            return spec
        return spec_from_file_location(name, moved)

    def _moved_if_there(self, text: str) -> str:
        with suppress(OSError):  # a variable may hold anything
            if Path(text).is_absolute() and Path(self._moved(text)).exists():
                return self._moved(text)
        return text

    def _way_in(self, path: Path) -> Path | None:
        """Where a path enters the working tree, whose own links are the branch's to change."""
        here = Path(path.anchor)
        for position, part in enumerate(path.parts[1:], start=2):
            here = here.parent if part == ".." else here / part
            rest = path.parts[position:]
            if here.is_symlink() and here.exists():
                return self._way_in(here.parent.joinpath(here.readlink(), *rest))
            end = Path(os.path.normpath(here.joinpath(*rest))) if here == self.tree else None
            if end and end.is_relative_to(self.tree) and not end.is_relative_to(self.copy):
                return None if is_library(end) else end.relative_to(self.tree)
        return None

    @cached_property
    def _installed(self) -> dict[Path, tuple[Path, Path]]:
        """Each file that pip copied from the tree: its folder or wheel there, and its own name."""
        from urllib.request import url2pathname

        found = {}
        for package in metadata.distributions():
            origin = json.loads(package.read_text("direct_url.json") or "{}")
            address = urlsplit(origin.get("url", ""))
            if address.scheme != "file" or origin.get("dir_info", {}).get("editable"):
                continue
            inside = self._way_in(Path(url2pathname(address.path)))
            for file in package.files or () if inside and package.name != "robustgate" else ():
                if file.suffix != ".pyc" and not file.parts[0].endswith(".dist-info"):
                    found[Path(file.locate())] = Path(str(inside)), Path(file)
        return found

    def _require_installed_alike(self, path: Path) -> None:
        source, name = self._installed[path]
        if (self.tree / source).is_file():
            self.require_own(self.tree / source)
        elif content_hash(path) not in (
            content_hash(self.copy / source / folder / name) for folder in (".", "src")
        ):
            raise RobustgateError(
                f"{name.as_posix()} is installed from the working folder, and is not as this "
                f"revision has it. Install it with pip install -e {source.as_posix()}."
            )
