"""Downloading a large file: resumable, checksummed, and with progress."""

import hashlib
import logging
import string
import time
from http import HTTPStatus
from http.client import HTTPException
from pathlib import Path
from urllib.error import HTTPError
from urllib.parse import quote
from urllib.request import Request, urlopen

from robustgate.errors import RobustgateError, gist
from robustgate.progress import show_progress

logger = logging.getLogger(__name__)

_FRUITLESS_TRIES = 3
_PAUSE_SECONDS = 1.0
_TIMEOUT_SECONDS = 60
_CHUNK = 1 << 20


def download(url: str, path: Path, md5: str) -> None:
    """`path` appears only once it is whole and matches `md5`. The caller holds a lock on it."""
    partial = path.with_name(f"{path.name}.partial")
    partial.parent.mkdir(parents=True, exist_ok=True)
    partial.touch()
    logger.info("Downloading %s", url)
    furthest, fruitless = partial.stat().st_size, 0
    while fault := _try_rest(url, partial):
        size = partial.stat().st_size
        furthest, fruitless = (size, 0) if size > furthest else (furthest, fruitless + 1)
        if fruitless == _FRUITLESS_TRIES:
            raise RobustgateError(
                f"Could not download {url} ({fault}). Run again to resume from {size:,} bytes, "
                "or point the source to a local copy or a mirror."
            )
        time.sleep(_PAUSE_SECONDS * fruitless)
    try:
        check_md5(partial, md5, url)
    except RobustgateError:
        partial.unlink()  # resuming from wrong bytes could never succeed
        raise
    partial.replace(path)


def check_md5(path: Path, expected: str, origin: str) -> None:
    """MD5, because that is what these archives' publishers and loaders give."""
    with path.open("rb") as file:
        actual = hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()
    if actual != expected:
        name = Path(origin).name
        raise RobustgateError(
            f"{origin} has the checksum {actual}, not {expected}. Fetch it again; or, if it was "
            f"repacked on purpose, add #{name}={actual} to the source."
        )


def _try_rest(url: str, partial: Path) -> str | None:
    """Fetch what is still missing. Returns what went wrong, if another try might help."""
    have = partial.stat().st_size
    address = quote(url, safe=string.punctuation)  # spaces and accents, as a browser sends them
    request = Request(address, headers={"Range": f"bytes={have}-"} if have else {})
    try:
        response = urlopen(request, timeout=_TIMEOUT_SECONDS)
    except HTTPError as error:
        if error.code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
            return None  # there is no more; the checksum will tell whether that is right
        if error.code >= 500 or error.code == HTTPStatus.TOO_MANY_REQUESTS:
            return gist(error)
        raise RobustgateError(
            f"Could not download {url} ({gist(error)}). Check the address, "
            "or point the source to a local copy or a mirror."
        ) from None
    except (OSError, HTTPException) as error:
        return gist(error)

    left = int(response.headers.get("Content-Length", 0))
    # A server that ignores the range sends everything again.
    mode = "ab" if response.status == HTTPStatus.PARTIAL_CONTENT else "wb"
    with response, partial.open(mode) as file, show_progress(Path(url).name, left) as advance:
        while True:
            try:
                chunk = response.read1(_CHUNK)
            except (OSError, HTTPException) as error:
                return gist(error)
            if not chunk:
                return "the connection was cut" if left > 0 else None
            file.write(chunk)
            advance(len(chunk))
            left -= len(chunk)
