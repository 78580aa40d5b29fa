"""The commands that compare architectures and training techniques."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option, Typer

from robustgate.cli.exits import command
from robustgate.cli.training_options import DeviceOption, NoMlflow, Out, Workers

app = Typer()


@app.command()
def zoo(
    pattern: Annotated[str, Argument(metavar="[TEXT]", help="Part of a name or a family.")] = "",
) -> None:
    """List the public models that zoo:NAME stands for.

    \b
    Example:
      robustgate zoo mobilenet
    """
    with command():
        from robustgate.cli.zoo import list_zoo

        print(list_zoo(pattern))


@app.command()
def describe(
    model: Annotated[str, Argument(metavar="MODEL", help="A card's path, or a source.")],
) -> None:
    """Count a model's parameters and FLOPs, as a line for its card.

    \b
    Example:
      robustgate describe registry/model.yaml
    """
    with command():
        from robustgate.cli.zoo import describe

        print(describe(model))


@app.command()
def leaderboard(
    folders: Annotated[
        list[Path] | None,
        Argument(metavar="[DIR]...", help="Results, or folders of them.  [default: MLflow's]"),
    ] = None,
    out: Annotated[Path, Option(metavar="DIR", help="Where to write it.")] = Path("leaderboard"),
    metric: Annotated[
        list[str] | None,
        Option(metavar="PATTERN", help="A column; the first sets the order. Repeatable."),
    ] = None,
) -> None:
    """Rank the models that were measured the same way, as a page, a CSV and Markdown.

    \b
    Examples:
      robustgate leaderboard
      robustgate leaderboard results/ --metric 'corruption/*/top1' --out board
    """
    with command():
        from robustgate.project.leaderboards import leaderboard
        from robustgate.project.project import Project

        for path in leaderboard(Project(), folders or (), out, metric or ()):
            print(f"Wrote {path}")


@app.command()
def train(
    recipe: Annotated[Path, Argument(metavar="RECIPE", help="The recipe's file.")],
    out: Out = None,
    device: DeviceOption = "auto",
    workers: Workers = None,
    no_mlflow: NoMlflow = False,
) -> None:
    """Train or fine-tune a card's model, and write its weights and card.

    The same command resumes a run that was stopped.

    \b
    Examples:
      robustgate train robust.yaml
      torchrun --standalone --nproc-per-node 4 --no-python robustgate train robust.yaml
    """
    with command():
        from robustgate.project import training
        from robustgate.project.project import Project

        out = out or Path("runs", recipe.stem)
        record = training.train(
            Project(), recipe, out, device=device, workers=workers, mlflow=not no_mlflow
        )
        if record:
            loss = record.epochs[-1].loss
            print(f"Wrote {out / 'card.yaml'}. The last epoch's loss was {loss:.3f}.")


@app.command()
def study(
    file: Annotated[Path, Argument(metavar="FILE", help="The study's file.")],
    out: Out = None,
    device: DeviceOption = "auto",
    executor: Annotated[
        Literal["local", "ray"], Option(help="ray works on the cluster at RAY_ADDRESS.")
    ] = "local",
    workers: Workers = None,
    no_mlflow: NoMlflow = False,
) -> None:
    """Train and evaluate variants of a recipe, and report each factor's effect.

    The same command skips what is done.

    \b
    Example:
      robustgate study examples/fashion/study.yaml
    """
    with command():
        from robustgate.project import training
        from robustgate.project.project import Project
        from robustgate.reports.study import render_study

        out = out or Path("runs", file.stem)
        findings = training.study(
            Project(),
            file,
            out,
            device=device,
            executor=executor,
            workers=workers,
            mlflow=not no_mlflow,
        )
        print(f"{render_study(findings)}\nWrote {out / 'study.md'}")
