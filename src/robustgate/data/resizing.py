"""The resizers of Pillow and OpenCV, and the geometry of a centre crop."""

from collections.abc import Callable
from functools import partial

import cv2
import numpy as np
from PIL import Image

from robustgate.spec.arrays import Pixels

# (pixels, height, width) -> pixels
Resizer = Callable[[Pixels, int, int], Pixels]


def _pillow(method: Image.Resampling, pixels: Pixels, height: int, width: int) -> Pixels:
    return np.asarray(Image.fromarray(pixels).resize((width, height), method))


def _opencv(method: int, pixels: Pixels, height: int, width: int) -> Pixels:
    return np.asarray(cv2.resize(pixels, (width, height), interpolation=method), np.uint8)


RESIZERS: dict[str, Resizer] = {
    "pillow-nearest": partial(_pillow, Image.Resampling.NEAREST),
    "pillow-bilinear": partial(_pillow, Image.Resampling.BILINEAR),
    "pillow-cubic": partial(_pillow, Image.Resampling.BICUBIC),
    "pillow-box": partial(_pillow, Image.Resampling.BOX),
    "pillow-hamming": partial(_pillow, Image.Resampling.HAMMING),
    "pillow-lanczos": partial(_pillow, Image.Resampling.LANCZOS),
    "opencv-nearest": partial(_opencv, cv2.INTER_NEAREST),
    "opencv-bilinear": partial(_opencv, cv2.INTER_LINEAR),
    "opencv-cubic": partial(_opencv, cv2.INTER_CUBIC),
    "opencv-area": partial(_opencv, cv2.INTER_AREA),
    "opencv-lanczos": partial(_opencv, cv2.INTER_LANCZOS4),
}


def covering(pixels: Pixels, height: int, width: int) -> tuple[int, int]:
    """The smallest size of the photo's own shape that covers `height` x `width`."""
    rows, columns = pixels.shape[:2]
    if height == width:  # torchvision's rule, which truncates
        short = min(rows, columns)
        return height * rows // short, width * columns // short
    ratio = min(rows / height, columns / width)  # timm's rule, which rounds
    return round(rows / ratio), round(columns / ratio)


def centre_offsets(pixels: Pixels, height: int, width: int) -> tuple[int, int]:
    # round() takes halves to the even side, as torchvision's does.
    return round((pixels.shape[0] - height) / 2), round((pixels.shape[1] - width) / 2)
