"""`report.html`: one file that loads nothing else."""

from jinja2 import Environment, PackageLoader, StrictUndefined

from robustgate.gates.verdict import Verdict
from robustgate.reports import wording
from robustgate.spec.records import FORMAT_VERSION


def render_html(verdict: Verdict) -> str:
    environment = Environment(
        loader=PackageLoader("robustgate.reports"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    template = environment.get_template("report.html.jinja")
    return template.render(verdict=verdict, wording=wording, format_version=FORMAT_VERSION)
