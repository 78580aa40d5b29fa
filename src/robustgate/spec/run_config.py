"""The settings of a run, each marked with what it changes.

A field here is a key of `params.yaml`, an option of `robustgate evaluate` and an argument of
`robustgate.evaluate`. Cache keys, provenance, comparability and staleness follow from its mark.
"""

from enum import Enum, auto
from typing import Annotated, Any, Literal

from pydantic import Field, field_validator

from robustgate.spec.numbers import Whole
from robustgate.spec.records import Record

Device = Literal["cpu", "cuda"]
DeviceChoice = Literal["auto", "cpu", "cuda"]
ExecutorName = Literal["local", "ray"]
Runtime = Literal["onnx", "torch"]
Precision = Literal["float32", "float16"]


class Changes(Enum):
    NO_RESULT = auto()
    # Which photos are measured. Results hold a hash of those, so they need not hold the setting.
    PHOTOS = auto()
    # What the model is shown. Results that differ in this cannot be compared.
    INPUTS = auto()
    # How the model is run. Results that differ in this are not of "the same model".
    OUTPUTS = auto()


# The marks of the settings that a row depends on: they are in its cache key and its provenance.
ROWS = (Changes.INPUTS, Changes.OUTPUTS)


class RunConfig(Record):
    images: Annotated[Annotated[Whole, Field(ge=1)] | None, Changes.PHOTOS] = Field(
        default=None, description="Size of the seeded subset. All photos by default."
    )
    skip_unreadable: Annotated[bool, Changes.PHOTOS] = Field(
        default=False, description="Leave out and count photos that cannot be read."
    )
    unlabelled: Annotated[bool, Changes.PHOTOS] = Field(
        default=False, description="The photos have no labels: measure consistency instead."
    )
    seed: Annotated[Whole, Changes.INPUTS] = Field(
        default=0, description="Decides the subset and the noise."
    )
    device: Annotated[DeviceChoice, Changes.OUTPUTS] = Field(
        default="auto", description="auto is cuda where there is a GPU."
    )
    runtime: Annotated[Runtime, Changes.OUTPUTS] = Field(
        default="onnx", description="What scores the model. Gradients always come from torch."
    )
    precision: Annotated[Precision, Changes.OUTPUTS] = Field(
        default="float32", description="Of the scores. float16 is meant for a GPU."
    )
    batch_size: Annotated[Annotated[Whole, Field(ge=1)] | None, Changes.NO_RESULT] = Field(
        default=None, description="By default 8 on cpu and 64 on cuda, for inputs of 224."
    )
    workers: Annotated[Annotated[Whole, Field(ge=1, le=256)] | None, Changes.NO_RESULT] = Field(
        default=None, description="Threads that make noise. By default, one for each core."
    )
    executor: Annotated[ExecutorName, Changes.NO_RESULT] = Field(
        default="local", description="ray measures on the cluster at RAY_ADDRESS."
    )

    @field_validator("images", mode="before")
    @classmethod
    def _all_images(cls, images: object) -> object:
        return None if isinstance(images, str) and images.casefold() == "all" else images

    @field_validator("unlabelled", mode="before")
    @classmethod
    def _not_a_source(cls, value: object) -> object:
        if isinstance(value, str) and value.casefold() not in ("true", "false", "yes", "no"):
            raise ValueError(
                f"is '{value}', but it only says whether the data has labels. Name the photos as "
                "the data, and write `unlabelled: true`."
            )
        return value

    def settings(self, *marks: Changes) -> dict[str, Any]:
        """The values of the settings that have one of these marks."""
        return {name: getattr(self, name) for name in settings_marked(*marks)}

    @property
    def chosen_device(self) -> Device:
        assert self.device != "auto", "`choose_device` comes first"
        return self.device


def settings_marked(*marks: Changes) -> list[str]:
    return [name for name in RunConfig.model_fields if _mark(name) in marks]


def _mark(name: str) -> Changes:
    for note in RunConfig.model_fields[name].metadata:
        if isinstance(note, Changes):
            return note
    raise TypeError(f"RunConfig.{name} does not say what it changes. Mark it with `Changes`.")
