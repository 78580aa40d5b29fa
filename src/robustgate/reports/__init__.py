"""A verdict, for people and for CI. Every format takes its sentences from `wording`."""

from collections.abc import Callable
from pathlib import Path

from robustgate.files import write_text
from robustgate.gates.verdict import Verdict
from robustgate.reports.html import render_html
from robustgate.reports.junit import render_junit
from robustgate.reports.markdown import render_markdown

VERDICT = "verdict.json"
REPORTS: dict[str, Callable[[Verdict], str]] = {
    "report.md": render_markdown,
    "report.html": render_html,
    "junit.xml": render_junit,
}


def write_reports(verdict: Verdict, folder: Path) -> None:
    for name, render in REPORTS.items():
        write_text(folder / name, render(verdict))
    verdict.write(folder / VERDICT)


def remove_reports(folder: Path) -> None:
    for name in (VERDICT, *REPORTS):
        (folder / name).unlink(missing_ok=True)
