"""ImageNet-C's blur group."""

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from robustgate.noise.corruptions.filters import Corruption, Levels, blur, streak, to_pixels, zoom
from robustgate.spec.arrays import Pixels


def defocus_blur(pixels: Pixels, severity: int, rng: Generator) -> Levels:
    radius, sigma = ((3, 0.1), (4, 0.5), (6, 0.5), (8, 0.5), (10, 0.5))[severity - 1]
    offsets = np.arange(-max(8, radius), max(8, radius) + 1)
    disk = (offsets[:, None] ** 2 + offsets**2 <= radius**2).astype(np.float32)
    side = 5 if radius > 8 else 3
    # Smoothing reflects at the grid's edge, so the two widest kernels sum to a little over 1.
    # The original does not normalise them again.
    kernel = cv2.GaussianBlur(disk / disk.sum(), (side, side), sigma)
    # Without its empty margin, the smallest is applied directly, and not by Fourier transforms.
    used = np.flatnonzero(kernel.max(axis=0) > 1e-12)
    return cv2.filter2D(pixels.astype(np.float32), -1, kernel[np.ix_(used, used)])


def glass_blur(pixels: Pixels, severity: int, rng: Generator) -> Levels:
    settings = ((0.7, 1, 2), (0.9, 2, 1), (1, 2, 3), (1.1, 3, 2), (1.5, 4, 2))
    sigma, reach, passes = settings[severity - 1]
    height, width = pixels.shape[:2]
    origins = np.arange(height * width)
    for _ in range(passes):
        visited = (2, height - 2 * reach, width - 2 * reach)
        origins = origins.take(shuffle_origins(rng.integers(-reach, reach, visited), reach))
    blurred = to_pixels(blur(pixels, sigma)).reshape(-1, 3)
    return blur(blurred.take(origins, axis=0).reshape(pixels.shape), sigma)


def shuffle_origins(offsets: NDArray[np.int64], reach: int) -> NDArray[np.int64]:
    """For each pixel, the flat index whose value it holds after one pass of glass blur.

    The pass runs backwards through the image and overwrites each pixel with a neighbour (the
    original meant to swap them). A neighbour later in the image has been overwritten already, so
    values travel along chains. Pointer doubling follows all the chains at once.
    """
    height, width = offsets.shape[1] + 2 * reach, offsets.shape[2] + 2 * reach
    own = np.arange(height * width)
    source = own.reshape(height, width).copy()
    inner = np.s_[reach + 1 : height - reach + 1, reach + 1 : width - reach + 1]
    source[inner] += offsets[0] * width + offsets[1]
    flat = source.ravel()
    end = np.maximum(flat, own)
    while not np.array_equal(further := end.take(end), end):
        end = further
    return np.asarray(flat.take(end))


def motion_blur(pixels: Pixels, severity: int, rng: Generator) -> Levels:
    radius, sigma = ((10, 3), (15, 5), (15, 8), (15, 12), (20, 15))[severity - 1]
    return streak(pixels, radius, sigma, rng.uniform(-45, 45))


def zoom_blur(pixels: Pixels, severity: int, rng: Generator) -> Levels:
    settings = ((1.11, 0.01), (1.16, 0.01), (1.21, 0.02), (1.26, 0.02), (1.31, 0.03))
    stop, step = settings[severity - 1]
    factors = np.arange(1, stop, step)  # rounding lets some of these ranges reach `stop`
    floats = pixels.astype(np.float32)
    total = floats.copy()
    for factor in factors:
        total += zoom(floats, factor)
    return total / (len(factors) + 1)


CORRUPTIONS: tuple[Corruption, ...] = (defocus_blur, glass_blur, motion_blur, zoom_blur)
WITH_LENGTHS = CORRUPTIONS
