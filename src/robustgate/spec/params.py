"""`params.yaml`: what a project compares, on which data, under which policy."""

from pathlib import Path
from typing import Annotated

from pydantic import Field, field_validator

from robustgate.spec.config import load_yaml
from robustgate.spec.records import Document
from robustgate.spec.run_config import RunConfig
from robustgate.spec.urls import SourceText

CHAMPION = "champion"

Text = Annotated[str, Field(min_length=1)]


class Params(RunConfig, Document):
    model: SourceText
    baseline: SourceText | None
    data: SourceText
    suite: Text = "pr"
    policy: Text
    gallery: bool = True
    share_photos: bool = False  # also in the reports that CI and MLflow get

    @field_validator("baseline", mode="before")
    @classmethod
    def _card_or_none(cls, baseline: object) -> object:
        if baseline is None:
            raise ValueError("is empty. Give a card's path, champion or git:REF, or write none.")
        if not isinstance(baseline, str):
            return baseline
        return {"none": None, CHAMPION: CHAMPION}.get(baseline.casefold(), baseline)


def load_params(path: Path) -> Params:
    return load_yaml(path, Params, "params file")


def repro_command(params_file: Path) -> str:
    """What runs the pipeline that lies beside `params_file`, a path from the project's root."""
    pipeline = params_file.with_name("dvc.yaml")
    return f"dvc repro {pipeline.as_posix()}" if pipeline.parent.parts else "dvc repro"
