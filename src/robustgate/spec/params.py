"""`params.yaml`: what a project compares, on which data, under which policy."""

from pathlib import Path
from typing import Annotated

from pydantic import Field, field_validator

from robustgate.spec.config import load_yaml
from robustgate.spec.numbers import Whole
from robustgate.spec.records import Document
from robustgate.spec.run_config import RunConfig
from robustgate.spec.urls import SourceText

CHAMPION = "champion"
SHIPPED = "shipped"  # the champion; without one, the model before this one; else none
FIRST = "first"  # the champion; without one, none

Text = Annotated[str, Field(min_length=1)]


class Params(RunConfig, Document):
    model: SourceText
    baseline: SourceText | None
    data: SourceText
    suite: Text = "pr"
    policy: Text
    budget: Annotated[Whole, Field(ge=1)] | None = None  # the most forward passes for a verdict
    # Tells this project's models on a shared server. By default, its first commit does.
    project: Annotated[Text, Field(coerce_numbers_to_str=True)] | None = None
    gallery: bool = True
    share_photos: bool = False  # also in the reports that CI and MLflow get

    @field_validator("baseline", mode="before")
    @classmethod
    def _card_or_none(cls, baseline: object) -> object:
        if baseline is None:
            raise ValueError("is empty. Write shipped, champion, git:REF, a card's path, or none.")
        if not isinstance(baseline, str):
            return baseline
        word = baseline.casefold()
        return None if word == "none" else word if word in (CHAMPION, SHIPPED, FIRST) else baseline

    @field_validator("budget", mode="before")
    @classmethod
    def _no_budget(cls, budget: object) -> object:
        return None if isinstance(budget, str) and budget.casefold() == "none" else budget


def load_params(path: Path) -> Params:
    return load_yaml(path, Params, "params file")


def repro_command(params_file: Path) -> str:
    """What runs the pipeline that lies beside `params_file`, a path from the project's root."""
    pipeline = params_file.with_name("dvc.yaml")
    return f"dvc repro {pipeline.as_posix()}" if pipeline.parent.parts else "dvc repro"
