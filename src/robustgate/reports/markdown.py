"""`report.md`, for a pull request or a job summary."""

import re
from collections.abc import Iterable

from robustgate.gates.verdict import Verdict
from robustgate.reports import wording
from robustgate.spec.records import FORMAT_VERSION

# What could start markup, a table cell or a formula. `@` and `#` are mentions and links on GitHub.
_MARKUP = re.compile(r"[\\`*\[\]<>|~$&@#]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.")


def render_markdown(verdict: Verdict) -> str:
    table = [
        _row(map(_text, wording.HEADER)),
        _row("---:" if numeric else "---" for numeric in wording.NUMERIC),
        *(_row(map(_text, wording.cells(finding))) for finding in verdict.findings),
    ]
    blocks = [
        f"## {_text(wording.headline(verdict))}",
        "\n".join(f"- {_text(cause)}" for cause in wording.causes(verdict)),
        _text(wording.setting(verdict)),
        "\n".join(table),
        *map(_text, wording.notes(verdict)),
        f"<!-- robustgate report, format {FORMAT_VERSION} -->",
    ]
    return "\n\n".join(block for block in blocks if block) + "\n"


def _row(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"


def _text(text: str) -> str:
    return _MARKUP.sub(lambda match: "\\" + match[0], text)
