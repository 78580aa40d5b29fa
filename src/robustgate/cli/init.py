"""The commands that set a project up."""

import sys
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Literal

from typer import Option, Typer

from robustgate.cli.exits import COULD_NOT_JUDGE, command

app = Typer()


@app.command()
def init(
    model: Annotated[
        str | None,
        Option("--model", metavar="MODEL", help="A source, a card or an ONNX file."),
    ] = None,
    weights: Annotated[
        str | None, Option(metavar="PATH|URL", help="Your weights for that source.")
    ] = None,
    data: Annotated[
        str | None, Option(metavar="SOURCE", help="A folder of class folders, or a label file.")
    ] = None,
    unlabelled: Annotated[
        bool, Option("--unlabelled", help="Those photos have no labels.")
    ] = False,
    ci: Annotated[
        Literal["github", "gitlab", "none"] | None,
        Option(help="Whose CI files to write.  [default: gitlab if it has them, else github]"),
    ] = None,
) -> None:
    """Set up cards, policies, the DVC pipeline and workflows here.

    Nothing is overwritten. Without options, it sets up ResNet-50 against ResNet-18 on 20 photos.
    A drafted card has what the model states or your photos prove, and ??? for you to fill in.

    \b
    Examples:
      robustgate init
      robustgate init --model timm:resnet18 --weights runs/best.pt --data photos/val
      robustgate init --model python:nets:build --weights best.pt --data labels.csv
    """
    with command():
        from robustgate.project.init import scaffold
        from robustgate.project.project import Project

        done = scaffold.init(Path(), model, weights, data, ci, unlabelled=unlabelled)
        for verb, paths in (("wrote", done.written), ("kept your own", done.kept)):
            for path in paths:
                print(verb, path.as_posix())
        for note in done.notes:
            print(f"\n{note}")
        pipeline = [Project().repro_command, "python gates/check.py"]
        steps = pipeline if find_spec("dvc") else ["robustgate check"]
        print("\nNext:", "robustgate doctor", *steps, sep="\n  ")


@app.command()
def doctor() -> None:
    """Check the wheels, device, store, cards and data, and say what to fix.

    The models are loaded as evaluate loads them. Exits 0 if all is well, and otherwise 2.

    \b
    Example, from the project's root:
      robustgate doctor
    """
    with command():
        from robustgate.project.init.doctor import examine
        from robustgate.project.project import Project

        healthy = True
        for status in examine(Project()):
            healthy &= status.healthy
            mark = "ok" if status.healthy else "FIX"
            print(f"{mark:<4}{status.subject:<10}{status.text}", flush=True)
        sys.exit(0 if healthy else COULD_NOT_JUDGE)
