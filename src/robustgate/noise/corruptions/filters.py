"""The filters that several corruptions share. All work in grey levels, 0 to 255."""

import math
from collections.abc import Callable
from functools import cache
from statistics import NormalDist
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from robustgate.spec.arrays import Pixels

Levels = NDArray[Any]  # HW or HWC; uint8, or floats that may lie outside 0 to 255
Corruption = Callable[[Pixels, int, np.random.Generator], Levels]


def to_pixels(levels: Levels) -> Pixels:
    """Clip and truncate. The original generator does not round."""
    return np.asarray(np.clip(levels, 0, 255), np.uint8)


def rgb(plane: Levels) -> Levels:
    """Three copies of a plane: much faster than broadcasting over a last axis of three."""
    return cv2.merge([plane] * 3)


def normal(shape: tuple[int, ...], sigma: float, rng: np.random.Generator) -> Levels:
    """From 65,536 evenly spaced quantiles, which reach 4.3 sigmas. Sampling is far slower."""
    return (sigma * _normal_quantiles()).take(rng.integers(2**16, size=shape, dtype=np.uint16))


@cache
def _normal_quantiles() -> NDArray[np.float32]:
    quantile = NormalDist().inv_cdf
    return np.array([quantile((rank + 0.5) / 2**16) for rank in range(2**16)], np.float32)


def box_resize(pixels: Pixels, side: int) -> Pixels:
    """Enlarging with this and then shrinking gives the same pixels back."""
    return np.asarray(Image.fromarray(pixels).resize((side, side), Image.Resampling.BOX))


def blur(levels: Levels, sigma: float, cut: float = 4) -> Levels:
    """A Gaussian cut at so many sigmas, with edge pixels repeated."""
    side = 2 * int(cut * sigma + 0.5) + 1
    floats = np.asarray(levels, np.float32)
    return cv2.GaussianBlur(floats, (side, side), sigma, borderType=cv2.BORDER_REPLICATE)


def streak(pixels: Pixels, radius: int, sigma: float, degrees: float) -> Levels:
    """ImageMagick's motion blur: half a Gaussian along a ray, truncated to whole levels."""
    reach = 2 * radius
    taps = np.arange(reach + 1)
    weights = np.exp(-(taps**2) / (2 * sigma**2))
    angle = math.radians(degrees)
    lefts = reach + np.ceil(taps * math.cos(angle) - 0.5).astype(int)
    tops = reach + np.ceil(taps * math.sin(angle) - 0.5).astype(int)
    padded = cv2.copyMakeBorder(pixels, reach, reach, reach, reach, cv2.BORDER_REPLICATE)
    floats = padded.astype(np.float32)
    height, width = pixels.shape[:2]
    total = np.zeros(pixels.shape, np.float32)
    for weight, top, left in zip(weights / weights.sum(), tops, lefts, strict=True):
        cv2.scaleAdd(floats[top : top + height, left : left + width], weight, total, total)
    # ImageMagick sums in 16 bits, so a flat area that rounding leaves just short keeps its level.
    return np.asarray(np.floor(total + 0.5 / 257))


def zoom(levels: Levels, factor: float) -> Levels:
    """Scale the centre up bilinearly, corners aligned, and keep the original size."""
    height, width = levels.shape[:2]
    (x_step, x_start), (y_step, y_start) = _zoom_axis(width, factor), _zoom_axis(height, factor)
    return cv2.warpAffine(
        levels,
        np.array([[x_step, 0, x_start], [0, y_step, y_start]]),
        (width, height),
        flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
        borderMode=cv2.BORDER_REPLICATE,
    )


def _zoom_axis(length: int, factor: float) -> tuple[float, float]:
    """Output pixel i reads the input at start + i * step."""
    taken = math.ceil(length / factor)
    scaled = round(taken * factor)
    step = (taken - 1) / (scaled - 1)
    return step, (length - taken) // 2 + (scaled - length) // 2 * step


def jpeg_round_trip(pixels: Pixels, quality: int) -> Pixels:
    """The same pixels as Pillow gives, with fewer copies."""
    bgr = cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR)
    _, encoded = cv2.imencode(".jpg", bgr, [cv2.IMWRITE_JPEG_QUALITY, quality])
    return np.asarray(cv2.imdecode(encoded, cv2.IMREAD_COLOR_RGB), np.uint8)
