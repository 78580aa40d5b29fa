"""Importing a project's code apart from the rest of the process.

A candidate and its baseline often have modules of the same names, from two checkouts, and an
editable install may offer one of them too. Python keeps one module for each name, so each project's
modules are in `sys.modules` only while its code is running.
"""

import pkgutil
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType

from robustgate.models.code import RESERVED, is_library, project_modules


class ProjectImports:
    """A context in which `module`, and whatever else `roots` hold, are imported from there."""

    def __init__(self, module: str, roots: Sequence[Path]) -> None:
        PathFinder.invalidate_caches()
        self._roots = [root.absolute() for root in roots]
        self._homes = {
            found.name: root
            for root in reversed(self._roots)
            for found in pkgutil.iter_modules([str(root)])
            if found.name not in RESERVED
        } | {place.stem: place.parent for place in project_modules(module, self._roots)}
        self.modules: dict[str, ModuleType] = {}

    def __enter__(self) -> None:
        shadowed = [name for name in list(sys.modules) if name.partition(".")[0] in self._homes]
        self._others = {
            name: sys.modules.pop(name) for name in {*shadowed, *self.modules} & sys.modules.keys()
        }
        self._before = set(sys.modules), sys.path.copy(), sys.dont_write_bytecode
        # Bytecode is matched to its source by size and whole seconds, and so can miss an edit.
        sys.dont_write_bytecode = True
        sys.modules.update(self.modules)
        sys.meta_path.insert(0, self)

    def __exit__(self, *error: object) -> None:
        sys.meta_path.remove(self)
        known, sys.path[:], sys.dont_write_bytecode = self._before
        self.modules = {
            name: sys.modules.pop(name) for name in sys.modules.keys() - known if self._owns(name)
        }
        sys.modules.update(self._others)

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name not in self._homes:
            return None
        spec = PathFinder.find_spec(name, [str(self._homes[name])])
        if spec and spec.submodule_search_locations is not None:
            # A package with no __init__.py would otherwise take in its namesakes on sys.path.
            spec.submodule_search_locations = [str(self._homes[name] / name)]
        return spec

    def _owns(self, name: str) -> bool:
        if (top := name.partition(".")[0]) in self._homes or top in RESERVED:
            return top in self._homes
        # The code may have put a folder of the project on sys.path itself.
        spec = getattr(sys.modules[name], "__spec__", None)
        file = Path(spec.origin).absolute() if spec and spec.has_location else None
        return bool(file and any(map(file.is_relative_to, self._roots)) and not is_library(file))
