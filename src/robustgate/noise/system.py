"""System noise (ImageNet-S): the resizers. The decoders are in `robustgate.data.decoding`."""

from collections.abc import Callable
from functools import partial

import cv2
import numpy as np
from PIL import Image

from robustgate.spec.arrays import Pixels


def _pillow(method: Image.Resampling, pixels: Pixels, height: int, width: int) -> Pixels:
    return np.asarray(Image.fromarray(pixels).resize((width, height), method))


def _opencv(method: int, pixels: Pixels, height: int, width: int) -> Pixels:
    return np.asarray(cv2.resize(pixels, (width, height), interpolation=method), np.uint8)


RESIZERS: dict[str, Callable[[Pixels, int, int], Pixels]] = {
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
