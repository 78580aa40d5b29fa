"""The families of conditions, one in each file of this package.

A file here defines `FAMILY`, and nothing else needs to know of it: suites gain its section, results
gain its accuracies, and its rows are cached under a hash of the file.
"""

import pkgutil
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

from robustgate.data.decoding import decode_pillow
from robustgate.errors import RobustgateError, suggest
from robustgate.models.declarations import Declaration
from robustgate.models.isolation.custom_noises import CustomNoise
from robustgate.models.isolation.relocation import Relocation
from robustgate.models.preprocess import clean_input, own_resizer
from robustgate.noise.canvas import STANDARD_CANVAS, Scene, scene_of
from robustgate.noise.seeding import content_hash
from robustgate.spec.arrays import WHITE, Background, Pixels
from robustgate.spec.cards import CropMode, Preprocess
from robustgate.spec.conditions import Condition, Protocol
from robustgate.spec.suites import Section
from robustgate.versions import code_version

# What the rows of every family depend on, besides its own code.
SHARED_CODE = (
    *("spec", "data", "models", "evaluation", "results/table.py"),
    *("families/__init__.py", "noise/seeding.py", "noise/canvas.py"),
)
_FIRST = ("clean", "corruption", "perturbation", "system", "attack", "dataset")


class SuiteContext(NamedTuple):
    name: str  # for messages
    declare: Callable[[str], Declaration]  # for a card that it names
    canvas: int | None  # None is the standard one
    folder: Path  # the suite's, from `root`
    root: Path
    relocate: Relocation | None  # as for `declare`
    protocol: Protocol | None = None

    def require_known(self, names: Sequence[str], known: Collection[str], key: str) -> None:
        for position, name in enumerate(names):
            if name not in known:
                hint = suggest(name, known)
                raise RobustgateError(f"{self.name}: {key}[{position}] is '{name}'. {hint}")

    def require_standard_canvas(self) -> None:
        if self.canvas:
            raise RobustgateError(
                f"{self.name}: released files have their own size. Remove canvas."
            )


@dataclass
class ImageFile:
    """One file, decoded at most once for all its conditions and all the models."""

    content: bytes
    seed: int
    background: Background = WHITE
    noises: Mapping[str, CustomNoise] = field(default_factory=dict)  # the user's own, by name
    _scenes: dict[int, Scene] = field(default_factory=dict, init=False)

    @cached_property
    def pixels(self) -> Pixels:
        return decode_pillow(self.content, self.background)

    @cached_property
    def pixels_hash(self) -> str:
        return content_hash(self.pixels)

    def scene(self, side: int | None = None) -> Scene:
        side = side or STANDARD_CANVAS
        if side not in self._scenes:
            self._scenes[side] = scene_of(self.pixels, side)
        return self._scenes[side]


def as_it_is(image: ImageFile, condition: Condition) -> list[Pixels]:
    return [image.pixels]


def resize_and_crop(pixels: Pixels, condition: Condition, preprocess: Preprocess) -> Pixels:
    return clean_input(pixels, preprocess)


def resize_only(canvas: Pixels, condition: Condition, preprocess: Preprocess) -> Pixels:
    """For a canvas, which has been cropped already."""
    if canvas.shape[:2] == preprocess.size:
        return canvas
    if preprocess.mode == "letterbox":
        return clean_input(canvas, preprocess)
    return own_resizer(preprocess)(canvas, *preprocess.size)


def as_in_robustart(preprocess: Preprocess, mode: CropMode) -> Preprocess:
    """Its geometry at a model's own size: for 224 pixels, a bilinear resize to 256 and a crop."""
    geometry = {"mode": mode, "crop": 224 / 256, "resizer": "pillow-bilinear"}
    return preprocess.model_copy(update=geometry)


@dataclass(frozen=True)
class Family:
    """The name of its file is the family's name, and its conditions' names start with it."""

    # What a suite says under the family's name. None: it has nothing to say, and always runs.
    section: type[Section] | None
    conditions: Callable[[Any, SuiteContext], Iterable[Condition]]
    # The frames that a condition shows, made once for all models. Most conditions have one.
    make: Callable[[ImageFile, Condition], list[Pixels]] = as_it_is
    # From a frame to one model's input.
    fit: Callable[[Pixels, Condition, Preprocess], Pixels] = resize_and_crop
    # What a model without gradients is given in place of the conditions that need them.
    stand_ins: Callable[[Any], Iterable[Condition]] = lambda section: ()
    passes: Callable[[Condition], int] = lambda condition: 1  # for one image, roughly
    most_passes: Callable[[Condition], int] = lambda condition: 1
    # A sequential test may take one of so many equal parts of a condition, named CONDITION/PART.
    parts: int = 1
    code: tuple[str, ...] = ()  # the package's other files and folders that decide its rows


@cache
def families() -> dict[str, Family]:
    """In the order in which they are measured and reported."""
    found = sorted(module.name for module in pkgutil.iter_modules(__path__))
    names = dict.fromkeys([*_FIRST, *found])
    return {name: import_module(f"{__name__}.{name}").FAMILY for name in names}


def family_version(name: str) -> str:
    return code_version(*SHARED_CODE, f"families/{name}.py", *families()[name].code)
