"""Making a model's inputs from one photo. This is what runs on the worker threads."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from robustgate.data.decoding import DECODERS, UnreadableImageError, decode_pillow
from robustgate.models.preprocess import Resizer, centre_crop, covering, model_crop
from robustgate.noise.corruptions import CANVAS, CANVAS_SHORT_SIDE, as_released, corrupt
from robustgate.noise.seeding import content_hash
from robustgate.noise.system import RESIZERS
from robustgate.spec.arrays import Pixels
from robustgate.spec.cards import Preprocess
from robustgate.spec.conditions import Condition


@dataclass(frozen=True)
class Inputs:
    """Conditions that give the same pixels share one image, and so one forward pass."""

    images: list[Pixels]
    index: dict[str, int | None]  # for each condition; None where its decoder failed


def make_inputs(
    content: bytes, conditions: Iterable[Condition], preprocess: Preprocess, seed: int
) -> Inputs:
    photo = _Photo(content, preprocess, seed)
    inputs = Inputs([], {})
    seen: dict[str, int] = {}
    for condition in conditions:
        if (image := photo.under(condition)) is None:
            inputs.index[condition.name] = None
            continue
        inputs.index[condition.name] = position = seen.setdefault(content_hash(image), len(seen))
        if position == len(inputs.images):
            inputs.images.append(image)
    return inputs


def clean_input(pixels: Pixels, preprocess: Preprocess) -> Pixels:
    return model_crop(pixels, preprocess, _own_resizer(preprocess))


def canvas_of(pixels: Pixels) -> Pixels:
    """ImageNet-C's canvas. It is the same for every model, so all see the same noise."""
    size = covering(pixels, CANVAS_SHORT_SIDE, CANVAS_SHORT_SIDE)
    return centre_crop(RESIZERS["pillow-bilinear"](pixels, *size), CANVAS, CANVAS)


def _own_resizer(preprocess: Preprocess) -> Resizer:
    return RESIZERS[f"pillow-{preprocess.interpolation.replace('bicubic', 'cubic')}"]


class _Photo:
    def __init__(self, content: bytes, preprocess: Preprocess, seed: int) -> None:
        self._content, self._preprocess, self._seed = content, preprocess, seed
        self._pixels = decode_pillow(content)

    def under(self, condition: Condition) -> Pixels | None:
        match condition.name.split("/"):
            case ["clean"] | ["system", "decoder", "pillow"]:
                return self._clean
            case ["system", "decoder", name]:
                try:
                    return clean_input(DECODERS[name](self._content), self._preprocess)
                except UnreadableImageError:
                    return None
            case ["system", "resize", name]:
                return model_crop(self._pixels, self._preprocess, RESIZERS[name])
            case ["corruption", name, severity]:
                noisy = as_released(corrupt(self._canvas, name, int(severity), seed=self._seed))
                return _own_resizer(self._preprocess)(noisy, *self._preprocess.size)
        raise ValueError(f"{condition.name} is not made from pixels alone")

    @cached_property
    def _clean(self) -> Pixels:
        return clean_input(self._pixels, self._preprocess)

    @cached_property
    def _canvas(self) -> Pixels:
        return canvas_of(self._pixels)
