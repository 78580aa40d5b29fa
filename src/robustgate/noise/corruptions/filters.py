"""The filters that several corruptions share. All work in grey levels, 0 to 255."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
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

_NEGLIGIBLE = 1e-6  # a weight that is worth less than a thousandth of a grey level
_BAND_BYTES = 200_000


def to_pixels(levels: Levels) -> Pixels:
    """Clip and truncate. The original generator does not round."""
    return np.asarray(levels if levels.dtype == np.uint8 else np.clip(levels, 0, 255), np.uint8)


def rgb(plane: Levels) -> Levels:
    """Three copies of a plane: much faster than broadcasting over a last axis of three."""
    return cv2.merge([plane] * 3)


def normal(shape: tuple[int, ...], sigma: float, rng: np.random.Generator) -> Levels:
    return draw_from(sigma * normal_quantiles(), shape, rng)


def uniform(shape: tuple[int, ...], reach: float, rng: np.random.Generator) -> Levels:
    """From -reach to reach, in 65,536 steps."""
    draws = random_bits(shape, rng).view(np.int16).astype(np.float32)
    draws *= reach / 2**15
    return draws


def draw_from(quantiles: Levels, shape: tuple[int, ...], rng: np.random.Generator) -> Levels:
    """From a table of 65,536 evenly spaced quantiles. Sampling is far slower."""
    # No index is out of range, and a mode spares the check.
    return quantiles.take(random_bits(shape, rng), mode="wrap")


def random_bits(shape: tuple[int, ...], rng: np.random.Generator) -> NDArray[np.uint16]:
    """Sixteen bits a value, so that each of the generator's words serves four."""
    count = math.prod(shape)
    words = rng.bit_generator.random_raw(math.ceil(count / 4))
    return words.view(np.uint16)[:count].reshape(shape)


@cache
def normal_quantiles() -> NDArray[np.float32]:
    """They reach 4.3 sigmas."""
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


def streak(pixels: Pixels, radius: int, sigma: float, degrees: float) -> Pixels:
    """ImageMagick's motion blur: half a Gaussian along a ray, truncated to whole levels."""
    taps = np.arange(2 * radius + 1)
    weights = np.exp(-(taps**2) / (2 * sigma**2))
    angle = math.radians(degrees)
    shifts: defaultdict[tuple[int, int], float] = defaultdict(float)  # some taps share a pixel
    for tap, weight in enumerate((weights / weights.sum()).tolist()):
        if weight > _NEGLIGIBLE:
            down, right = (math.ceil(tap * axis(angle) - 0.5) for axis in (math.sin, math.cos))
            shifts[down, right] += weight
    (above, before), (below, after) = np.min(list(shifts), axis=0), np.max(list(shifts), axis=0)
    padded = cv2.copyMakeBorder(pixels, -above, below, -before, after, cv2.BORDER_REPLICATE)
    floats = padded.astype(np.float32)
    total, width = np.zeros(pixels.shape, np.float32), pixels.shape[1]
    for start, band in bands(total):
        for (down, right), weight in shifts.items():
            top, left = start + down - above, right - before
            cv2.scaleAdd(floats[top : top + len(band), left : left + width], weight, band, band)
    # ImageMagick sums in 16 bits, so a flat area that rounding leaves just short keeps its level.
    total += 0.5 / 257
    return total.astype(np.uint8)


def bands(levels: Levels) -> Iterator[tuple[int, Levels]]:
    """Views of a few rows, each with its first row's number. A sum over one stays in the cache."""
    rows = max(_BAND_BYTES // levels[0].nbytes, 1)
    return ((start, levels[start : start + rows]) for start in range(0, len(levels), rows))


def zoom(levels: Levels, factor: float, out: Levels | None = None) -> Levels:
    """Scale the centre up bilinearly, corners aligned, and keep the original size."""
    height, width = levels.shape[:2]
    (x_step, x_start), (y_step, y_start) = _zoom_axis(width, factor), _zoom_axis(height, factor)
    return cv2.warpAffine(
        levels,
        np.array([[x_step, 0, x_start], [0, y_step, y_start]]),
        (width, height),
        out,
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
