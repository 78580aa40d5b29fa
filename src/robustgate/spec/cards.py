"""Model cards: the YAML files in `registry/`."""

import re
import unicodedata
from collections import Counter
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from robustgate.spec.numbers import Number, Rate, Whole
from robustgate.spec.records import Document, Record


def _height_and_width(size: object) -> object:
    return size if isinstance(size, list | tuple) else (size, size)


Side = Annotated[Whole, Field(ge=8, le=4096)]
Size = Annotated[tuple[Side, Side], BeforeValidator(_height_and_width)]
Crop = Annotated[Number, Field(ge=0.1, le=1)]
Spread = Annotated[Rate, Field(gt=0)]
Interpolation = Literal["nearest", "bilinear", "bicubic", "box", "hamming", "lanczos"]
CropMode = Literal["center", "squash"]


class Preprocess(Record):
    """How a photo becomes the model's input: resize, crop the centre, normalise."""

    size: Size
    crop: Crop
    mode: CropMode = "center"
    interpolation: Interpolation
    mean: tuple[Number, Number, Number]
    std: tuple[Spread, Spread, Spread]


class PreprocessChanges(Record):
    """The parts of `Preprocess` that a card sets. The source knows the rest."""

    size: Size | None = None
    crop: Crop | None = None
    mode: CropMode | None = None
    interpolation: Interpolation | None = None
    mean: tuple[Number, Number, Number] | None = None
    std: tuple[Spread, Spread, Spread] | None = None

    @field_validator("mean", "std", mode="before")
    @classmethod
    def _unit_scale(cls, values: object) -> object:
        if isinstance(values, list) and any(isinstance(v, int | float) and v > 1 for v in values):
            raise ValueError(f"is {values}, but pixels run from 0 to 1. Divide each by 255.")
        return values


class Card(Document):
    name: str = "classifier"
    source: str
    weights: str | None = None
    weights_key: str | None = None
    sha256: str | None = None
    classes: tuple[str, ...] | str | None = None
    preprocess: PreprocessChanges = PreprocessChanges()

    @field_validator("name")
    @classmethod
    def _registrable(cls, name: str) -> str:
        name = unicodedata.normalize("NFC", name)
        if not re.fullmatch(r"\w[\w .-]{0,199}", name):
            raise ValueError(
                f"is '{name}', which MLflow cannot use in a model URI. "
                "Use letters, digits, spaces, '.', '-' and '_'."
            )
        return name

    @field_validator("source")
    @classmethod
    def _known_kind(cls, source: str) -> str:
        if not re.fullmatch(r"timm:\S+|python:\w+(\.\w+)*:\w+|onnx:.+", source):
            raise ValueError(f"is '{source}'. Write timm:NAME, python:MODULE:FACTORY or onnx:PATH.")
        return source

    @model_validator(mode="after")
    def _one_file(self) -> Self:
        if self.weights and self.source.startswith("onnx:"):
            raise ValueError("names weights, but an ONNX file has its own. Remove weights.")
        return self

    @field_validator("weights")
    @classmethod
    def _local(cls, weights: str | None) -> str | None:
        if weights and "://" in weights:
            raise ValueError("is a URL. Download the file, and give its path from the card.")
        return weights

    @field_validator("sha256")
    @classmethod
    def _hexadecimal(cls, sha256: str | None) -> str | None:
        if sha256 is not None and not re.fullmatch(r"[0-9a-fA-F]{64}", sha256):
            raise ValueError(f"is '{sha256}'. Write the 64 digits that sha256sum prints.")
        return sha256 and sha256.lower()

    @field_validator("classes", mode="before")
    @classmethod
    def _distinct_names(cls, classes: object) -> object:
        if classes is None or isinstance(classes, str):
            return classes
        if not isinstance(classes, list | tuple) or not all(
            type(name) in (str, int) for name in classes
        ):
            raise ValueError("should be a list of names or a file. Quote names such as 'true'.")
        names = [str(name) for name in classes]
        if len(names) < 2:
            raise ValueError("has fewer than two names. List a name for each output, in order.")
        name, count = Counter(names).most_common(1)[0]
        if count > 1:
            raise ValueError(f"has '{name}' {count} times. Give each class a name of its own.")
        return names
