"""A user's noise function, in a process of its own.

There, the files that it reads are known, a base revision's function cannot reach the working
folder's, and the global random generators can be seeded for each call.
"""

import atexit
import os
import random
import signal
import sys
import threading
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from robustgate.errors import RobustgateError, gist
from robustgate.models.isolation.file_access import FileWatcher, changed_files_of
from robustgate.models.isolation.imports import find_code, project_imports
from robustgate.models.isolation.relocation import Relocation
from robustgate.spec.arrays import Pixels
from robustgate.spec.conditions import FamilyPlan, NoiseFunction
from robustgate.spec.models import Code
from robustgate.storage.files import digest


class Build(NamedTuple):
    """What importing the function and trying it showed."""

    code: Code  # with the files that it read
    libraries: str  # a hash of the versions of those that are loaded


@dataclass(frozen=True)
class CustomNoise:
    """It can be pickled. Each process that calls it starts one for the function."""

    name: str
    function: NoiseFunction
    root: Path  # absolute
    relocate: Relocation | None

    def build(self) -> Build:
        _, build = _process(self)
        if build.code.sha256 != self.function.sha256:
            raise RobustgateError(f"{self.title} has changed since planning. Run again.")
        return build

    def __call__(self, pixels: Pixels, severity: int, rng: np.random.Generator) -> Pixels:
        self.build()
        noisy: Pixels = _ask(_process(self)[0], self, _apply, pixels, severity, rng)
        return noisy

    @property
    def title(self) -> str:
        return f"The noise {self.name} ({self.function.source})"

    @property
    def key(self) -> tuple[object, ...]:
        own = self.function
        return self.name, own.source, own.folder, own.severities, self.root, self.relocate


def custom_noises(
    plans: Iterable[FamilyPlan], root: Path, relocate: Relocation | None
) -> dict[str, CustomNoise]:
    """By name."""
    planned = {c.kind: c.function for plan in plans for c in plan.conditions if c.function}
    return {
        name: CustomNoise(name, own, root.absolute(), relocate) for name, own in planned.items()
    }


def find_function(
    name: str,
    source: str,
    severities: tuple[int, ...],
    folder: Path,
    root: Path,
    relocate: Relocation | None,
) -> NoiseFunction:
    """With the hash of its files as they are now. `folder` is its suite's, from `root`."""
    found = NoiseFunction(source=source, sha256="", folder=folder.as_posix(), severities=severities)
    noise = CustomNoise(name, found, root.absolute(), relocate)
    if changed_files_of(_process(noise)[1].code, noise.root):
        _processes.pop(noise.key)[0].shutdown()  # as after an edit, in a notebook
    return found.model_copy(update={"sha256": _process(noise)[1].code.sha256})


_processes: dict[tuple[object, ...], tuple[Any, Build]] = {}
_starting = threading.Lock()


@atexit.register
def _end_processes() -> None:
    while _processes:
        _processes.popitem()[1][0].shutdown(kill_workers=True)


def _process(noise: CustomNoise) -> tuple[Any, Build]:
    import loky

    with _starting:
        if noise.key not in _processes:
            pool = loky.ProcessPoolExecutor(max_workers=1)
            try:
                _processes[noise.key] = pool, _ask(pool, noise, _load)
            except BaseException:
                pool.shutdown(kill_workers=True)
                raise
        return _processes[noise.key]


def _ask(pool: Any, noise: CustomNoise, step: Callable[..., Any], *arguments: object) -> Any:
    import loky

    try:
        return pool.submit(_explained, noise, step, *arguments).result()
    except loky.BrokenProcessPool:
        _processes.pop(noise.key, None)
        raise RobustgateError(
            f"{noise.title} ended its process. Look for a crash in its code."
        ) from None


# The rest runs in the function's process.


class _Source(NamedTuple):
    source: str
    code: Code | None


class _Loaded(NamedTuple):
    function: Callable[..., object]
    watcher: FileWatcher
    contexts: ExitStack  # open for as long as the process lasts


_loaded: list[_Loaded] = []


def _explained(noise: CustomNoise, step: Callable[..., Any], *arguments: object) -> Any:
    """Its errors are ones that the parent can unpickle without the user's modules."""
    try:
        return step(noise, *arguments)
    except RobustgateError as error:
        raise RobustgateError(f"{noise.title} cannot be used. {error}") from None
    except (Exception, SystemExit) as error:  # the user's code, which may raise anything
        raise RobustgateError(
            f"{noise.title} failed ({type(error).__name__}: {gist(error)}). It should take a "
            "photo, a severity and a NumPy Generator, and return a new photo."
        ) from error


def _load(noise: CustomNoise) -> Build:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent to act on
    os.chdir(noise.root)
    if noise.relocate:
        noise.relocate.enter()
    function, contexts = noise.function, ExitStack()
    own = _Source(function.source, find_code(function.source, Path(function.folder), noise.root))
    watcher = FileWatcher(own, noise.root, relocate=noise.relocate)
    contexts.enter_context(project_imports(own, noise.root))
    contexts.enter_context(watcher.watching())
    _seed_globally(0)
    _, module, name = function.source.split(":")
    _loaded.append(_Loaded(getattr(import_module(module), name), watcher, contexts))
    photo = np.random.default_rng(0).integers(256, size=(240, 320, 3), dtype=np.uint8)
    for severity in function.severities:  # a call may import and read too
        # The first call may be the one that imports torch, which has then not been seeded.
        _, first, again = (
            _apply(noise, photo, severity, np.random.default_rng(0)) for _ in range(3)
        )
        if not np.array_equal(first, again):
            raise RobustgateError(
                "It gives two photos for one seed, so no result could be repeated. Draw from its "
                "third argument, or seed your library from that."
            )
    return Build(watcher.finish()[0], _library_versions())


def _library_versions() -> str:
    modules = sys.modules.copy().items()  # a lazy one would load if it were asked for its version
    versions = {name: getattr(one, "__dict__", {}).get("__version__") for name, one in modules}
    return digest(
        sorted((name, str(own)) for name, own in versions.items() if isinstance(own, str))
    )


def _apply(noise: CustomNoise, pixels: Pixels, severity: int, rng: np.random.Generator) -> Pixels:
    function, watcher, _ = _loaded[0]
    _seed_globally(int(rng.integers(2**32)))
    given = pixels.copy()
    noisy = function(given, severity, rng)
    if watcher.refusal:
        raise watcher.refusal
    if not np.array_equal(given, pixels):
        raise RobustgateError("It changes its input. Have it work on a copy.")
    if not isinstance(noisy, np.ndarray):
        raise RobustgateError(f"It returns a {type(noisy).__name__}. Return a NumPy array.")
    if (noisy.dtype, noisy.shape) != (np.uint8, pixels.shape):
        raise RobustgateError(
            f"At severity {severity} it returns {noisy.dtype} of the shape {list(noisy.shape)}. "
            f"Return uint8 from 0 to 255, in the shape that it was given: {list(pixels.shape)}."
        )
    return np.ascontiguousarray(noisy)


def _seed_globally(seed: int) -> None:
    """torchvision's transforms, and many others, take no generator."""
    random.seed(seed)
    np.random.seed(seed)
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(seed)
