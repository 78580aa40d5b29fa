"""`report.html`: one file that loads nothing else."""

from jinja2 import Environment, PackageLoader, StrictUndefined

from robustgate.gates.verdict import Verdict
from robustgate.reports import wording
from robustgate.reports.cells import tabulate
from robustgate.reports.gallery import Gallery
from robustgate.results.results import Results
from robustgate.spec.records import FORMAT_VERSION


def render_html(
    verdict: Verdict,
    candidate: Results | None = None,
    baseline: Results | None = None,
    gallery: Gallery = (),
) -> str:
    environment = Environment(
        loader=PackageLoader("robustgate.reports"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    template = environment.get_template("report.html.jinja")
    return template.render(
        verdict=verdict, wording=wording, tabulate=tabulate, format_version=FORMAT_VERSION
    )
