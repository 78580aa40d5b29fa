"""Which of the user's files a model's code reads."""

import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache, wraps
from hashlib import sha256
from itertools import takewhile
from pathlib import Path
from pkgutil import resolve_name
from traceback import walk_stack
from typing import Any

from robustgate.errors import RobustgateError
from robustgate.models.isolation.downloads import Downloads
from robustgate.models.isolation.imports import (
    UserCode,
    is_library,
    normalised,
    own_modules,
    package_of,
)
from robustgate.models.isolation.relocation import Relocation, content_hash
from robustgate.spec.models import Checkpoint, Code
from robustgate.storage.files import digest

# Audit events whose arguments name a file that compiled code or another program will read.
_HANDED_ON = {"ctypes.dlopen", "sqlite3.connect", "subprocess.Popen"}
# These open files in compiled code, and raise no audit event.
_READERS = (
    *("safetensors.safe_open", "safetensors.numpy.safe_open", "safetensors.torch.safe_open"),
    *("cv2.imread", "h5py.File.__init__", "onnxruntime.InferenceSession.__init__"),
    *("torch.from_file", "os.stat"),
)
_watching: list["FileWatcher"] = []
_thread = threading.local()


@contextmanager
def _unwatched() -> Iterator[None]:
    was_busy, _thread.busy = getattr(_thread, "busy", False), True
    try:
        yield
    finally:
        _thread.busy = was_busy


def changed_files(checkpoint: Checkpoint, root: Path) -> list[str]:
    """The files that a model's factory read, or looked for, and that are different now."""
    code = (checkpoint.torch_model or checkpoint).code
    return changed_files_of(code, root) if code else []


def changed_files_of(code: Code, root: Path) -> list[str]:
    return [name for name, before in code.files.items() if content_hash(root / name) != before]


