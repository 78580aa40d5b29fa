"""`report.html`: one file that loads nothing else and runs no script."""

from robustgate.gates.verdict import Verdict
from robustgate.reports import charts, formatting, wording
from robustgate.reports.notes import legend, remarks
from robustgate.reports.pages import render_page
from robustgate.reports.selection import excerpt, status
from robustgate.results.breakdowns import by_budget, by_corruption, most_hurt
from robustgate.results.gallery import Gallery
from robustgate.results.results import Results

_MOST_ROWS = 40
_MOST_FOLDED_ROWS = 2000  # with many more, a browser takes seconds to open the page
_MOST_CLASSES = 8


def render_html(
    verdict: Verdict,
    candidate: Results | None = None,
    baseline: Results | None = None,
    gallery: Gallery = (),
) -> str:
    shown, rest = excerpt(verdict.findings, _MOST_ROWS)
    return render_page(
        "report.html.jinja",
        verdict=verdict,
        shown=shown,
        folded=rest[:_MOST_FOLDED_ROWS],
        left_out=rest[_MOST_FOLDED_ROWS:],
        heat_map=charts.HeatMap(by_corruption(candidate, baseline) if candidate else []),
        curves=by_budget(candidate, baseline) if candidate else [],
        hurt=most_hurt(candidate, baseline, _MOST_CLASSES) if candidate and baseline else [],
        compared=baseline is not None,
        gallery=gallery,
        formatting=formatting,
        charts=charts,
        status=status,
        wording=wording,
        legend=legend,
        remarks=remarks,
    )
