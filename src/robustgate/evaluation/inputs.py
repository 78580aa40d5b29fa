"""Making the models' inputs from one file. This is what runs on the worker threads."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace

from robustgate.data.decoding import UnreadableImageError, may_be_transparent
from robustgate.families import ImageFile, families
from robustgate.models.isolation.custom_noises import CustomNoise
from robustgate.noise.seeding import content_hash
from robustgate.spec.arrays import Background, Pixels
from robustgate.spec.cards import Preprocess
from robustgate.spec.conditions import Condition


@dataclass
class Inputs:
    """One model's. Frames with the same pixels share one image, and so one forward pass."""

    images: dict[str, Pixels] = field(default_factory=dict)  # by hash
    frames: dict[str, list[str]] = field(default_factory=dict)  # by condition; none if undecodable


def make_inputs(
    content: bytes,
    wanted: Mapping[Condition, Mapping[str, Preprocess]],
    seed: int,
    noises: Mapping[str, CustomNoise] | None = None,
) -> dict[str, Inputs]:
    """`wanted` has, for each condition, the models that need it. Its noise is made only once."""
    inputs: defaultdict[str, Inputs] = defaultdict(Inputs)
    backgrounds = {own.background for models in wanted.values() for own in models.values()}
    images = _by_background(ImageFile(content, seed, noises=noises or {}), backgrounds)
    for condition, models in wanted.items():
        family = families()[condition.family]
        made: dict[int, list[Pixels]] = {}
        for preprocess in set(models.values()):
            image = images[preprocess.background]
            if id(image) not in made:
                made[id(image)] = family.make(image, condition)
            fitted = [family.fit(frame, condition, preprocess) for frame in made[id(image)]]
            hashes = [content_hash(pixels) for pixels in fitted]
            for role in (role for role in models if models[role] == preprocess):
                inputs[role].images |= zip(hashes, fitted, strict=True)
                inputs[role].frames[condition.name] = hashes
    return inputs


def _by_background(
    image: ImageFile, backgrounds: Collection[Background]
) -> dict[Background, ImageFile]:
    """Models with different backgrounds see one image, unless it is transparent."""
    with suppress(UnreadableImageError):  # a video
        if len(backgrounds) == 1 or may_be_transparent(image.content):
            return {colour: replace(image, background=colour) for colour in backgrounds}
    return dict.fromkeys(backgrounds, image)


def frames_of(
    content: bytes, condition: Condition, preprocess: Preprocess, seed: int
) -> list[Pixels]:
    """What one model is shown under one condition."""
    inputs = make_inputs(content, {condition: {"model": preprocess}}, seed)["model"]
    return [inputs.images[frame] for frame in inputs.frames[condition.name]]
