"""The commands that read and write the MLflow registry."""

import sys
from typing import Annotated

from typer import Argument, Option, Typer

from robustgate.cli.exits import OUTCOMES, command

app = Typer()

Name = Annotated[
    str | None,
    Option(
        "--name", metavar="NAME", help="The registered model.  [default: the project's candidate's]"
    ),
]
Reason = Annotated[str | None, Option(metavar="TEXT", help="Why, for the history.")]


@app.command()
def register() -> None:
    """Record the last dvc repro's models, results and verdict in MLflow.

    dvc repro does this itself; run it by hand after the store was down. Repeating it adds nothing.

    \b
    Example:
      robustgate register
    """
    with command():
        from robustgate.project.pipeline.register import register
        from robustgate.project.project import Project

        register(Project(), by_hand=True)


@app.command()
def promote(
    version: Annotated[
        str | None,
        Argument(
            metavar="[VERSION]",
            help="A number, or models:/NAME/3.  [default: the project's candidate]",
        ),
    ] = None,
    first: Annotated[
        bool, Option("--first", help="There is no champion yet. Needs --reason.")
    ] = False,
    force: Annotated[
        bool, Option("--force", help="Whatever the verdict says. Needs --reason.")
    ] = False,
    reason: Reason = None,
    name: Name = None,
) -> None:
    """Make a version that passed the gate the champion.

    It must have passed against the present champion. Exits 0 if it is the champion afterwards,
    1 if it regressed, 3 if it was inconclusive, and otherwise 2.

    \b
    Examples:
      robustgate promote --first --reason "The model that we ship today"
      robustgate promote
      robustgate promote 3 --force --reason "Fixes the outage; fog can wait"
    """
    with command():
        from robustgate.project import releases
        from robustgate.project.project import Project
        from robustgate.registry.promotion import NotPassedError

        try:
            print(releases.promote(Project(), version, name, reason, first=first, force=force))
        except NotPassedError as refusal:
            print(refusal, file=sys.stderr)
            sys.exit(OUTCOMES[refusal.outcome])


@app.command()
def rollback(reason: Reason = None, name: Name = None) -> None:
    """Restore the previous champion.

    Each repeat goes one champion further back, unless the last one was cut short.

    \b
    Example:
      robustgate rollback --reason "Too many misses at night"
    """
    with command():
        from robustgate.project import releases
        from robustgate.project.project import Project

        releases.rollback(Project(), name, reason, say=lambda text: print(text, flush=True))


@app.command()
def history(
    as_json: Annotated[bool, Option("--json", help="Print JSON, with more detail.")] = False,
    name: Name = None,
) -> None:
    """List the versions, and who promoted which.

    \b
    Examples:
      robustgate history
      robustgate history --json | jq .champion
    """
    with command():
        from robustgate.project import releases
        from robustgate.project.project import Project
        from robustgate.registry.history_table import render_history

        found = releases.history(Project(), name)
        print(found.model_dump_json(indent=2) if as_json else render_history(found))
