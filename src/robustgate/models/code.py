"""Finding the code of a `python:` source, without running it."""

import ast
import json
import site
from collections.abc import Iterator
from importlib import metadata
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path
from sys import stdlib_module_names
from urllib.parse import urlsplit

from robustgate.errors import RobustgateError
from robustgate.spec.models import Code
from robustgate.storage import files

# These are never the project's, even where its folder has something of the same name.
RESERVED = stdlib_module_names | {"robustgate"}


def find_code(source: str, folder: Path, root: Path) -> Code:
    """Look beside the card, in the current folder, in its `src`, then among installed packages."""
    module = source.split(":")[1]
    home = next((place for place in _roots(folder) if _locate(module, root / place)), None)
    roots = [root / place for place in _roots(home or folder)]
    found = project_modules(module, roots) if home else installed_module(source)
    hashes = {
        path.relative_to(place.parent).as_posix(): files.sha256_of(path)
        for place in found
        for path in python_files(place)
    }
    return Code(folder=home and home.as_posix(), sha256=files.digest(hashes))


def project_modules(module: str, roots: list[Path]) -> list[Path]:
    """The top-level modules and packages that `module` is in or imports, however indirectly."""
    found: dict[str, Path] = {}
    wanted = [module]
    while wanted:
        name = wanted.pop()
        if (top := name.partition(".")[0]) in found:
            continue
        if place := next(filter(None, (_locate(name, root) for root in roots)), None):
            found[top] = place
            wanted += [other for path in python_files(place) for other in _imports(path)]
    return list(found.values())


def installed_module(source: str) -> list[Path]:
    top = source.split(":")[1].partition(".")[0]
    PathFinder.invalidate_caches()
    if (spec := find_spec(top)) is None:
        raise RobustgateError(
            f"{source}: there is no module {top}. Put it beside the card, or install it."
        )
    return [Path(place) for place in spec.submodule_search_locations or [str(spec.origin)]]


def installed_from(source: str) -> list[Path]:
    """The local folders that an installed factory's code is in, or was built from."""
    from urllib.request import url2pathname

    places = [place.resolve() for place in installed_module(source) if not is_library(place)]
    for name in metadata.packages_distributions().get(source.split(":")[1].partition(".")[0], ()):
        origin = json.loads(metadata.distribution(name).read_text("direct_url.json") or "{}")
        if "dir_info" in origin:
            places.append(Path(url2pathname(urlsplit(origin["url"]).path)).resolve())
    return places


def python_files(place: Path) -> list[Path]:
    return [place] if place.is_file() else sorted(place.rglob("*.py"))


def is_library(path: Path) -> bool:
    """Whether pip put it there. An editable install's files are the user's own."""
    return any(map(path.is_relative_to, [*site.getsitepackages(), site.getusersitepackages()]))


def _roots(folder: Path) -> list[Path]:
    return list(dict.fromkeys([folder, Path(), Path("src")]))


def _locate(module: str, root: Path) -> Path | None:
    top, *rest = module.split(".")
    if top in RESERVED:
        return None
    if (root / top / "__init__.py").is_file():
        return root / top
    if (root / f"{top}.py").is_file():
        return root / f"{top}.py"
    # A folder with no __init__.py, such as onnx/, is a package only if it has the module wanted.
    inner = root.joinpath(top, *rest)
    if rest and (inner.with_suffix(".py").is_file() or (inner / "__init__.py").is_file()):
        return root / top
    return None


def _imports(path: Path) -> Iterator[str]:
    try:
        tree = ast.parse(path.read_bytes())
    except (SyntaxError, ValueError):  # if the factory needs this file, importing it will say so
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield from (node.module, *(f"{node.module}.{alias.name}" for alias in node.names))
