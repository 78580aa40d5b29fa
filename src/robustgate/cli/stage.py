"""`robustgate stage`: the command that `dvc.yaml` runs."""

from pkgutil import resolve_name
from typing import Annotated

from typer import Argument, Typer

from robustgate.cli.exits import command
from robustgate.cli.startup import put_off_pandas
from robustgate.errors import RobustgateError

app = Typer()

# Each is imported only when it is run.
_STAGES = {
    "data": "stages:data",
    "checkpoint candidate": "model_stages:checkpoint",
    "checkpoint baseline": "model_stages:checkpoint",
    "export candidate": "model_stages:export",
    "export baseline": "model_stages:export",
    "evaluate": "stages:evaluate",
    "gate": "stages:gate",
    "register": "register_once:register_once",
}


@app.command()
def stage(words: Annotated[list[str], Argument(metavar="STAGE [ROLE]")]) -> None:
    """One step of the DVC pipeline. Use dvc repro to run them."""
    with command():
        put_off_pandas()
        from robustgate.project.project import Project

        project, name = Project(), " ".join(words)
        if name not in _STAGES:
            raise RobustgateError(
                f"There is no stage '{name}': {project.pipeline_file} was written by another "
                f"version of robustgate. Delete {project.pipeline_file}, and run robustgate init."
            )
        resolve_name(f"robustgate.project.pipeline.{_STAGES[name]}")(project, *words[1:])
