"""Making a model's inputs from one file. This is what runs on the worker threads."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from robustgate.data.decoding import DECODERS, UnreadableImageError, decode_pillow, decode_video
from robustgate.data.resizing import RESIZERS, centre_offsets, covering
from robustgate.models.preprocess import clean_input, model_crop, own_resizer
from robustgate.noise.corruptions import as_released, corrupt_canvas
from robustgate.noise.corruptions.filters import box_resize
from robustgate.noise.perturbations import Scene, perturb
from robustgate.noise.seeding import content_hash
from robustgate.spec.arrays import Pixels
from robustgate.spec.cards import Preprocess
from robustgate.spec.conditions import Condition
from robustgate.spec.suites import STANDARD_CANVAS


@dataclass(frozen=True)
class Inputs:
    """Conditions and frames that give the same pixels share one image, and so one forward pass."""

    images: list[Pixels]
    frames: dict[str, list[int]]  # for each condition, indices into `images`; none if undecodable


def make_inputs(
    content: bytes, conditions: Iterable[Condition], preprocess: Preprocess, seed: int
) -> Inputs:
    photo = _Photo(content, preprocess, seed)
    images: list[Pixels] = []
    seen: dict[str, int] = {}

    def index(image: Pixels) -> int:
        position = seen.setdefault(content_hash(image), len(seen))
        if position == len(images):
            images.append(image)
        return position

    frames = {c.name: [index(image) for image in photo.under(c)] for c in conditions}
    return Inputs(images, frames)


def scene_of(pixels: Pixels, side: int = STANDARD_CANVAS) -> Scene:
    """ImageNet-C's canvas, 224 of 256. All models share it, and so see the same noise."""
    short_side = round(side * 256 / STANDARD_CANVAS)
    photo = RESIZERS["pillow-bilinear"](pixels, *covering(pixels, short_side, short_side))
    return Scene(photo, *centre_offsets(photo, side, side), side)


class _Photo:
    def __init__(self, content: bytes, preprocess: Preprocess, seed: int) -> None:
        self._content, self._preprocess, self._seed = content, preprocess, seed
        self._scenes: dict[int, Scene] = {}

    def under(self, condition: Condition) -> list[Pixels]:
        side = condition.canvas or STANDARD_CANVAS
        match condition.name.split("/"):
            case ["clean"] | ["dataset", _] | ["system", "decoder", "pillow"]:
                return [self._clean]
            case ["system", "decoder", name]:
                try:
                    return [clean_input(DECODERS[name](self._content), self._preprocess)]
                except UnreadableImageError:
                    return []
            case ["system", "resize", name]:
                return [model_crop(self._pixels, self._preprocess, RESIZERS[name])]
            case ["corruption", _, _] if condition.source:
                canvases = [self._pixels]
            case ["corruption", name, severity]:
                noisy = corrupt_canvas(self._scene(side).canvas, name, int(severity), self._seed)
                canvases = [as_released(noisy)]
            case ["perturbation", _] if condition.source:
                canvases = decode_video(self._content)
            case ["perturbation", name] if condition.independent_frames:
                canvases = perturb(self._scene(side), name, self._seed)
            case ["perturbation", name]:  # these have lengths, so they are made large and shrunk
                frames = perturb(self._scene(STANDARD_CANVAS), name, self._seed)
                canvases = [box_resize(frame, side) for frame in frames]
            case _:
                raise ValueError(f"{condition.name} is not made from pixels alone")
        # A canvas has been cropped already, so it is only resized.
        resize, size = own_resizer(self._preprocess), self._preprocess.size
        return [c if c.shape[:2] == size else resize(c, *size) for c in canvases]

    @cached_property
    def _pixels(self) -> Pixels:
        return decode_pillow(self._content)

    @cached_property
    def _clean(self) -> Pixels:
        return clean_input(self._pixels, self._preprocess)

    def _scene(self, side: int) -> Scene:
        if side not in self._scenes:
            self._scenes[side] = scene_of(self._pixels, side)
        return self._scenes[side]