class FileWatcher:
    """It notes what is read until `finish`, and then allows only the same files, unchanged."""

    def __init__(
        self,
        own_code: UserCode,
        root: Path,
        weights: object = None,
        relocate: Relocation | None = None,
    ) -> None:
        assert own_code.code is not None
        self._code, self._root, self._relocate = own_code.code, root.resolve(), relocate
        self._package = package_of(own_code.source)
        self._is_model = isinstance(own_code, Checkpoint)
        self._modules_before = own_modules()
        self._read: set[Path] = set()
        # Whatever this process writes is added.
        self._ignored = {normalised(str(weights)), *self._modules_before.values()}
        self._sources: dict[Path, bytes] = {}
        self._hashes: dict[Path, str | None] | None = None
        self.refusal: RobustgateError | None = None  # kept, since the code may catch it
        self.downloads = Downloads()

    @contextmanager
    def watching(self) -> Iterator[None]:
        _add_audit_hook()
        with ExitStack() as stack:
            for reader in _READERS:
                place, _, name = reader.rpartition(".")
                with suppress(ImportError):
                    owner = resolve_name(place)
                    stack.callback(setattr, owner, name, getattr(owner, name))
                    setattr(owner, name, self._noting(getattr(owner, name)))
            sys.meta_path.append(self)
            stack.callback(sys.meta_path.remove, self)
            _watching.append(self)
            stack.callback(_watching.pop)
            yield

    @_unwatched()
    def finish(self) -> tuple[Code, dict[str, bytes]]:
        """What was read, and the code among it, by where it must lie to be imported."""
        sources = self._loaded_code()
        if self._relocate:
            for path in self._sources:  # a compiled extension is loaded unseen
                self._relocate.require_inside(path)
        self._hashes = {path: content_hash(path) for path in self._read - self._ignored}
        self._hashes |= {path: _sha256(text) for path, text in self._sources.items()}
        files = {self._name(path): known for path, known in sorted(self._hashes.items())}
        hashes = {place: _sha256(text) for place, text in sources.items()}
        others = (path for path in self._hashes if path not in self._sources and path.is_file())
        data = sorted(str(self._hashes[path]) for path in others)
        built = {"files": files, "sha256": digest(hashes or self._code.sha256, *data)}
        return self._code.model_copy(update=built), sources

    def _loaded_code(self) -> dict[str, bytes]:
        folders, places = self._code.folders(self._root), {}
        for path in self._sources:  # also a file that is run by its path, and has no module
            home = next(filter(path.is_relative_to, folders), path.parent)
            places[path] = path.relative_to(home)
        for name, path in own_modules().items():
            if name in self._modules_before or not path.is_file():
                continue
            self._sources.setdefault(path, path.read_bytes())  # a compiled extension
            place = Path(*path.parts[-len(name.split(".")) - (path.stem == "__init__") :])
            if place.parts[0].partition(".")[0] == name.partition(".")[0]:
                places[path] = place
                # A new module of this name, in a folder that is searched first, would replace it.
                self._read.update(takewhile(path.__ne__, [folder / place for folder in folders]))
        return {place.as_posix(): self._sources[path] for path, place in places.items()}

    @_unwatched()
    def find_spec(self, name: str, path: Any, target: Any = None) -> None:
        """The last finder to be asked. A module that is missing now may be there next time."""
        asking = (frame for frame, _ in walk_stack(sys._getframe(2)))
        files = (frame.f_code.co_filename for frame in asking)
        if is_library(Path(next(file for file in files if "importlib" not in file))):
            return
        stem = name.rpartition(".")[2]
        for folder in map(Path, path or self._code.folders(self._root)):
            self._read |= {folder / f"{stem}.py", folder / stem / "__init__.py"}

    def hear(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open":
            writes = arguments[2] & (os.O_WRONLY | os.O_TRUNC | os.O_EXCL)
            self._note(arguments[0], "write" if writes else "open")
        elif event in ("os.listdir", "os.scandir"):
            self._note(arguments[0] or ".", "list")
        elif event == "socket.connect":
            self.downloads.note_connection(arguments[1])
        elif event in _HANDED_ON:
            for word in arguments[1] if event == "subprocess.Popen" else arguments[:1]:
                self._note(word, "look")

    def _noting(self, reader: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(reader)
        def noted(*arguments: Any, **keywords: Any) -> Any:
            given = (*arguments, *keywords.values())
            self._note(next((x for x in given if isinstance(x, str | os.PathLike)), None), "look")
            return reader(*arguments, **keywords)

        return noted

    def _note(self, name: object, action: str) -> None:
        if getattr(_thread, "busy", False) or not isinstance(name, str | bytes | os.PathLike):
            return
        with _unwatched(), suppress(OSError, ValueError):  # the caller meets these itself
            path = normalised(os.fsdecode(name))
            if self._relocate:
                self.downloads.note_file(path)
            try:
                if action == "write":
                    self._ignored.add(path)
                elif path not in self._ignored:
                    self._note_read(path, action)
            except RobustgateError as error:
                self.refusal = self.refusal or error
                raise

    def _note_read(self, path: Path, action: str) -> None:
        library = is_library(path)
        is_source = action == "open" and path.suffix == ".py" and not library
        if (library and not self._relocate) or not (is_source or self._is_for_the_model(action)):
            return
        only_a_folder = action != "list" and path.is_dir()
        if self._relocate:
            self._relocate.require_own(path, contents=not only_a_folder)
            if not library:
                self._relocate.require_inside(path)
        in_project = path.is_relative_to(self._root)
        # What a checkout lacks, the working folder may have, also above the project.
        in_checkout = self._relocate and path.is_relative_to(self._relocate.copy)
        if library or only_a_folder or not (in_project or in_checkout or path.exists()):
            return
        if self._hashes is None:
            self._read.add(path)
            if is_source and path.is_file():
                self._sources.setdefault(path, path.read_bytes())
        elif (in_project or is_source) and content_hash(path) != self._hashes.get(path):
            who, where = ("The model", "in the factory") if self._is_model else ("It", "on import")
            raise RobustgateError(
                f"{who} reads {self._name(path)}, which it did not read, or which was "
                f"different, when it was built. Read it {where}, and run again."
            )

    def _is_for_the_model(self, action: str) -> bool:
        """Not for Python's search for a module, a library that starts up, or our own work."""
        for frame, _ in walk_stack(sys._getframe()):
            code = frame.f_code
            if code.co_name == "_fill_cache" and action == "list":
                return False
            package = str(frame.f_globals.get("__name__")).partition(".")[0]
            if package == self._package or normalised(code.co_filename) in self._sources:
                return True
            if code.co_name == "<module>" and Path(code.co_filename).is_absolute():
                return False
        return self._hashes is None

    def _name(self, path: Path) -> str:
        same_drive = path.anchor == self._root.anchor
        return Path(os.path.relpath(path, self._root) if same_drive else path).as_posix()


def _sha256(content: bytes) -> str:
    return sha256(content).hexdigest()


@cache
def _add_audit_hook() -> None:
    """Once, since a hook cannot be removed."""

    def hear(event: str, arguments: tuple[Any, ...]) -> None:
        if _watching:
            _watching[-1].hear(event, arguments)

    sys.addaudithook(hear)
