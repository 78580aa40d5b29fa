"""A folder behind a URL, and the copies of remote files that the cache keeps up to date."""

import json
import posixpath
import re
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from http import HTTPStatus
from pathlib import Path
from typing import Any, TypeVar, cast
from urllib.parse import unquote, urlsplit

from filelock import FileLock

from robustgate.data import size_limits
from robustgate.data.file_kinds import is_hidden, read_head, sift
from robustgate.errors import RobustgateError
from robustgate.progress import show_progress
from robustgate.storage.cache.in_use import cache_entry
from robustgate.storage.cache.writing import is_intact, with_receipt
from robustgate.storage.downloads import Remote, http_status
from robustgate.storage.files import digest, write_json

T = TypeVar("T")
U = TypeVar("U")

_REQUESTS_AT_ONCE = 16
_MAX_DEPTH = 32
# What the backends call the facts about a file that change with its content.
_VERSION_KEYS = re.compile(
    "etag|content-md5|digest|md5hash|generation|blob_id|sha|last.?modified|modify|mtime|created",
    re.IGNORECASE,
)


class UnlistableError(RobustgateError):
    """The folder will not say what is in it, though its files may still be served."""


class CachedFiles(ABC):
    """Copies in the cache. Only `refresh` asks about those, so later stages need no network."""

    root: Path
    offline: bool

    @abstractmethod
    def stamps(self, paths: Collection[str]) -> dict[str, str]:
        """For each original that exists, a text that changes when it does."""

    @abstractmethod
    def copy(self, paths: Collection[str]) -> None: ...

    def fetch(self, paths: Collection[str]) -> None:
        if missing := [path for path in paths if not (self.root / path).exists()]:
            self.refresh(missing)

    def refresh(self, paths: Collection[str]) -> None:
        if self.offline and all((self.root / path).exists() for path in paths):
            return
        current = self.stamps(paths)
        record = self.root.with_suffix(".stamps.json")
        record.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(record.with_suffix(".lock")):
            held: dict[str, str] = {}
            with suppress(FileNotFoundError, ValueError, TypeError):  # if damaged, all is outdated
                held = dict(json.loads(record.read_bytes()))
            # Outdated copies go first, so that after a kill no file has another version's stamp.
            for path in paths:
                if path not in current or held.get(path) != current[path]:
                    (self.root / path).unlink(missing_ok=True)
            write_json(record, held | current)
            if missing := [path for path in current if not is_intact(self.root / path)]:
                self.copy(missing)


class RemoteFolder(Remote, CachedFiles):
    def __init__(self, address: str, query: str, offline: bool) -> None:
        super().__init__(f"{address.removesuffix('/')}/{query}")
        self.root, self.offline = self.home() / "files", offline

    def with_secrets(self) -> str:
        if self.offline:
            raise UnlistableError(f"{self.shown()} is not in the cache. Evaluate it here first.")
        return super().with_secrets()

    def home(self, path: str = "") -> Path:
        """Where copies are kept. It does not depend on credentials, which come and go."""
        return cache_entry("data", f"remote-{digest(self.shown(path))[:16]}")

    def remembered(self, question: str, ask: Callable[[], T]) -> T:
        """What `ask` gives; or offline, what it gave the last time."""
        note = self.home() / f"answer-{digest(question)[:16]}.json"
        if self.offline and note.exists():
            return cast(T, json.loads(note.read_bytes()))
        answer = ask()
        write_json(note, answer)
        return answer

    def paths(self, under: str = "") -> list[str]:
        return self.remembered(f"paths {under}", lambda: self._walk(under))

    def stamp(self, path: str) -> str | None:
        """Changes when the file does, or each time if the server cannot tell. None if missing."""
        try:
            info = self.request(path, self.fs.info)
        except FileNotFoundError:
            return None
        version = {k: str(v) for k, v in info.items() if v and _VERSION_KEYS.fullmatch(k)}
        return digest(info["size"], version or uuid.uuid4().hex)[:16]

    def stamps(self, paths: Collection[str]) -> dict[str, str]:
        found = zip(paths, self.each(self.stamp, paths), strict=True)
        return {path: stamp for path, stamp in found if stamp}

    def copy(self, paths: Collection[str]) -> None:
        def copy(path: str) -> None:
            (self.root / path).unlink(missing_ok=True)
            with suppress(FileNotFoundError), with_receipt(self.root / path) as partial:
                self.download(partial, path, limit=size_limits.MAX_FILE_BYTES)
            advance(1)

        with show_progress(f"Fetching from {self.shown()}", len(paths)) as advance:
            self.each(copy, paths)

    def each(self, request: Callable[[T], U], items: Collection[T]) -> list[U]:
        # Only the asynchronous backends can share a connection between threads.
        with ThreadPoolExecutor(_REQUESTS_AT_ONCE if self.fs.async_impl else 1) as pool:
            return list(pool.map(request, items))

    def _walk(self, under: str) -> list[str]:
        """fsspec's own walk would drop a folder that it fails to list."""
        found: list[str] = []
        folders = [under]
        for _ in range(_MAX_DEPTH):
            children = [path for listed in self.each(self._children, folders) for path in listed]
            found += children
            folders = [p for p in children if p.endswith("/") and not is_hidden(p.split("/")[-2])]
            if not folders:
                return sift(found, self._heads, sample=True)
        raise RobustgateError(
            f"{self.shown()} has folders over {_MAX_DEPTH} deep. Remove the link that loops."
        )

    def _heads(self, paths: Sequence[str]) -> list[bytes | None]:
        self.refresh(paths)
        return [read_head(self.root / path) for path in paths]

    def _children(self, folder: str) -> set[str]:
        """Folders end with a slash."""

        def ls(address: str) -> list[dict[str, Any]]:
            try:
                return list(self.fs.ls(address, detail=True))
            except Exception as error:
                forbidden = http_status(error) == HTTPStatus.FORBIDDEN
                if not (forbidden or isinstance(error, PermissionError | FileNotFoundError)):
                    raise
            raise UnlistableError(
                f"{self.shown(folder)} does not exist, or may not be listed. Check the address "
                "and your credentials, or give an archive or a label file that has whole paths."
            )

        children = set()
        for entry in self.request(folder, ls):
            name = self._name(entry["name"], folder)
            if name:
                is_folder = entry["type"] == "directory" or entry["name"].endswith("/")
                children.add(f"{folder}{name}/" if is_folder else folder + name)
        return children

    def _name(self, address: str, folder: str) -> str | None:
        """None for what is not in the folder: itself, or an index page's links to elsewhere."""
        base = self.base
        if self.is_web:
            # fsspec appends a relative link to the page's address, query and all.
            address = address.replace(self.query + "/", "", 1) if self.query else address
            address, base = unquote(urlsplit(address).path), unquote(urlsplit(base).path)
        parent, name = posixpath.split(posixpath.normpath(address))
        is_child = parent.strip("/") == (base + folder).strip("/") and "\\" not in name
        return name if is_child else None
