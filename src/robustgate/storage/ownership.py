"""Telling robustgate's files from the user's, so that only its own are replaced or removed.

A name proves nothing, since a training run has a `metrics.json` too. Each format that robustgate
writes has a signature in its content instead, which also survives a copy or a killed run.
"""

import re
from collections.abc import Callable, Iterable
from pathlib import Path

from robustgate.errors import RobustgateError, listing

Proof = Callable[[Path], bool]

ERROR_HEADING = "robustgate could not judge:\n"
_ELSEWHERE = "choose another --out"

_END_BYTES = 8 << 20
_VERSIONED = rb'\{\s*"format_version": ?\d+'
_METRIC = rb'"[^"/]+/(?:[^"\\]|\\.)*": ?[-+.e\d]+'
# By suffix. Each is matched from the start of the file.
_SIGNATURES = {
    ".json": _VERSIONED
    + rb'(?:(?:,\s*%b)*\s*\}|,.*?"(?:predictions|policy|card|results)_sha256":)' % _METRIC,
    ".parquet": rb"PAR1.*robustgate\.format_version",
    ".md": rb"#.*<!-- robustgate \w+, format \d+ -->\s*\Z",
    ".html": rb'.{,1000}<meta name="generator" content="robustgate ',
    ".xml": rb'.{,200}<testsuite name="robustgate"[^>]*>\s*<properties>\s*<property name="format_v',
    ".csv": rb"format_version,(?:board,model|variant,metric|factor,change),",
    ".txt": ERROR_HEADING.encode(),
}


def starts_with(path: Path, pattern: bytes) -> bool:
    """False for what cannot be read as a file. Of a huge one, only the two ends are read."""
    if not path.is_file():
        return False
    try:
        with path.open("rb") as file:
            start = file.read(_END_BYTES)
            file.seek(max(len(start), path.stat().st_size - _END_BYTES))
            return bool(re.match(pattern, start + file.read(), re.DOTALL))
    except OSError:
        return False


def is_signed(path: Path) -> bool:
    """Whether it is results, a verdict, a report, a leaderboard or a study's table."""
    return path.suffix in _SIGNATURES and starts_with(path, _SIGNATURES[path.suffix])


def is_replaceable(path: Path, is_own: Proof = is_signed) -> bool:
    """Whether nothing of the user's is lost: it is missing, empty, or robustgate's own."""
    if not path.exists():
        return not path.is_symlink()
    return path.is_file() and (path.stat().st_size == 0 or is_own(path))


def require_own(paths: Iterable[Path], is_own: Proof = is_signed, remedy: str = _ELSEWHERE) -> None:
    """Refuse if writing these files would replace any of the user's."""
    if theirs := [str(path) for path in paths if not is_replaceable(path, is_own)]:
        them = "them" if theirs[1:] else "it"
        raise RobustgateError(
            f"{listing(theirs)} would be lost, and robustgate cannot tell that it wrote {them}. "
            f"Move {them} away, or {remedy}."
        )


def remove_own(paths: Iterable[Path], is_own: Proof = is_signed) -> None:
    """Make room for these files, or refuse.

    Its own go even then, since a refusal is a failed run, and must not leave an earlier pass.
    """
    paths = list(paths)
    for path in paths:
        if is_own(path):
            path.unlink(missing_ok=True)
    require_own(paths, is_own)
