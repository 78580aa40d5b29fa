"""Requests and downloads, all through fsspec. Errors and logs never quote a URL's credentials."""

import logging
import math
import re
import time
from collections.abc import Callable
from functools import cached_property
from http import HTTPStatus
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote, unquote, urlsplit

from robustgate.errors import RobustgateError, gist
from robustgate.progress import Advance
from robustgate.storage.cache.sizes import show_size
from robustgate.storage.credentials import HIDDEN, hide_credentials, quote_users, ready_to_open

T = TypeVar("T")

_TRIES = 3
_PAUSE_SECONDS = 0.5
_CONNECT_SECONDS = 10
_READ_SECONDS = 60


class Remote:
    """A file or a folder behind a URL. A `path` is inside that folder, or empty for the URL itself.

    One that does not exist raises `FileNotFoundError`.
    """

    def __init__(self, url: str) -> None:
        self.url = quote_users(url)
        self.is_web = url.lower().startswith(("http://", "https://"))

    def shown(self, path: str = "") -> str:
        address, mark, query = self.url.partition("?")
        return hide_credentials(address + path + mark + query)

    def download(
        self,
        target: Path,
        path: str = "",
        *,
        limit: float = math.inf,
        advance: Advance = lambda _: None,
        resume: bool = False,
    ) -> None:
        """With `resume`, which needs HTTP, it adds to `target` while each attempt gets further."""
        from fsspec.callbacks import Callback

        done = 0

        def watch(size: int | None, received: int) -> None:
            nonlocal done
            if max(size or 0, received) > limit:
                raise RobustgateError(
                    f"{self.shown(path)} is over {show_size(int(limit))}. Give a smaller file."
                )
            advance(max(received - done, 0))
            done = received

        def get(address: str) -> None:
            callback = Callback(hooks={"": watch})
            if not resume:
                self.fs.get_file(address, str(target), callback=callback)
                return
            with target.open("ab", buffering=0) as file:

                async def on_answer(response: Any) -> None:
                    if response.status == HTTPStatus.OK:  # the server ignored the range
                        file.truncate(0)

                rest = {"Range": f"bytes={file.tell()}-", "Accept-Encoding": "identity"}
                options = {"headers": rest, "raise_for_status": on_answer}
                self.fs.get_file(address, file, callback=callback, **options)

        while True:
            before = target.stat().st_size if resume and target.exists() else 0
            try:
                return self.request(path, get)
            except RobustgateError as error:
                if not resume:
                    raise
                if target.stat().st_size <= before:
                    raise RobustgateError(
                        f"{error} It will resume from {before:,} bytes."
                    ) from None

    def request(self, path: str, call: Callable[[str], T]) -> T:
        """`call` gets the path's address in `fs`. The cloud backends try again by themselves."""
        address = self.base + (quote(path) if self.is_web else path) + self.query
        for tries in range(1, _TRIES + 1):
            try:
                return call(address)
            except RobustgateError:
                raise
            except Exception as error:  # each backend has its own
                # Over HTTP, fsspec reports even a refusal or a dead server as a missing file.
                is_wrapped = self.is_web and type(error) is FileNotFoundError
                cause = (error.__cause__ or error) if is_wrapped else error
            if isinstance(cause, FileNotFoundError) or http_status(cause) == HTTPStatus.NOT_FOUND:
                raise FileNotFoundError(self.shown(path))
            if tries == _TRIES or not (self.is_web and _is_temporary(cause)):
                break
            time.sleep(_PAUSE_SECONDS * tries)
        raise self._failure(cause, path)

    def with_secrets(self) -> str:
        if f"//{HIDDEN}@" in self.url or self.url.endswith(f"?{HIDDEN}"):
            raise RobustgateError(
                f"{self.shown()} is needed again, and its credentials were not stored. Give them "
                "in an environment variable, as in https://user:$PASSWORD@host/path."
            )
        return ready_to_open(self.url)

    @cached_property
    def query(self) -> str:
        """With its question mark."""
        return "".join(self.with_secrets().partition("?")[1:])

    @cached_property
    def base(self) -> str:
        """The URL's own address in `fs`, without the query."""
        address = self.with_secrets().partition("?")[0]
        if self.is_web:
            return quote(address, safe="%/:@[]!$&'()*+,;=")
        return str(self.fs._strip_protocol(address)).rstrip("/") + "/" * address.endswith("/")

    @cached_property
    def fs(self) -> Any:
        import fsspec

        address = self.with_secrets().partition("?")[0]
        protocol = address.partition("://")[0]
        try:
            # A shared instance would remember listings, and miss a change.
            options = _web_options() if self.is_web else {}
            return fsspec.url_to_fs(address, skip_instance_cache=True, **options)[0]
        except ImportError as error:
            raise RobustgateError(
                f"{protocol}:// needs a package that is not installed. {gist(error)}."
            ) from None
        except Exception as error:
            if protocol in fsspec.available_protocols():
                raise self._failure(error) from None
        raise RobustgateError(
            f"fsspec knows no {protocol}://. Write s3://, gs://, az://, https:// or a path."
        )

    def _failure(self, error: BaseException, path: str = "") -> RobustgateError:
        reason = f"HTTP {http_status(error)}" if http_status(error) else gist(error)
        url = urlsplit(self.with_secrets())
        for secret in filter(None, (url.query, url.password, self.is_web and url.username)):
            for form in (str(secret), unquote(str(secret))):
                reason = re.sub(rf"(?<!\w){re.escape(form)}(?!\w)", HIDDEN, reason)
        return RobustgateError(
            f"Could not read {self.shown(path)} ({hide_credentials(reason)}). "
            "Check the address, the connection and your credentials, then run again."
        )


def http_status(error: BaseException) -> int:
    status = getattr(error, "status", 0)
    return status if isinstance(status, int) else 0


def _is_temporary(error: BaseException) -> bool:
    from aiohttp import ClientPayloadError, ServerDisconnectedError

    busy = http_status(error) >= 500 or http_status(error) == HTTPStatus.TOO_MANY_REQUESTS
    return busy or isinstance(error, ClientPayloadError | ServerDisconnectedError)


def _web_options() -> dict[str, Any]:
    from aiohttp import ClientTimeout

    for name in ("fsspec", "fsspec.http"):
        logging.getLogger(name).addFilter(_hide_in_log)
    # aiohttp's own limit is five minutes for the whole of a download.
    timeout = ClientTimeout(sock_connect=_CONNECT_SECONDS, sock_read=_READ_SECONDS)
    client = {"timeout": timeout, "trust_env": True}  # proxies and .netrc
    # A signed query must be sent exactly as it is written.
    return {"encoded": True, "simple_links": False, "client_kwargs": client}


def _hide_in_log(record: logging.LogRecord) -> bool:
    """At the debug level fsspec logs each address, and errors that quote it."""
    record.msg, record.args, record.exc_info = hide_credentials(record.getMessage()), (), None
    return True
