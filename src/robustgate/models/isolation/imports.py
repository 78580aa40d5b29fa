"""Finding the module that a `python:` source names, and importing it from its own project."""

import os
import site
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib.machinery import PathFinder, SourceFileLoader
from importlib.util import find_spec
from pathlib import Path
from types import CodeType
from typing import Protocol

from robustgate.errors import RobustgateError
from robustgate.spec.models import Code
from robustgate.storage.files import digest, sha256_of

_STANDARD_LIBRARY = sysconfig.get_path("stdlib")
_SYSTEM = ("/dev", "/etc", "/lib", "/nix", "/proc", "/sys", "/usr/bin", "/usr/lib", "/usr/share")
_active: list[list[Path]] = []  # the folders of each open `project_imports`


class UserCode(Protocol):
    """A `python:` source: a model's factory, or a custom noise."""

    @property
    def source(self) -> str: ...

    @property
    def code(self) -> Code | None: ...


def find_code(source: str, folder: Path, root: Path) -> Code:
    """Look beside the card, in `root`, in its `src`, then among installed packages.

    Nothing is run, so the hash covers only the factory's own module, or its installed package.
    """
    module = source.split(":")[1]
    stem = module.replace(".", "/")
    for home in (folder, Path(), Path("src")):
        for name in (f"{stem}/__init__.py", f"{stem}.py"):
            if (root / home / name).is_file():
                hashes = {name: sha256_of(root / home / name)}
                return Code(folder=home.as_posix(), sha256=digest(hashes))
    files = installed_files(package_of(source), "*.py")
    return Code(folder=None, sha256=digest({name: sha256_of(file) for name, file in files.items()}))


def package_of(source: str) -> str:
    return source.split(":")[1].partition(".")[0]


def package_sha256(package: str) -> str:
    """Of all its files, since a package may hold weights beside its code."""
    return digest({name: sha256_of(file) for name, file in installed_files(package).items()})


def installed_files(package: str, pattern: str = "*") -> dict[str, Path]:
    """Only of a library, since a build notes the user's own files as it reads them."""
    PathFinder.invalidate_caches()
    spec = find_spec(package)
    places = map(Path, spec.submodule_search_locations or [str(spec.origin)]) if spec else ()
    return {
        file.relative_to(place.parent).as_posix(): file
        for place in filter(is_library, places)
        for file in ([place] if place.is_file() else sorted(place.rglob(pattern)))
        if file.is_file() and "__pycache__" not in file.parts
    }


def normalised(name: str) -> Path:
    """Absolute and without `..`. A last part that is a link stays, as DVC knows the file by it."""
    path = Path(name).absolute()
    return path.parent.resolve() / path.name if ".." in path.parts else path


def link_chain(path: Path) -> Iterator[Path]:
    """A file, then each place that its links lead on to."""
    yield (path := path.parent.resolve() / path.name)
    if path.is_symlink() and path.exists():
        yield from link_chain(path.parent / path.readlink())


def is_library(path: Path) -> bool:
    """Whether pip, the system or a model hub put it there. An editable install is the user's."""
    return _is_library_folder(path.absolute().parent) or path in _library_folders()


@cache
def _is_library_folder(folder: Path) -> bool:
    """Cached, since it is asked for each of the thousands of files that torch imports."""
    return any(map(folder.resolve().is_relative_to, _library_folders()))


@cache
def _library_folders() -> list[Path]:
    folders: list[str | Path] = [*site.getsitepackages(), site.getusersitepackages(), *_SYSTEM]
    folders += [_STANDARD_LIBRARY, sysconfig.get_path("scripts"), Path(__file__).parents[2]]
    return [Path(folder).expanduser().resolve() for folder in (*folders, *download_folders())]


@cache
def download_folders() -> list[Path]:
    """Where the hub's client and torch keep what they fetch."""
    caches = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache")
    hubs = {"HF_HOME": "huggingface", "HF_HUB_CACHE": "huggingface", "TORCH_HOME": "torch"}
    return [Path(os.environ.get(key) or caches / name).expanduser() for key, name in hubs.items()]


@contextmanager
def project_imports(own_code: UserCode, root: Path) -> Iterator[None]:
    """Within it, the project's modules come before all but the standard library's.

    They are forgotten afterwards, since the next project may have modules of the same names.
    """
    code = own_code.code
    folders = code.folders(root) if code else []
    if code is None or folders in _active:
        yield
        return
    path, known = sys.path.copy(), set(sys.modules)
    PathFinder.invalidate_caches()
    sys.path[:0] = [_STANDARD_LIBRARY, *map(str, folders)]
    SourceFileLoader.get_code = _compile_afresh  # type: ignore[method-assign, assignment]
    _active.append(folders)
    try:
        _require_own_module(own_code.source, folders)
        yield
    finally:
        _active.pop()
        if not _active:
            del SourceFileLoader.get_code
        own = own_modules().keys() - known
        sys.path[:] = path
        for name in own:
            del sys.modules[name]


def own_modules() -> dict[str, Path]:
    """The file of each loaded module that is no library's, or its folder if it has no file."""
    found = {}
    for name, module in sys.modules.copy().items():
        attributes = getattr(module, "__dict__", {})  # a lazy module would load if it were asked
        place = attributes.get("__file__") or next(iter(attributes.get("__path__") or ()), None)
        if isinstance(place, str) and not is_library(Path(place)) and Path(place).exists():
            found[name] = normalised(place)
    return found


def _require_own_module(source: str, folders: list[Path]) -> None:
    """Python prefers a loaded module, or an installed package to a folder with no __init__.py."""
    package = package_of(source)
    spec = find_spec(package)
    if spec is None:
        raise RobustgateError(
            f"{source}: there is no module {package}. Put it beside its YAML file, or install it."
        )
    found = Path(next(iter(spec.submodule_search_locations or [str(spec.origin)])))
    if folders and found.parent.resolve() != folders[0]:
        raise RobustgateError(
            f"{source}: Python would take {package} from {found}, not from the project. "
            "Rename yours, or add an __init__.py if it is a folder without one."
        )


def _compile_afresh(loader: SourceFileLoader, name: str) -> CodeType | None:
    """Bytecode is matched to its source by size and whole seconds, and so can miss an edit."""
    if is_library(Path(loader.path)):
        return super(SourceFileLoader, loader).get_code(name)
    return loader.source_to_code(loader.get_data(loader.path), loader.path)
