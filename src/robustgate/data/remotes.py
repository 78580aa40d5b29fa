"""A folder behind a URL, through fsspec. Errors never quote its credentials."""

import json
import logging
import posixpath
import re
import time
import uuid
from collections.abc import Callable, Collection, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from http import HTTPStatus
from pathlib import Path
from typing import Any, BinaryIO, TypeVar, cast
from urllib.parse import quote, unquote, urlsplit

from robustgate.data import limits
from robustgate.data.folders import PHOTOS, has_suffix, is_hidden
from robustgate.errors import RobustgateError, gist
from robustgate.progress import Advance
from robustgate.storage.cache.in_use import cache_entry
from robustgate.storage.cache.writing import with_receipt
from robustgate.storage.credentials import HIDDEN, hide_credentials, ready_to_open
from robustgate.storage.files import digest, write_json

T = TypeVar("T")
U = TypeVar("U")

_REQUESTS_AT_ONCE = 16
_TRIES = 3
_PAUSE_SECONDS = 0.5
_CONNECT_SECONDS = 10
_READ_SECONDS = 60
_MAX_DEPTH = 32
# What the backends call the facts about a file that change with its content.
_VERSION_KEYS = re.compile(
    "etag|content-md5|digest|md5hash|generation|blob_id|sha|last.?modified|modify|mtime|created",
    re.IGNORECASE,
)


class UnlistableError(RobustgateError):
    """The folder will not say what is in it, though its files may still be served."""


class Remote:
    """Paths are relative to the folder. One that does not exist raises `FileNotFoundError`."""

    def __init__(self, folder: str, query: str, offline: bool) -> None:
        self._folder = folder if folder.endswith("/") else folder + "/"
        self._query, self.offline = query, offline
        self._is_web = folder.lower().startswith(("http://", "https://"))

    def shown(self, path: str = "") -> str:
        return hide_credentials(self._folder + path + self._query)

    def home(self, path: str = "") -> Path:
        """Where copies are kept. It does not depend on credentials, which come and go."""
        return cache_entry("data", f"remote-{digest(self.shown(path))[:16]}")

    def remembered(self, question: str, ask: Callable[[], T]) -> T:
        """What `ask` gives; or offline, what it gave the last time."""
        note = self.home() / f"answer-{digest(question)[:16]}.json"
        if self.offline and note.exists():
            return cast(T, json.loads(note.read_bytes()))
        write_json(note, answer := ask())
        return answer

    def paths(self, under: str = "") -> list[str]:
        found: list[str] = []
        folders = [under]
        for _ in range(_MAX_DEPTH):
            children = [path for listed in self.each(self._children, folders) for path in listed]
            found += [path for path in children if has_suffix(path, PHOTOS)]
            if not (folders := [path for path in children if path.endswith("/")]):
                return sorted(found)
        raise RobustgateError(
            f"{self.shown()} has folders over {_MAX_DEPTH} deep. Remove the link that loops."
        )

    def stamp(self, path: str) -> str:
        """Changes when the file does. It is new each time if the server cannot tell."""
        info = self._ask(path, lambda address: self._fs.info(address))
        version = {k: str(v) for k, v in info.items() if v and _VERSION_KEYS.fullmatch(k)}
        return digest(info["size"], version or uuid.uuid4().hex)[:16]

    def size(self, path: str) -> int | None:
        return self._ask(path, lambda address: self._fs.info(address)["size"] or None)

    def copy(self, path: str, target: Path, limit: int, advance: Advance | None = None) -> None:
        from fsspec.callbacks import Callback

        done = 0

        def watch(size: int | None, value: int) -> None:
            nonlocal done
            if max(size or 0, value) > limit:
                raise RobustgateError(
                    f"{self.shown(path)} is over {limits.in_gib(limit)}. Give a smaller file."
                )
            if advance and value > done:
                advance(value - done)
                done = value

        def get(address: str) -> None:
            with with_receipt(target) as partial:
                self._fs.get_file(address, str(partial), callback=Callback(hooks={"": watch}))

        self._ask(path, get)

    def read_range(self, path: str, start: int, end: int) -> bytes:
        span = {"start": start, "end": end}  # by name, since s3fs takes a version first
        return bytes(self._ask(path, lambda address: self._fs.cat_file(address, **span)))

    def serves_ranges(self, path: str, size: int) -> bool:
        def last_byte(address: str) -> bool:
            file: BinaryIO
            with self._fs.open(address, size=size, cache_type="none") as file:
                file.seek(size - 1)
                try:
                    return len(file.read(1)) == 1
                except ValueError:  # how fsspec says that the server began sending it all
                    return False

        return not self._is_web or self._ask(path, last_byte)

    def each(self, request: Callable[[T], U], items: Collection[T]) -> Iterable[U]:
        # Only the asynchronous backends can share a connection between threads.
        with ThreadPoolExecutor(_REQUESTS_AT_ONCE if self._fs.async_impl else 1) as pool:
            return list(pool.map(request, items))

    def _children(self, folder: str) -> set[str]:
        """Folders end with a slash. fsspec's own walk would drop one that it fails to list."""

        def ls(address: str) -> list[dict[str, Any]]:
            try:
                return list(self._fs.ls(address, detail=True))
            except Exception as error:
                refused = isinstance(error, PermissionError) or _status(error) == 403
                if not (refused or isinstance(error, FileNotFoundError)):
                    raise
            raise UnlistableError(
                f"{self.shown(folder)} does not exist, or may not be listed. Check the address "
                "and your credentials, or give an archive or a label file that has whole paths."
            )

        children = set()
        for entry in self._ask(folder, ls):
            name = self._name(entry["name"], folder)
            if name and not is_hidden(name):
                is_folder = entry["type"] == "directory" or entry["name"].endswith("/")
                children.add(f"{folder}{name}/" if is_folder else folder + name)
        return children

    def _name(self, address: str, folder: str) -> str | None:
        """None for what is not in the folder: itself, or an index page's links to elsewhere."""
        above = self._base + folder
        if self._is_web:
            # fsspec appends a relative link to the page's address, query and all.
            address = address.replace(self._signature + "/", "", 1) if self._signature else address
            address, above = unquote(urlsplit(address).path), unquote(urlsplit(self._base).path)
            above += folder
        parent, name = posixpath.split(posixpath.normpath(address))
        is_child = parent.strip("/") == above.strip("/") and "\\" not in name
        return name if is_child else None

    def _ask(self, path: str, request: Callable[[str], T]) -> T:
        address = self._base + (quote(path) if self._is_web else path) + self._signature
        for tries in range(1, _TRIES + 1):
            try:
                return request(address)
            except RobustgateError:
                raise
            except Exception as error:  # each backend has its own
                cause = _cause(error, self._is_web)
            if isinstance(cause, FileNotFoundError) or _status(cause) == HTTPStatus.NOT_FOUND:
                raise FileNotFoundError(self.shown(path))
            if tries == _TRIES or not (self._is_web and _is_passing(cause)):
                break
            time.sleep(_PAUSE_SECONDS * tries)
        raise self._failure(cause, path)

    def _failure(self, error: BaseException, path: str = "") -> RobustgateError:
        reason = f"HTTP {_status(error)}" if _status(error) else gist(error)
        url = urlsplit(self._url)
        for secret in filter(None, (url.query, url.password, self._is_web and url.username)):
            reason = reason.replace(str(secret), HIDDEN).replace(unquote(str(secret)), HIDDEN)
        return RobustgateError(
            f"Could not read {self.shown(path)} ({hide_credentials(reason)}). "
            "Check the address, the connection and your credentials, then run again."
        )

    @cached_property
    def _url(self) -> str:
        if self.offline:
            raise UnlistableError(f"{self.shown()} is not in the cache. Evaluate it here first.")
        if f"//{HIDDEN}@" in self._folder or self._query == f"?{HIDDEN}":
            raise RobustgateError(
                f"{self.shown()} is needed again, and its credentials were not stored. Give them "
                "in an environment variable, as in https://user:$PASSWORD@host/path."
            )
        return ready_to_open(self._folder + self._query)

    @property
    def _signature(self) -> str:
        return "".join(self._url.partition("?")[1:])

    @cached_property
    def _base(self) -> str:
        folder = self._url.partition("?")[0]
        if self._is_web:
            return quote(folder, safe="%/:@[]!$&'()*+,;=")
        return str(self._fs._strip_protocol(folder)).rstrip("/") + "/"

    @cached_property
    def _fs(self) -> Any:
        import fsspec

        url = self._url.partition("?")[0]
        protocol = url.partition("://")[0].lower()
        try:
            fsspec.get_filesystem_class(protocol)
        except ImportError as error:
            raise RobustgateError(
                f"{protocol}:// needs a package that is not installed. {gist(error)}."
            ) from None
        except ValueError:
            raise RobustgateError(
                f"fsspec knows no {protocol}://. Write s3://, gs://, az://, https:// or a path."
            ) from None
        try:
            # A shared instance would remember listings, and miss a change.
            options = _web_options() if self._is_web else {}
            return fsspec.url_to_fs(url, skip_instance_cache=True, **options)[0]
        except Exception as error:
            raise self._failure(error) from None


