"""ImageNet-C's digital group."""

from functools import lru_cache

import cv2
import numpy as np
from numpy.random import Generator
from PIL import Image

from robustgate.noise.corruptions.filters import (
    Corruption,
    Levels,
    jpeg_round_trip,
    to_pixels,
    uniform,
)
from robustgate.spec.arrays import Pixels


def contrast(pixels: Pixels, severity: int, rng: Generator) -> Levels:
    kept = (0.4, 0.3, 0.2, 0.1, 0.05)[severity - 1]
    means = np.array(cv2.mean(pixels)[:3])
    table = (np.arange(256)[:, None] - means) * kept + means
    return cv2.LUT(pixels, to_pixels(table.astype(np.float32)).reshape(256, 1, 3))


def elastic_transform(pixels: Pixels, severity: int, rng: Generator) -> Levels:
    settings = (
        (2, 0.7, 0.1),
        (2, 0.08, 0.2),
        (0.05, 0.01, 0.02),
        (0.07, 0.01, 0.02),
        (0.12, 0.01, 0.02),
    )
    # 244 is the original's slip for 224. The released images were made with it.
    strength, sigma, jitter = (244 * share for share in settings[severity - 1])
    height, width = pixels.shape[:2]

    corners = np.array([[1, 1], [1, -1], [-1, -1]]) * (min(height, width) // 3)
    anchors = (corners + np.array([width // 2, height // 2])).astype(np.float32)
    moved = anchors + rng.uniform(-jitter, jitter, (3, 2)).astype(np.float32)
    warped = cv2.warpAffine(
        pixels.astype(np.float32),
        cv2.getAffineTransform(anchors, moved),
        (width, height),
        borderMode=cv2.BORDER_REFLECT_101,
    )

    rows, columns = (
        _smoothed(field, sigma) for field in uniform((2, height, width), strength, rng)
    )
    rows += np.arange(height, dtype=np.float32)[:, None]
    columns += np.arange(width, dtype=np.float32)
    return cv2.remap(warped, columns, rows, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT)


def _smoothed(field: Levels, sigma: float) -> Levels:
    side = 2 * int(3 * sigma + 0.5) + 1
    if side < min(field.shape) // 4:
        return cv2.GaussianBlur(field, (side, side), sigma, borderType=cv2.BORDER_REFLECT)
    down, across = (_gaussian_matrix(length, sigma) for length in field.shape)
    return np.asarray(down @ field @ across.T)


@lru_cache(maxsize=8)
def _gaussian_matrix(length: int, sigma: float) -> Levels:
    """A Gaussian cut at three sigmas, with reflected borders, as a matrix.

    The widest has over a thousand taps, so a matrix product is far cheaper than a convolution.
    """
    reach = int(3 * sigma + 0.5)
    taps = np.arange(-reach, reach + 1)
    weights = np.exp(-(taps**2) / (2 * sigma**2))
    rows = np.arange(length)[:, None]
    folded = (rows + taps) % (2 * length)
    matrix = np.zeros((length, length))
    np.add.at(matrix, (rows, np.minimum(folded, 2 * length - 1 - folded)), weights / weights.sum())
    return matrix.astype(np.float32)


def pixelate(pixels: Pixels, severity: int, rng: Generator) -> Levels:
    scale = (0.6, 0.5, 0.4, 0.3, 0.25)[severity - 1]
    image = Image.fromarray(pixels)
    small = (int(image.width * scale), int(image.height * scale))
    shrunk = image.resize(small, Image.Resampling.BOX)
    # Enlarging with a box only repeats pixels, so one line shows which for every row or column.
    rows, columns = map(_repeats, small[::-1], pixels.shape[:2])
    return np.asarray(shrunk).take(columns, axis=1).take(rows, axis=0)


@lru_cache(maxsize=16)
def _repeats(length: int, enlarged: int) -> Levels:
    line = Image.fromarray(np.arange(length, dtype=np.int32)[None])
    return np.asarray(line.resize((enlarged, 1), Image.Resampling.BOX), np.intp).ravel()


def jpeg_compression(pixels: Pixels, severity: int, rng: Generator) -> Levels:
    return jpeg_round_trip(pixels, (25, 18, 15, 10, 7)[severity - 1])


CORRUPTIONS: tuple[Corruption, ...] = (contrast, elastic_transform, pixelate, jpeg_compression)
WITH_LENGTHS: tuple[Corruption, ...] = (elastic_transform,)
