"""Keeping the credentials in URLs out of logs, errors and stored files.

Credentials can be in two places: before the `@`, and in the query. Either may be `$NAME`, for the
value of an environment variable; a URL written so is safe to store, and still opens later.
"""

import os
import re
from urllib.parse import quote

from robustgate.errors import RobustgateError

HIDDEN = "***"

_SCHEME = r"[a-zA-Z][\w+]+://"
_USER = re.compile(
    rf"""({_SCHEME})(
        [^/?#]* (?=@[\w.:\[\]-]+/)                  # well formed
      | [^/?#:\[]* : (?!\d+/) (?:(?!,{_SCHEME}).)*  # a password, not a port, with / ? or # in it
      | [^/?#]*
    )@""",
    re.VERBOSE,
)
_LABEL_FILE = rf",(?:{_SCHEME}|[^,&=]*\.(?i:csv|tsv|txt|gz|tgz)$)"
_QUERY = re.compile(rf"({_SCHEME}[^?]*\?)((?:(?!{_LABEL_FILE}).)+)")
_VARIABLE = re.compile(r"\$([A-Z_][A-Z\d_]*)")
# Services sign with keys of every name, so it is the harmless ones that are listed.
_PUBLIC_KEYS = frozenset({"dl", "download", "generation", "raw", "ref", "version", "versionid"})


def hide_credentials(text: str) -> str:
    """A URL, or a source made of several, as it may be shown and stored."""
    return _QUERY.sub(_hide_query, _USER.sub(_hide_user, text))


def hide_in_message(message: str) -> str:
    """For another program's message, in which a space ends a URL."""
    return " ".join(map(hide_credentials, message.split(" ")))


def strip_credentials(url: str) -> str:
    """With no user and no query at all, so that it names the same file whoever fetches it."""
    return re.split("[?#]", _USER.sub(r"\1", url))[0] if "://" in url else url


def ready_to_open(url: str) -> str:
    """With each `$NAME` replaced, and the user and password quoted as a URL needs them."""

    def value(match: re.Match[str]) -> str:
        found = os.environ.get(match[1])
        if not found:
            raise RobustgateError(
                f"{hide_credentials(url)} needs the environment variable {match[1]}. Set it."
            )
        return found

    def user(match: re.Match[str]) -> str:
        parts = [
            quote(value(named), safe=":")
            if (named := _VARIABLE.fullmatch(part))
            else quote(part, "%")
            for part in match[2].split(":", 1)
        ]
        return f"{match[1]}{':'.join(parts)}@"

    def query(match: re.Match[str]) -> str:
        return match[1] + _VARIABLE.sub(value, match[2]).removeprefix("?")

    return _QUERY.sub(query, _USER.sub(user, url))


def quote_users(text: str) -> str:
    """After this, no character of a password can be taken for the end of its URL's host."""
    return _USER.sub(lambda match: f"{match[1]}{quote(match[2], ':%$*')}@", text)


def _hide_user(match: re.Match[str]) -> str:
    scheme, user = match.groups()
    # Over HTTP a name alone is often a token. Elsewhere it is an account or an Azure container.
    harmless = ":" not in user and not scheme.lower().startswith("http")
    if harmless or _VARIABLE.fullmatch(user.split(":", 1)[-1]):
        return match[0]
    return f"{scheme}{HIDDEN}@"


def _hide_query(match: re.Match[str]) -> str:
    def is_harmless(pair: str) -> bool:
        key, _, value = pair.partition("=")
        return key.lower() in _PUBLIC_KEYS or _VARIABLE.fullmatch(value or key) is not None

    return match[0] if all(map(is_harmless, match[2].split("&"))) else match[1] + HIDDEN
