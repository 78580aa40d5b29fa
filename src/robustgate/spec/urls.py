"""The URLs that a card may give in place of a path."""

import re

# The second form is a password with a slash in it, as opposed to a port.
_USER = re.compile(r"(?<=://)(?:[^/]*@|[^/:\[]*:(?!\d+(?:/|$)).*@)")


def is_url(text: str) -> bool:
    return "://" in text


def public(text: str) -> str:
    """A URL without its user, password and query, any of which may be a secret."""
    return re.sub(r"[?#].*", "", _USER.sub("", text), flags=re.DOTALL) if is_url(text) else text
