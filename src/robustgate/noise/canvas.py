"""The square that corruptions and sequences are drawn on. All models share it, and so its noise."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np
from numpy.typing import NDArray

from robustgate.data.resizing import RESIZERS, centre_offsets, covering
from robustgate.noise.seeding import content_hash
from robustgate.spec.arrays import Pixels

STANDARD_CANVAS = 224

Matrix = NDArray[np.float64]


@dataclass(frozen=True)
class Scene:
    """A photo with its short side at 256, and the square that frames are cropped to."""

    photo: Pixels
    top: int
    left: int
    side: int

    @cached_property
    def canvas(self) -> Pixels:
        rows, columns = (slice(start, start + self.side) for start in (self.top, self.left))
        canvas = self.photo[rows, columns].copy()
        canvas.flags.writeable = False  # every condition starts from it
        return canvas

    @cached_property
    def sha256(self) -> str:
        """Of the canvas."""
        return content_hash(self.canvas)

    def warped(self, matrix: Matrix) -> np.ndarray:
        """Move the photo by a homography about its centre, with black fill, and then crop."""
        y, x = ((length - 1) / 2 for length in self.photo.shape[:2])
        whole = shift(x - self.left, y - self.top) @ matrix @ shift(-x, -y)
        return cv2.warpPerspective(self.photo, whole, (self.side, self.side))


def shift(x: float, y: float) -> Matrix:
    return np.array([[1, 0, x], [0, 1, y], [0, 0, 1]], float)


def scene_of(pixels: Pixels, side: int = STANDARD_CANVAS) -> Scene:
    """ImageNet-C's geometry: the central 224 of a short side of 256."""
    short_side = round(side * 256 / STANDARD_CANVAS)
    photo = RESIZERS["pillow-bilinear"](pixels, *covering(pixels, short_side, short_side))
    return Scene(photo, *centre_offsets(photo, side, side), side)
