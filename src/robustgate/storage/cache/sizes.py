"""Sizes as people write them, and the cache's limit."""

import os
import re

from robustgate.errors import RobustgateError

LIMIT = "ROBUSTGATE_CACHE_LIMIT"
_DEFAULT = "20GB"
_SIZE = re.compile(r"([0-9]{1,15}(?:\.[0-9]+)?) ?(?:([kmgt])(i?)b?|b)", re.IGNORECASE)


def cache_limit() -> int | None:
    """In bytes; None for no limit."""
    text = os.environ.get(LIMIT, "").strip() or _DEFAULT
    return None if text.casefold() == "none" else parse_size(text, LIMIT)


def parse_size(text: str, origin: str) -> int:
    if text == "0":
        return 0
    match = _SIZE.fullmatch(text)
    if not match:
        raise RobustgateError(f"{origin} is '{text}'. Write a size with its unit, such as 20GB.")
    power = " kmgt".index((match[2] or " ").lower())
    return round(float(match[1]) * int((1024 if match[3] else 1000) ** power))


def show_size(size: int) -> str:
    for power, unit in ((4, "TB"), (3, "GB"), (2, "MB"), (1, "kB")):
        if size >= 1000**power:
            return f"{size / 1000**power:.1f} {unit}"
    return f"{size} B"
