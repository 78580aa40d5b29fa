"""The options that the commands which train have in common."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Option

Out = Annotated[Path | None, Option(metavar="DIR", help="[default: runs/ and the file's name]")]
DeviceOption = Annotated[
    Literal["auto", "cpu", "cuda"], Option(help="auto is cuda where there is a GPU.")
]
Workers = Annotated[
    int | None, Option(min=0, help="Processes that prepare batches.  [default: by the cores]")
]
NoMlflow = Annotated[bool, Option("--no-mlflow", help="Log nothing to MLflow.")]
