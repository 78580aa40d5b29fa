"""Telling GitHub Actions about a verdict. Only the comment needs a token."""

import json
import logging
import os
import re
from itertools import count
from pathlib import Path
from typing import Any
from urllib.error import HTTPError
from urllib.request import Request, urlopen

from robustgate.errors import RobustgateError, gist
from robustgate.gates.verdict import Verdict
from robustgate.reports import MARKDOWN, VERDICT, read_error
from robustgate.storage.files import digest

logger = logging.getLogger(__name__)

_PAGE = 100
_LONGEST_ERROR = 10_000


def announce(folder: Path, *, comment: bool, key: str) -> None:
    """The exit code of the gate's own step decides the merge, so this one only informs."""
    outcome, report = _read(folder)
    _append("GITHUB_STEP_SUMMARY", report)
    _append("GITHUB_OUTPUT", f"outcome={outcome}\n")
    if not comment:
        return
    event = json.loads(Path(_variable("GITHUB_EVENT_PATH")).read_bytes())
    if "pull_request" not in event:
        logger.info("No comment: this run is not for a pull request.")
        return
    try:
        _comment(int(event["pull_request"]["number"]), report, key)
    except OSError as error:
        refused = isinstance(error, HTTPError) and error.code in (401, 403, 404)
        why = "It needs pull-requests: write, which a fork's token never has. " if refused else ""
        logger.warning(
            "The comment was not posted (%s). %sThe job's summary has the report.",
            gist(error),
            why,
            extra={"annotation": "warning"},
        )


def _read(folder: Path) -> tuple[str, str]:
    if (folder / VERDICT).is_file():
        verdict = Verdict.read(folder / VERDICT, "Run the gate again.")
        return verdict.outcome, (folder / MARKDOWN).read_text(encoding="utf-8")
    report = "## COULD NOT JUDGE\n\n"
    cause = (read_error(folder) or "")[:_LONGEST_ERROR]
    if not cause:
        return "error", report + "The log of the step that failed says why.\n"
    return "error", report + re.sub("(?m)^", "    ", "\n".join(cause.splitlines())) + "\n"


def _comment(number: int, report: str, key: str) -> None:
    issues = f"repos/{_variable('GITHUB_REPOSITORY')}/issues"
    marker = f"<!-- robustgate {digest(key)[:8]} -->\n"
    body = {"body": marker + report}
    for page in count(1):
        comments = _call("GET", f"{issues}/{number}/comments?per_page={_PAGE}&page={page}")
        for earlier in comments:
            # A person's comment may quote the marker, and its author could edit the report.
            if (earlier["user"] or {}).get("type") == "Bot" and earlier["body"].startswith(marker):
                _call("PATCH", f"{issues}/comments/{int(earlier['id'])}", body)
                return
        if len(comments) < _PAGE:
            break
    _call("POST", f"{issues}/{number}/comments", body)


def _call(method: str, path: str, body: object = None) -> Any:
    headers = {"Accept": "application/vnd.github+json", "Content-Type": "application/json"}
    content = None if body is None else json.dumps(body).encode()
    request = Request(f"{_variable('GITHUB_API_URL')}/{path}", content, headers, method=method)
    request.add_unredirected_header("Authorization", f"Bearer {_variable('GITHUB_TOKEN')}")
    with urlopen(request, timeout=30) as response:
        return json.load(response)


def _append(variable: str, text: str) -> None:
    with Path(_variable(variable)).open("a", encoding="utf-8") as file:
        file.write(text)


def _variable(name: str) -> str:
    if not (value := os.environ.get(name)):
        raise RobustgateError(f"{name} is not set. Run this in a GitHub Actions step that has it.")
    return value
