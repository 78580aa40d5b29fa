"""`robustgate stage`: the commands that `dvc.yaml` runs."""

from typing import Literal

from typer import Typer

from robustgate.cli.exits import command

app = Typer(help="One step of the DVC pipeline. Use dvc repro to run them.", no_args_is_help=True)

Role = Literal["candidate", "baseline"]
Family = Literal["clean", "corruption", "perturbation", "system", "attack", "dataset"]


@app.command()
def plan() -> None:
    """Resolve params.yaml, the cards, the suite and the policy."""
    with command():
        from robustgate.project.pipeline import stages

        stages.plan()


@app.command()
def data() -> None:
    """Choose, check and hash the photos."""
    with command():
        from robustgate.project.pipeline import stages

        stages.data()


@app.command()
def checkpoint(role: Role) -> None:
    """Pull a card's weights."""
    with command():
        from robustgate.project.pipeline import model_stages

        model_stages.checkpoint(role)


@app.command()
def export(role: Role) -> None:
    """Export to ONNX, and check the file against torch."""
    with command():
        from robustgate.project.pipeline import model_stages

        model_stages.export(role)


@app.command()
def evaluate(role: Role, family: Family) -> None:
    """Measure one model under one family of noise."""
    with command():
        from robustgate.project.pipeline import stages

        stages.evaluate(role, family)


@app.command()
def collect() -> None:
    """Join each model's families, and write DVC's metrics and plots."""
    with command():
        from robustgate.project.pipeline import stages

        stages.collect()


@app.command()
def anchor() -> None:
    """Pull, export and measure the policy's anchor, if it names one."""
    with command():
        from robustgate.project.pipeline import stages

        stages.anchor()


@app.command()
def gate() -> None:
    """Write the verdict and the reports. Exits 0 whatever the verdict."""
    with command():
        from robustgate.project.pipeline import stages

        stages.judge()


@app.command()
def tag() -> None:
    """Tag the candidate's MLflow version with the verdict."""
    with command():
        from robustgate.project.pipeline import recording

        recording.tag()
