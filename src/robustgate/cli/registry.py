"""The commands that read and write the MLflow registry."""

from typer import Typer

from robustgate.cli.exits import command

app = Typer()


@app.command()
def register() -> None:
    """Record the pipeline's models and results in MLflow.

    Run it from the project's root. Repeating it adds nothing.

    \b
    Example:
      MLFLOW_TRACKING_URI=https://mlflow.example.com robustgate register
    """
    with command():
        from robustgate.project import recording

        recording.register()