def _web_options() -> dict[str, Any]:
    from aiohttp import ClientTimeout

    for name in ("fsspec", "fsspec.http"):
        logging.getLogger(name).addFilter(_hide_in_log)
    # aiohttp's own limit is five minutes for the whole of a download.
    timeout = ClientTimeout(sock_connect=_CONNECT_SECONDS, sock_read=_READ_SECONDS)
    client = {"timeout": timeout, "trust_env": True}  # proxies and .netrc
    return {"encoded": True, "simple_links": False, "client_kwargs": client}


def _hide_in_log(record: logging.LogRecord) -> bool:
    """At the debug level fsspec logs each address, and errors that quote it."""
    record.msg, record.args, record.exc_info = hide_credentials(record.getMessage()), (), None
    return True


def _cause(error: Exception, is_web: bool) -> BaseException:
    """Over HTTP, fsspec reports even a refusal or a dead server as a missing file."""
    return (error.__cause__ or error) if is_web and type(error) is FileNotFoundError else error


def _status(error: BaseException) -> int:
    return status if isinstance(status := getattr(error, "status", 0), int) else 0


def _is_passing(error: BaseException) -> bool:
    """Whether another try might help. The cloud backends try again by themselves."""
    from aiohttp import ClientPayloadError, ServerDisconnectedError

    busy = _status(error) >= 500 or _status(error) == HTTPStatus.TOO_MANY_REQUESTS
    return busy or isinstance(error, ClientPayloadError | ServerDisconnectedError)
