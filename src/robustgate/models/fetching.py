"""Fetching weights: from a URL, or from the Hugging Face hub."""

import logging
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from typing import Any
from urllib.parse import unquote

from robustgate.errors import RobustgateError, gist
from robustgate.models.declarations import Declaration
from robustgate.spec.urls import is_url
from robustgate.storage.cache.in_use import cache_entry, cache_folder
from robustgate.storage.credentials import ready_to_open, strip_credentials
from robustgate.storage.files import sha256_of

logger = logging.getLogger(__name__)

_HUB_FILE = re.compile(r"hf://(?:models/)?([^/@]+/[^/@]+)(?:@([^/]+))?/(.+)")
_SILENCE_SECONDS = 60


def named_weights(declared: Declaration) -> Path | None:
    """The file that the card names, fetched if it is elsewhere."""
    card = declared.card
    if not (card.file and is_url(card.file)):
        return declared.root / declared.weights_path if declared.weights_path else None
    return fetch(ready_to_open(declared.url or card.file), card.sha256, declared.origin)


def fetch(url: str, sha256: str | None, origin: str) -> Path:
    """Only a file that is pinned can be known to be current, so any other is fetched each time."""
    folder, suffix = cache_folder("weights"), PurePosixPath(strip_credentials(url)).suffix
    kept = cache_entry("weights", f"{sha256}{suffix}") if sha256 else None
    if kept and kept.is_file() and sha256_of(kept) == sha256:
        return kept
    logger.info("Downloading %s", strip_credentials(url))
    if url.startswith("hf://"):
        path = _from_hub(url, sha256, origin)
    else:
        folder.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(".partial", "", folder) as scratch:
            _download(url, partial := Path(scratch, "partial"), origin)
            path = partial.replace(cache_entry("weights", f"{sha256_of(partial)}{suffix}"))
    if sha256 is None:
        logger.warning(
            "%s is not pinned, so it may change. Add `sha256: %s` to its card.",
            strip_credentials(url),
            sha256_of(path),
        )
    return path


def published_on_hub(
    repository: str, revision: str | None, names: Sequence[str], origin: str
) -> Path:
    """The first of `names` that it has. One that is already here is used without a network."""
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import RemoteEntryNotFoundError

    if kept := next(filter(None, (_kept(repository, revision, name) for name in names)), None):
        return kept
    with _hub_errors(repository, origin):
        for name in names[:-1]:
            try:
                return Path(hf_hub_download(repository, name, revision=revision))
            except RemoteEntryNotFoundError:
                continue
        return Path(hf_hub_download(repository, names[-1], revision=revision))


def _from_hub(url: str, sha256: str | None, origin: str) -> Path:
    from huggingface_hub import hf_hub_download

    if not (parts := _HUB_FILE.fullmatch(url)):
        raise RobustgateError(
            f"{origin}: {strip_credentials(url)} names no file. Write hf://OWNER/REPOSITORY/FILE, "
            "or hf://OWNER/REPOSITORY@REVISION/FILE. A token goes in HF_TOKEN."
        )
    repository, revision, name = (
        parts[1],
        parts[2] and unquote(parts[2]),
        strip_credentials(url)[parts.start(3) :],
    )
    if (kept := _kept(repository, revision, name)) and sha256_of(kept) == sha256:
        return kept
    with _hub_errors(repository, origin):
        return Path(hf_hub_download(repository, name, revision=revision))


def _kept(repository: str, revision: str | None, name: str) -> Path | None:
    from huggingface_hub import try_to_load_from_cache

    cached = try_to_load_from_cache(repository, name, revision=revision)
    return Path(cached) if isinstance(cached, str) else None


@contextmanager
def _hub_errors(repository: str, origin: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the hub passes on the errors of whichever HTTP client it uses
        raise RobustgateError(
            f"{origin}: could not download {repository} from the Hugging Face hub "
            f"({gist(error)}). Check the name, the connection and HF_TOKEN, or name a local "
            "weights file in a card."
        ) from None


def _download(url: str, path: Path, origin: str) -> None:
    import fsspec

    try:
        system, place = fsspec.url_to_fs(url, **_http_options(url))
        with _unlogged("fsspec.http"):
            system.get_file(place, str(path))
    except ImportError as error:
        raise RobustgateError(
            f"{origin}: cannot read {strip_credentials(url)}. {gist(error)}."
        ) from None
    except Exception as error:  # each file system has its own, and they quote the whole URL
        status = getattr(error, "status", None)
        cause = "not found" if isinstance(error, FileNotFoundError) else type(error).__name__
        raise RobustgateError(
            f"{origin}: could not download {strip_credentials(url)} "
            f"({f'HTTP {status}' if status else cause})"
            ". Check the address, its credentials and the connection."
        ) from None


def _http_options(url: str) -> dict[str, Any]:
    if not url.startswith(("http://", "https://")):
        return {}
    from aiohttp import ClientTimeout

    # The default allows five minutes for the whole file.
    timeout = ClientTimeout(sock_connect=_SILENCE_SECONDS, sock_read=_SILENCE_SECONDS)
    # trust_env brings proxies and ~/.netrc. A signed query must be sent exactly as it is written.
    return {"client_kwargs": {"trust_env": True, "timeout": timeout}, "encoded": "?" in url}


@contextmanager
def _unlogged(name: str) -> Iterator[None]:
    """At the debug level, this logger writes out every URL in full."""
    noisy = logging.getLogger(name)
    was, noisy.disabled = noisy.disabled, True
    try:
        yield
    finally:
        noisy.disabled = was
