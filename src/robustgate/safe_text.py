"""Keeping the names in users' files from steering a terminal or a CI system.

A CI runner obeys a line of its log that starts with `::`, and `##[...]` anywhere in a line. So a
class or a file called `x\\n::error::...` could write annotations, or hide the rest of the log.
"""

import re
from typing import Any, TextIO

_CONTINUED = "  | "
# Of a terminal's escape sequences, only those for colours and progress bars are let through.
_CONTROL = re.compile(
    r"[\x00-\x08\x0b\x0c\x0e-\x1a\x1c-\x1f\x7f-\x9f\u2028\u2029]"
    r"|\x1b(?!\[(?:[\d;]*m|2K|1?A|\?25[hl]))"
)
_CI_COMMAND = re.compile(r"(?:^|[\r\n])[^\S\r\n]*::|##\w*\[")


def printable(text: str) -> str:
    """As one line, with no control characters."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else "\N{REPLACEMENT CHARACTER}" for c in text)


def safe_message(text: str) -> str:
    """An error or a log record. A bar starts each further line, whoever put the line break in."""
    lines = (printable(line.removeprefix(_CONTINUED)) for line in text.split("\n"))
    return _escaped(f"\n{_CONTINUED}".join(lines))


class SafeStream:
    """Standard output or error, made safe for tables, wrapped text, tracebacks and warnings."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self._line = ""  # written so far, since one line may come in several writes

    def write(self, text: str) -> int:
        line = _escaped(self._line + _escaped(text, _CONTROL))
        self._stream.write(line[len(self._line) :])
        self._line = re.split("[\r\n]", line)[-1]
        return len(text)

    def writelines(self, lines: list[str]) -> None:
        self.write("".join(lines))

    def flush(self) -> None:
        self._stream.flush()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def _escaped(text: str, pattern: re.Pattern[str] = _CI_COMMAND) -> str:
    """Each match's last character, in JSON's notation, so that printed JSON keeps its meaning."""
    return pattern.sub(lambda match: f"{match[0][:-1]}\\u{ord(match[0][-1]):04x}", text)
