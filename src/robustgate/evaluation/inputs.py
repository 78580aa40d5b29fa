"""Making the models' inputs from one file. This is what runs on the worker threads."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field

from robustgate.families import ImageFile, families
from robustgate.noise.seeding import content_hash
from robustgate.spec.arrays import Pixels
from robustgate.spec.cards import Preprocess
from robustgate.spec.conditions import Condition


@dataclass
class Inputs:
    """One model's. Frames with the same pixels share one image, and so one forward pass."""

    images: dict[str, Pixels] = field(default_factory=dict)  # by hash
    frames: dict[str, list[str]] = field(default_factory=dict)  # by condition; none if undecodable


def make_inputs(
    content: bytes, wanted: Mapping[Condition, Mapping[str, Preprocess]], seed: int
) -> dict[str, Inputs]:
    """`wanted` has, for each condition, the models that need it. Its noise is made only once."""
    image = ImageFile(content, seed)
    inputs: defaultdict[str, Inputs] = defaultdict(Inputs)
    for condition, models in wanted.items():
        family = families()[condition.family]
        frames = family.make(image, condition)
        for preprocess in set(models.values()):
            fitted = [family.fit(frame, condition, preprocess) for frame in frames]
            hashes = [content_hash(pixels) for pixels in fitted]
            for role in (role for role in models if models[role] == preprocess):
                inputs[role].images |= zip(hashes, fitted, strict=True)
                inputs[role].frames[condition.name] = hashes
    return inputs


def frames_of(
    content: bytes, condition: Condition, preprocess: Preprocess, seed: int
) -> list[Pixels]:
    """What one model is shown under one condition."""
    inputs = make_inputs(content, {condition: {"model": preprocess}}, seed)["model"]
    return [inputs.images[frame] for frame in inputs.frames[condition.name]]
