"""Model cards: the YAML files in `registry/`."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Mapping
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    JsonValue,
    SerializerFunctionWrapHandler,
    field_validator,
    model_serializer,
    model_validator,
)

from robustgate.spec.arrays import WHITE
from robustgate.spec.numbers import Number, Rate, Whole
from robustgate.spec.records import Document, Record
from robustgate.storage.credentials import strip_credentials


def _height_and_width(size: object) -> object:
    return size if isinstance(size, list | tuple) else (size, size)


def _per_channel(values: object) -> object:
    listed = values if isinstance(values, list | tuple) else [values]
    if len(listed) not in (1, 3):
        raise ValueError(f"has {len(listed)} numbers. Give three, or one for every channel.")
    return listed


def _colour(colour: object) -> object:
    named = {"white": WHITE, "black": (0, 0, 0), "none": ()}
    if isinstance(colour, str) and colour in named:
        return named[colour]
    if not isinstance(colour, list | tuple) or len(colour) not in (0, 3):
        raise ValueError(
            f"is {colour!r}. Write white, black, none, or red, green and blue from 0 to 255, "
            "such as [114, 114, 114]."
        )
    return colour


Side = Annotated[Whole, Field(ge=8, le=4096)]
Size = Annotated[tuple[Side, Side], BeforeValidator(_height_and_width)]
Crop = Annotated[Number, Field(ge=0.1, le=1)]
Spread = Annotated[Rate, Field(gt=0)]
Means = Annotated[tuple[Number, ...], BeforeValidator(_per_channel)]
Spreads = Annotated[tuple[Spread, ...], BeforeValidator(_per_channel)]
Interpolation = Literal["nearest", "bilinear", "bicubic", "box", "hamming", "lanczos"]
CropMode = Literal["center", "squash", "letterbox"]
Channels = Literal["rgb", "bgr"]
Colour = Annotated[tuple[Annotated[Whole, Field(ge=0, le=255)], ...], BeforeValidator(_colour)]
ResizerName = Literal[
    "pillow-nearest",
    "pillow-bilinear",
    "pillow-cubic",
    "pillow-box",
    "pillow-hamming",
    "pillow-lanczos",
    "opencv-nearest",
    "opencv-bilinear",
    "opencv-cubic",
    "opencv-area",
    "opencv-lanczos",
]

# What `init` leaves where it cannot find a value out. Hydra marks a mandatory value in this way.
BLANK = "???"
_HOW_TO_FILL = {
    "classes": "classes: [cat, dog], in the order of the outputs, or no such line for ImageNet-1k",
    "size": "size: 224",
    "crop": "crop: 0.875, or 1 for the whole photo",
    "interpolation": "interpolation: bilinear",
    "mean": "mean: [0.485, 0.456, 0.406], or [0, 0, 0] if the model normalises its input itself",
    "std": "std: [0.229, 0.224, 0.225], or [1, 1, 1] if the model normalises its input itself",
}

_IN_MLFLOW = re.compile(r"models:/(?:m-\w+|([^/@]+)(?:/[0-9]{1,9}|@[\w-]+))|runs:/\w+/.+")
_SOURCE = re.compile(
    r"(timm|torchvision):\S+|python:\w+(\.\w+)*:\w+|(transformers|onnx|torch):.+|"
    + "searched:(resnet|mobilenetv3)|"
    + _IN_MLFLOW.pattern
)


def is_in_mlflow(source: str) -> bool:
    return bool(_IN_MLFLOW.fullmatch(source))


class Preprocess(Record):
    """How a photo becomes the model's input: resize, crop the centre, normalise."""

    size: Size
    crop: Crop
    mode: CropMode = "center"
    interpolation: Interpolation | None = None  # one of Pillow's; `resizer` takes its place
    mean: Means
    std: Spreads
    resizer: ResizerName | None = None
    channels: Channels = "rgb"
    background: Colour = WHITE  # behind transparent pixels, and around a letterbox

    @classmethod
    def missing(cls, given: Collection[str]) -> list[str]:
        needed = ("size", "crop", "interpolation", "mean", "std")
        present = {"interpolation" if key == "resizer" else key for key in given}
        return [key for key in needed if key not in present]

    @model_serializer(mode="wrap")
    def _without_unused_keys(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """An export has this in its metadata, where an unused key would change its hash."""
        fields, optional = (
            type(self).model_fields,
            ("interpolation", "resizer", "channels", "background"),
        )
        unused = {key for key in optional if getattr(self, key) == fields[key].default}
        return {key: value for key, value in dump(self).items() if key not in unused}


class PreprocessChanges(Record):
    """The parts of `Preprocess` that a card sets. The source knows the rest."""

    size: Size | None = None
    crop: Crop | None = None
    mode: CropMode | None = None
    interpolation: Interpolation | None = None
    mean: Means | None = None
    std: Spreads | None = None
    resizer: ResizerName | None = None
    channels: Channels | None = None
    background: Colour | None = None

    def applied_to(self, known: Mapping[str, Any]) -> dict[str, Any]:
        """An `interpolation` replaces the source's `resizer`, and a letterbox needs no `crop`."""
        kept = {k: v for k, v in known.items() if not (k == "resizer" and self.interpolation)}
        whole = {"crop": 1} if self.mode == "letterbox" else {}
        return kept | whole | self.model_dump(exclude_none=True)

    @field_validator("mean", "std", mode="before")
    @classmethod
    def _unit_scale(cls, values: object) -> object:
        listed = values if isinstance(values, list | tuple) else [values]
        if any(isinstance(value, int | float) and value > 1 for value in listed):
            raise ValueError(f"is {values}, but pixels run from 0 to 1. Divide each by 255.")
        return values

    @model_validator(mode="after")
    def _as_many_of_each(self) -> Self:
        counts = {len(values or (0, 0, 0)) for values in (self.mean, self.std)}
        if len(counts) > 1:
            raise ValueError(
                "needs one number each in preprocess.mean and preprocess.std, or three each."
            )
        if self.mode == "letterbox" and self.crop not in (None, 1):
            raise ValueError("has a crop, but a letterbox keeps the whole photo. Remove crop.")
        return self


class About(Record):
    """What the leaderboard says of a model. None of it changes what is measured."""

    family: str | None = None
    training: str | None = None
    parameters: Annotated[Whole, Field(ge=0)] | None = None
    flops: Annotated[Whole, Field(ge=0)] | None = None  # multiply-adds for one image
    size: Size | None = None  # of that image


class Card(Document):
    # A stored card holds a whole class file, with each letter outside ASCII escaped.
    MAX_MIB: ClassVar[int] = 128

    name: str = "classifier"
    source: str
    weights: str | None = None
    weights_key: str | None = None
    sha256: str | None = None
    package_sha256: str | None = None
    classes: tuple[str, ...] | str | None = None
    preprocess: PreprocessChanges = PreprocessChanges()
    twin: str | None = None
    output: str | None = None
    trusted: bool = False
    options: dict[str, JsonValue] = Field(default_factory=dict)
    about: About | None = None

    @property
    def kind(self) -> str:
        return self.source.partition(":")[0]

    @property
    def address(self) -> str:
        return self.source.partition(":")[2]

    @property
    def file(self) -> str | None:
        """The path or URL of the weights, where the card names one."""
        return self.address if self.is_whole_model else self.weights

    @property
    def is_whole_model(self) -> bool:
        """Whether its source has both the network and the weights."""
        return self.kind in ("onnx", "torch", "models", "runs")

    def without_credentials(self) -> Self:
        named = {"source": self.source, "weights": self.weights, "twin": self.twin}
        return self.model_copy(
            update={key: text and strip_credentials(text) for key, text in named.items()}
        )

    @model_validator(mode="before")
    @classmethod
    def _filled_in(cls, values: object) -> object:
        if isinstance(values, dict):
            inner = values.get("preprocess")
            given = values | (inner if isinstance(inner, dict) else {})
            if blank := [key for key in _HOW_TO_FILL if given.get(key) == BLANK]:
                raise ValueError(
                    f"has {BLANK} for {', '.join(blank)}. Replace each with what the model was "
                    "trained with. The classes and the keys under preprocess are written like "
                    f"this: {'; '.join(_HOW_TO_FILL[key] for key in blank)}."
                )
        return values

    @model_validator(mode="before")
    @classmethod
    def _named_as_in_mlflow(cls, values: object) -> object:
        found = isinstance(values, dict) and _IN_MLFLOW.fullmatch(str(values.get("source")))
        if not (isinstance(values, dict) and found and found[1]):
            return values
        if values.get("name", found[1]) != found[1]:
            raise ValueError(f"has a name, but its source is a version of {found[1]}. Remove name.")
        return values | {"name": found[1]}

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
        if not _SOURCE.fullmatch(source):
            raise ValueError(
                f"is '{strip_credentials(source)}'. Write timm:NAME, torchvision:NAME, "
                "transformers:NAME, python:MODULE:FACTORY, onnx:PATH, torch:PATH, models:/NAME/3, "
                "models:/NAME@ALIAS or runs:/RUN/model. zoo:NAME stands in for a whole card."
            )
        return source

    @model_validator(mode="after")
    def _one_file(self) -> Self:
        if self.weights and self.is_whole_model:
            whole = "an ONNX file" if self.kind == "onnx" else "its source"
            raise ValueError(f"names weights, but {whole} has its own. Remove weights.")
        may_be_onnx = self.kind in ("onnx", "models", "runs")
        if self.twin and not may_be_onnx:
            raise ValueError("names a twin, which only an ONNX file needs. Remove twin.")
        if self.output and not may_be_onnx:
            raise ValueError("names an output, which only an ONNX file has. Remove output.")
        if self.options and self.kind not in ("python", "torchvision", "searched"):
            raise ValueError(
                "has options, which only a python: factory or a torchvision or searched: model "
                "takes. Remove options."
            )
        if self.package_sha256 and self.kind != "python":
            raise ValueError("has package_sha256, which only a python: factory takes. Remove it.")
        return self

    @field_validator("source", "weights", "twin", mode="before")
    @classmethod
    def _text(cls, value: object) -> object:
        # The usual message quotes the value, which here may hold a password.
        if isinstance(value, list | dict):
            raise ValueError("should be one line of text, not a list or a mapping.")
        return value

    @field_validator("sha256", "package_sha256")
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
            raise ValueError("should be a list of names or a file.")
        names = [str(name) for name in classes]
        if len(names) < 2:
            raise ValueError("has fewer than two names. List a name for each output, in order.")
        if "" in names:
            raise ValueError("has an empty name. Give each output one.")
        name, count = Counter(unicodedata.normalize("NFC", n) for n in names).most_common(1)[0]
        if count > 1:
            raise ValueError(f"has '{name}' {count} times. Give each class a name of its own.")
        return names
