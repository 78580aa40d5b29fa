"""A verdict, for people and for CI. Every format takes its sentences from `wording` and `notes`."""

from pathlib import Path

from robustgate.gates.verdict import Verdict
from robustgate.reports.html import render_html
from robustgate.reports.junit import render_junit
from robustgate.reports.markdown import render_markdown
from robustgate.results.gallery import Gallery
from robustgate.results.results import Results
from robustgate.storage.files import write_text
from robustgate.storage.ownership import ERROR_HEADING, is_replaceable, is_signed, remove_own

VERDICT = "verdict.json"
MARKDOWN = "report.md"
HTML = "report.html"
JUNIT = "junit.xml"
ERROR = "error.txt"  # why a check could not judge
REPORTS = (MARKDOWN, HTML, JUNIT)


def write_reports(
    verdict: Verdict,
    folder: Path,
    candidate: Results | None = None,
    baseline: Results | None = None,
    gallery: Gallery = (),
) -> None:
    """Without the results, the HTML report leaves out the charts that are drawn from them."""
    write_text(folder / MARKDOWN, render_markdown(verdict))
    write_text(folder / HTML, render_html(verdict, candidate, baseline, gallery))
    write_text(folder / JUNIT, render_junit(verdict))
    verdict.write(folder / VERDICT)


def remove_reports(folder: Path) -> None:
    """Refuses a folder in which a file of the user's has the name of the verdict or a report."""
    if is_signed(folder / ERROR):
        (folder / ERROR).unlink(missing_ok=True)
    remove_own(folder / name for name in (VERDICT, *REPORTS))


def write_error(error: Exception, folder: Path) -> None:
    """The log has it too, so a file of the user's by that name is no reason to refuse a run."""
    if is_replaceable(folder / ERROR):
        write_text(folder / ERROR, f"{ERROR_HEADING}{error}\n")


def read_error(folder: Path) -> str | None:
    if not is_signed(folder / ERROR):
        return None
    return (folder / ERROR).read_text(encoding="utf-8").removeprefix(ERROR_HEADING)
