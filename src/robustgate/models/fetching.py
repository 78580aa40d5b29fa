"""Fetching weights: from a URL, or from the Hugging Face hub."""

import logging
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from urllib.parse import unquote, urldefrag

from robustgate.errors import RobustgateError, gist
from robustgate.models.declarations import Declaration
from robustgate.spec.urls import is_url
from robustgate.storage.cache.in_use import cache_entry, cache_scratch
from robustgate.storage.credentials import quote_users, strip_credentials
from robustgate.storage.downloads import Remote
from robustgate.storage.files import sha256_of

logger = logging.getLogger(__name__)

_HUB_FILE = re.compile(r"hf://(?:models/)?([^/@]+/[^/@]+)(?:@([^/]+))?/(.+)")


def named_weights(declared: Declaration) -> Path | None:
    """The file that the card names, fetched if it is elsewhere."""
    card = declared.card
    if not (card.file and is_url(card.file)):
        return declared.root / declared.weights_path if declared.weights_path else None
    return fetch(declared.url or card.file, card.sha256, declared.origin)


def fetch(url: str, sha256: str | None, origin: str) -> Path:
    """Only a file that is pinned can be known to be current, so any other is fetched each time."""
    shown = strip_credentials(url)
    suffix = PurePosixPath(shown).suffix
    kept = cache_entry("weights", f"{sha256}{suffix}") if sha256 else None
    if kept and kept.is_file() and sha256_of(kept) == sha256:
        return kept
    logger.info("Downloading %s", shown)
    if url.startswith("hf://"):
        return _from_hub(url, sha256, origin)
    return _download(url, suffix, origin)


def is_commit(revision: str | None) -> bool:
    return bool(re.fullmatch("[0-9a-f]{40}", revision or ""))


def is_at_a_commit(url: str) -> bool:
    """Whether it names a file of one commit on the hub, which cannot change."""
    parts = _HUB_FILE.fullmatch(url.partition("?")[0])
    return bool(parts and is_commit(parts[2]))


def _download(url: str, suffix: str, origin: str) -> Path:
    with cache_scratch("weights") as scratch:
        partial, remote = Path(scratch, "partial"), Remote(urldefrag(quote_users(url)).url)
        try:
            remote.download(partial)
        except FileNotFoundError:
            raise RobustgateError(
                f"{origin}: there are no weights at {remote.shown()}. Check the address."
            ) from None
        return partial.replace(cache_entry("weights", f"{sha256_of(partial)}{suffix}"))


def published_on_hub(
    repository: str, revision: str | None, names: Sequence[str], origin: str
) -> Path:
    """The first of `names` that it has.

    A copy that is already here is used without a network if it cannot be out of date: it is a
    commit's, or timm's, which publishes new weights under new names.
    """
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError

    for name in names if is_commit(revision) or repository.startswith("timm/") else ():
        if kept := _kept(repository, revision, name):
            return kept
    with _hub_errors(repository, origin):
        for name in names[:-1]:
            try:
                return Path(hf_hub_download(repository, name, revision=revision))
            except EntryNotFoundError:  # on the hub, or with no network in its cache
                continue
        return Path(hf_hub_download(repository, names[-1], revision=revision))


def _from_hub(url: str, sha256: str | None, origin: str) -> Path:
    from huggingface_hub import hf_hub_download

    parts = _HUB_FILE.fullmatch(url.partition("?")[0])
    if not parts:
        raise RobustgateError(
            f"{origin}: {strip_credentials(url)} names no file. Write hf://OWNER/REPOSITORY/FILE, "
            "or hf://OWNER/REPOSITORY@REVISION/FILE. A token goes in HF_TOKEN."
        )
    repository, revision, name = parts[1], parts[2] and unquote(parts[2]), parts[3]
    kept = _kept(repository, revision, name)
    if kept and sha256_of(kept) == sha256:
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
