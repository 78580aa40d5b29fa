"""`params.yaml`: what a project compares, on which data, under which policy."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, field_validator

from robustgate.spec.config import load_yaml
from robustgate.spec.numbers import Whole
from robustgate.spec.records import Document
from robustgate.spec.urls import SourceText

CHAMPION = "champion"

Device = Literal["cpu", "cuda"]
DeviceChoice = Literal["auto", "cpu", "cuda"]
ExecutorName = Literal["local", "ray"]
Runtime = Literal["onnx", "torch"]
Precision = Literal["float32", "float16"]
Text = Annotated[str, Field(min_length=1)]


class Params(Document):
    model: SourceText
    baseline: SourceText | None
    data: SourceText
    images: Annotated[Whole, Field(ge=1)] | None = None
    suite: Text = "pr"
    policy: Text
    device: DeviceChoice = "auto"
    runtime: Runtime = "onnx"
    precision: Precision = "float32"
    seed: Whole = 0
    batch_size: Annotated[Whole, Field(ge=1)] | None = None
    executor: ExecutorName = "local"
    skip_unreadable: bool = False
    gallery: bool = True

    @field_validator("baseline", mode="before")
    @classmethod
    def _card_or_none(cls, baseline: object) -> object:
        if baseline is None:
            raise ValueError("is empty. Give a card's path, champion or git:REF, or write none.")
        if not isinstance(baseline, str):
            return baseline
        return {"none": None, CHAMPION: CHAMPION}.get(baseline.casefold(), baseline)

    @field_validator("images", mode="before")
    @classmethod
    def _all_images(cls, images: object) -> object:
        return None if isinstance(images, str) and images.casefold() == "all" else images


def load_params(path: Path) -> Params:
    return load_yaml(path, Params, "params file")
