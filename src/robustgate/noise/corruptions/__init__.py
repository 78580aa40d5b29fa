"""The ImageNet-C corruptions (Hendrycks and Dietterich, arXiv 1903.12261).

Each is a function of (uint8 pixels, severity, generator) that returns grey levels, not yet clipped.
To add one, write it in its group's file and list it in that file's `CORRUPTIONS`, and in its
`WITH_LENGTHS` too if it has a radius or a texture that should shrink on a small canvas.
"""

from numbers import Integral

import cv2
import numpy as np

from robustgate.errors import RobustgateError, suggest
from robustgate.noise.canvas import STANDARD_CANVAS, Scene
from robustgate.noise.corruptions import blur, digital, sensor, validation, weather
from robustgate.noise.corruptions.filters import Corruption, box_resize, jpeg_round_trip, to_pixels
from robustgate.noise.seeding import content_hash, generator
from robustgate.spec.arrays import Pixels

_GROUPS = (sensor, blur, weather, digital, validation)
CORRUPTIONS: dict[str, Corruption] = {c.__name__: c for g in _GROUPS for c in g.CORRUPTIONS}
VALIDATION = {corruption.__name__ for corruption in validation.CORRUPTIONS}
_WITH_LENGTHS = {corruption.__name__ for group in _GROUPS for corruption in group.WITH_LENGTHS}

_SIDES = range(16, 4097)
_RELEASE_QUALITY = 85


def corrupt(image: Pixels, name: str, severity: int, *, seed: int = 0) -> Pixels:
    """Apply one of ImageNet-C's corruptions, without its final JPEG step.

    Args:
        image: RGB as uint8, of shape (height, width, 3). Lengths, such as a blur's radius, are in
            pixels, and are meant for 224 x 224.
        name: such as `fog` or `gaussian_noise`.
        severity: from 1 to 5.
        seed: the draws depend on this, the pixels, the name and the severity alone.

    Returns:
        A new image of the same shape and type.

    Example:
        >>> corrupt(np.zeros((224, 224, 3), np.uint8), "fog", 3).shape
        (224, 224, 3)
    """
    if name not in CORRUPTIONS:
        raise RobustgateError(f"There is no corruption '{name}'. {suggest(name, CORRUPTIONS)}")
    if not isinstance(severity, Integral) or not 1 <= severity <= 5:
        raise RobustgateError(f"The severity is {severity!r}. Give a whole number from 1 to 5.")
    pixels = np.ascontiguousarray(image)
    if pixels.dtype != np.uint8 or pixels.ndim != 3 or pixels.shape[2] != 3:
        raise RobustgateError(
            f"The image is {pixels.dtype} of shape {pixels.shape}. "
            "Give RGB as uint8, of shape (height, width, 3)."
        )
    if not all(side in _SIDES for side in pixels.shape[:2]):
        raise RobustgateError(
            f"The image is {pixels.shape[0]} x {pixels.shape[1]}. "
            f"Resize it so that each side is {_SIDES[0]} to {_SIDES[-1]} pixels."
        )
    return _corrupt(pixels, name, int(severity), int(seed))


def _corrupt(pixels: Pixels, name: str, severity: int, seed: int) -> Pixels:
    # The columns' sums tell photos apart as well as their pixels do, and are far quicker to hash.
    sums = cv2.reduce(pixels, 0, cv2.REDUCE_SUM, dtype=cv2.CV_32S)
    rng = generator(seed, content_hash(sums), f"corruption/{name}/{severity}")
    return to_pixels(CORRUPTIONS[name](pixels, severity, rng))


def corrupt_canvas(scene: Scene, name: str, severity: int, seed: int) -> Pixels:
    """Corrupt a square of any side, with lengths in proportion to the standard canvas's."""
    if scene.side == STANDARD_CANVAS or name not in _WITH_LENGTHS:
        return _corrupt(scene.canvas, name, severity, seed)
    enlarged = box_resize(scene.canvas, STANDARD_CANVAS)
    return box_resize(_corrupt(enlarged, name, severity, seed), scene.side)


def as_released(corrupted: Pixels) -> Pixels:
    """The JPEG step that every file of the released ImageNet-C went through."""
    return jpeg_round_trip(corrupted, _RELEASE_QUALITY)
