"""Self-contained HTML pages. Each template extends `base.html.jinja`, which has the shared look."""

from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined

from robustgate.errors import counted
from robustgate.safe_text import printable
from robustgate.spec.records import FORMAT_VERSION


def render_page(template: str, **context: object) -> str:
    return _environment().get_template(template).render(context, format_version=FORMAT_VERSION)


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("robustgate.reports"),
        autoescape=True,
        finalize=_as_text,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(
        counted=counted,
        printable=printable,
        percent=lambda rate: f"{rate:.0%}",
        points=lambda change: f"{change * 100:+z.0f}" if round(change * 100) else "0",
    )
    return environment


def _as_text(value: object) -> object:
    # What a macro returns is a subclass of str, and is markup already.
    return printable(value) if type(value) is str else value
