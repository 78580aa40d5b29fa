"""`robustgate explain`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Context, Option, Typer

from robustgate.cli.exits import command
from robustgate.cli.settings import SETTINGS, CommandWithSettings
from robustgate.errors import RobustgateError

app = Typer()

_USAGE = (
    "Give CANDIDATE, BASELINE and --data together, or none of them to explain the project's last "
    "verdict, or the one in --verdict."
)


@app.command(cls=CommandWithSettings)
def explain(
    context: Context,
    candidate: Annotated[
        str | None, Argument(metavar="[CANDIDATE]", help="The worse model: a card or a source.")
    ] = None,
    baseline: Annotated[
        str | None, Argument(metavar="[BASELINE]", help="The model that it is compared with.")
    ] = None,
    data: Annotated[
        str | None, Option(metavar="SOURCE", help="The photos, for two models that are named.")
    ] = None,
    only: Annotated[
        list[str] | None,
        Option(metavar="GLOB", help="Explain matching conditions, not the worst. Repeatable."),
    ] = None,
    repair: Annotated[
        bool, Option("--repair", help="Write the smallest repair that was found, and judge it.")
    ] = False,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="Where the files go.  [default: outputs/explain]")
    ] = None,
    budget: Annotated[
        int | None, Option(metavar="PASSES", min=1, help="The most forward passes.")
    ] = None,
    suite: Annotated[
        str | None, Option(metavar="NAME|FILE", help="For models that are named.  [default: pr]")
    ] = None,
    verdict: Annotated[
        Path | None, Option(metavar="DIR", help="Where the verdict is, if check was given --out.")
    ] = None,
    no_gallery: Annotated[
        bool, Option("--no-gallery", help="Leave the photos out of the page.")
    ] = False,
) -> None:
    """Name the cause of a regression, and repair it.

    \b
    Examples, the first for the last verdict of the project in this folder:
      robustgate explain --repair
      robustgate explain int8.yaml float.yaml --data photos --only 'corruption/contrast/*'
    """
    with command():
        from robustgate.project import explain as explaining
        from robustgate.project.project import Project
        from robustgate.reports.terminal import print_explanation

        settings = context.meta.get(SETTINGS, {}) | ({"suite": suite} if suite else {})
        chosen: dict[str, Any] = {"budget": budget, "gallery": False if no_gallery else None}
        chosen = {key: value for key, value in chosen.items() if value is not None}
        out = out or Project().outputs / "explain"
        if candidate and baseline and data and not verdict:
            explanation = explaining.explain(
                candidate,
                baseline,
                data,
                only=only or (),
                repair=repair,
                out=out,
                **chosen | settings,
            )
        elif candidate or baseline or data:
            raise RobustgateError(_USAGE)
        elif settings:
            raise RobustgateError(
                f"--{min(settings).replace('_', '-')} would have no effect, since a verdict is "
                "explained with its own settings. Leave it out, or name the models and --data."
            )
        else:
            explanation = explaining.explain_last_verdict(
                Project(overrides=chosen),
                only or (),
                repair=repair,
                out=out,
                verdict_folder=verdict,
            )
        print_explanation(explanation, out)
