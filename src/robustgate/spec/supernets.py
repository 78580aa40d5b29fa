"""Search spaces, the architectures in them, and the record of a sample."""

import math
import random
from collections.abc import Callable, Sequence
from statistics import geometric_mean
from typing import Annotated, Any, Literal, Self, TypeVar, get_args

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from robustgate.errors import RobustgateError, counted, suggest
from robustgate.spec.cards import PreprocessChanges, Side
from robustgate.spec.numbers import Number, Whole
from robustgate.spec.records import Document, Record
from robustgate.spec.suites import Count, distinct

T = TypeVar("T")
Choose = Callable[[Sequence[Any]], Any]

NetworkFamily = Literal["resnet", "mobilenetv3"]
NETWORK_FAMILIES = dict(zip(get_args(NetworkFamily), ("ResNet", "MobileNetV3"), strict=True))
SAMPLE = "sample.json"
MOST_NETWORKS = 20_000  # in one sample


def _odd(kernel: int) -> int:
    if kernel % 2 == 0:
        raise ValueError(f"is {kernel}, but kernels share their centre. Use odd sizes.")
    return kernel


def _listed(values: object) -> object:
    return values if isinstance(values, list | tuple) else [values]


def _rising(values: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(sorted(distinct(values)))


Width = Annotated[Count, Field(le=4096)]
Depth = Annotated[Count, Field(le=64)]
Kernel = Annotated[Count, Field(le=31), AfterValidator(_odd)]
Expansion = Annotated[Number, Field(gt=0, le=16)]
Choices = Annotated[tuple[T, ...], BeforeValidator(_listed), AfterValidator(_rising)]


class _StemSettings(Record):
    stride: Literal[1, 2, 4] = 2  # 4 is a stride of 2 and then a max pool, as in ResNet


class _StageSettings(Record):
    stride: Literal[1, 2] = 2  # of its first block
    activation: Literal["relu", "hardswish"] = "relu"
    squeeze_excite: bool = False


class Stem(_StemSettings):
    width: Width
    kernel: Kernel = 3


class Stage(_StageSettings):
    width: Width
    depth: Depth = 1
    kernel: Kernel = 3
    expansion: Expansion = 1


class Layers(Record):
    """The `options` of a `searched:` card."""

    stem: Stem
    stages: Annotated[tuple[Stage, ...], Field(min_length=1, max_length=16)]


class Architecture(Record):
    """One network of a space."""

    family: NetworkFamily
    size: Side
    layers: Layers

    @property
    def source(self) -> str:
        return f"searched:{self.family}"

    @property
    def dimensions(self) -> dict[str, float]:
        """One figure for each. Means are geometric, so that a wide stage does not hide the rest."""
        stages = self.layers.stages
        parts: list[Stem | Stage] = [self.layers.stem, *stages]
        return {
            "depth": sum(stage.depth for stage in stages),
            "width": geometric_mean(part.width for part in parts),
            "kernel": geometric_mean(part.kernel for part in parts),
            "expansion": geometric_mean(stage.expansion for stage in stages),
            "size": self.size,
        }


class StemChoices(_StemSettings):
    width: Choices[Width]
    kernel: Choices[Kernel] = (3,)


class StageChoices(_StageSettings):
    width: Choices[Width]
    depth: Choices[Depth] = (1,)
    kernel: Choices[Kernel] = (3,)
    expansion: Choices[Expansion] = (1,)


def _resnet() -> dict[str, Any]:
    """RobustART's bounds for basic blocks. The steps between them are ours."""
    stages = [
        {"width": list(range(least, 3 * least + 1, least // 4)), "depth": [1, 2, 3], "stride": step}
        for least, step in ((32, 1), (64, 2), (128, 2), (256, 2))
    ]
    stem = {"width": [32, 40, 48, 56, 64], "kernel": [3, 5, 7], "stride": 4}
    return {"stem": stem, "stages": stages}


def _mobilenetv3() -> dict[str, Any]:
    """RobustART's kernels, expansions and depths. The widest is MobileNetV3-Large."""
    varied = {"depth": [2, 3, 4], "kernel": [3, 5, 7], "expansion": [3, 4, 6]}
    late = varied | {"activation": "hardswish"}
    stages = [
        {"width": 16, "stride": 1},
        varied | {"width": [16, 24]},
        varied | {"width": [32, 40], "squeeze_excite": True},
        late | {"width": [64, 72, 80]},
        late | {"width": [96, 104, 112], "squeeze_excite": True, "stride": 1},
        late | {"width": [128, 144, 160], "squeeze_excite": True},
    ]
    return {"stem": {"width": 16}, "stages": stages}


_USUAL_LAYERS = {"resnet": _resnet(), "mobilenetv3": _mobilenetv3()}


class Space(Record):
    """A recipe's `supernet`. A network picks from each of its lists independently."""

    family: NetworkFamily
    size: Choices[Side] = (128, 160, 192, 224)
    stem: StemChoices
    stages: Annotated[tuple[StageChoices, ...], Field(min_length=1, max_length=16)]
    preprocess: PreprocessChanges = PreprocessChanges()

    @model_validator(mode="before")
    @classmethod
    def _with_usual_layers(cls, values: object) -> object:
        values = {"family": values} if isinstance(values, str) else values
        if not (isinstance(values, dict) and "family" in values):
            return values
        if (family := str(values["family"])) not in _USUAL_LAYERS:
            raise ValueError(f"has the family '{family}'. {suggest(family, _USUAL_LAYERS)}")
        return _USUAL_LAYERS[family] | values

    @model_validator(mode="after")
    def _has_choices(self) -> Self:
        if self.preprocess.size:
            raise ValueError("has preprocess.size, but each network has its own. List it as size.")
        if self.networks < 2:
            raise ValueError("holds one network. Give some key a list, such as depth: [1, 2, 3].")
        return self

    @property
    def networks(self) -> int:
        values = (value for part in (self.stem, *self.stages) for _, value in part)
        return len(self.size) * math.prod(len(own) for own in values if isinstance(own, tuple))

    def pick(self, choose: Choose) -> Architecture:
        """`max` gives the largest network, and `min` the smallest."""

        def chosen(part: Record) -> Any:
            return {key: choose(own) if isinstance(own, tuple) else own for key, own in part}

        layers = Layers(stem=chosen(self.stem), stages=tuple(map(chosen, self.stages)))
        return Architecture(family=self.family, size=choose(self.size), layers=layers)

    def require_count(self, count: int) -> None:
        if count > self.networks:
            raise RobustgateError(
                f"The count is {count:,}, but the supernet holds only "
                f"{counted(self.networks, 'different network')}. Ask for that many or fewer."
            )
        if not 1 <= count <= MOST_NETWORKS:
            raise RobustgateError(f"The count is {count:,}. Ask for 1 to {MOST_NETWORKS:,}.")

    def draw(self, count: int, seed: int) -> list[Architecture]:
        """Different networks, each as likely as any other. Asking for more keeps the first."""
        self.require_count(count)
        rng, found = random.Random(seed), dict[Architecture, None]()
        while len(found) < count:
            # Of Python's draws, only random() is promised to stay the same in later versions.
            found[self.pick(lambda values: values[int(rng.random() * len(values))])] = None
        return list(found)


class Sample(Document):
    """`sample.json`: all that it takes to cut one of a sample's networks out again."""

    weights_sha256: str  # of the supernet
    run: str  # its folder, from the sample's
    recipe: str  # likewise
    count: Count
    seed: Whole
    batch_norm_images: Count
