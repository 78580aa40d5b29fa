"""ImageNet-C's blur group."""

from functools import cache, lru_cache, reduce

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from robustgate.noise.corruptions.filters import (
    Corruption,
    Levels,
    blur,
    random_bits,
    streak,
    zoom,
)
from robustgate.spec.arrays import Pixels

_WIDEST_DIRECT = 11  # a wider kernel is faster by Fourier transforms


def defocus_blur(pixels: Pixels, severity: int, rng: Generator) -> Levels:
    radius, sigma = ((3, 0.1), (4, 0.5), (6, 0.5), (8, 0.5), (10, 0.5))[severity - 1]
    kernel = _disk(radius, sigma)
    if len(kernel) <= _WIDEST_DIRECT:
        return cv2.filter2D(pixels.astype(np.float32), -1, kernel)
    # filter2D would transform the kernel again for each image.
    reach, (height, width) = len(kernel) // 2, pixels.shape[:2]
    rows, columns = (cv2.getOptimalDFTSize(side + 2 * reach) for side in (height, width))
    borders = reach, rows - height - reach, reach, columns - width - reach
    padded = cv2.copyMakeBorder(pixels, *borders, cv2.BORDER_REFLECT_101)
    spectrum, planes = _disk_spectrum(radius, sigma, rows, columns), []
    for plane in cv2.split(padded):
        product = cv2.mulSpectrums(cv2.dft(plane.astype(np.float32)), spectrum, 0, conjB=True)
        planes.append(cv2.idft(product, flags=cv2.DFT_REAL_OUTPUT)[:height, :width])
    return cv2.merge(planes)


@cache
def _disk(radius: int, sigma: float) -> Levels:
    offsets = np.arange(-max(8, radius), max(8, radius) + 1)
    disk = (offsets[:, None] ** 2 + offsets**2 <= radius**2).astype(np.float32)
    side = 5 if radius > 8 else 3
    # Smoothing reflects at the grid's edge, so the two widest kernels sum to a little over 1.
    # The original does not normalise them again.
    kernel = cv2.GaussianBlur(disk / disk.sum(), (side, side), sigma)
    kernel[kernel < 1e-12] = 0  # subnormal numbers are very slow to multiply
    used = np.flatnonzero(kernel.any(axis=0))
    return np.asarray(kernel[np.ix_(used, used)])


@lru_cache(maxsize=3)
def _disk_spectrum(radius: int, sigma: float, rows: int, columns: int) -> Levels:
    kernel = _disk(radius, sigma) / (rows * columns)  # which the inverse transform multiplies by
    return cv2.dft(np.pad(kernel, [(0, rows - len(kernel)), (0, columns - len(kernel))]))


def glass_blur(pixels: Pixels, severity: int, rng: Generator) -> Levels:
    settings = ((0.7, 1, 2), (0.9, 2, 1), (1, 2, 3), (1.1, 3, 2), (1.5, 4, 2))
    sigma, reach, passes = settings[severity - 1]
    height, width = pixels.shape[:2]
    visited = (2, height - 2 * reach, width - 2 * reach)
    shuffles = (shuffle_origins(_offsets(reach, visited, rng), reach) for _ in range(passes))
    origins = reduce(np.take, shuffles)
    # With a fourth channel, a pixel moves as one number.
    blurred = cv2.cvtColor(blur(pixels, sigma).astype(np.uint8), cv2.COLOR_RGB2RGBA)
    moved = blurred.view(np.uint32).take(origins).view(np.uint8).reshape(blurred.shape)
    return blur(cv2.cvtColor(moved, cv2.COLOR_RGBA2RGB), sigma)


def _offsets(reach: int, shape: tuple[int, ...], rng: Generator) -> NDArray[np.int32]:
    """From -reach up to, but not including, reach."""
    offsets = np.multiply(random_bits(shape, rng), 2 * reach, dtype=np.int32)
    offsets >>= 16
    offsets -= reach
    return offsets


def shuffle_origins(offsets: NDArray[np.int32], reach: int) -> NDArray[np.int64]:
    """For each pixel, the flat index whose value it holds after one pass of glass blur.

    The pass runs backwards through the image and overwrites each pixel with a neighbour (the
    original meant to swap them). A neighbour later in the image has been overwritten already, so
    values travel along chains. Pointer doubling follows all the chains at once.
    """
    height, width = offsets.shape[1] + 2 * reach, offsets.shape[2] + 2 * reach
    own = np.arange(height * width)
    flat = own.copy()
    inner = np.s_[reach + 1 : height - reach + 1, reach + 1 : width - reach + 1]
    flat.reshape(height, width)[inner] += offsets[0] * width + offsets[1]
    end = np.maximum(flat, own)
    end = end.take(end, mode="wrap")  # no index is out of range, and a mode spares the check
    further = end.take(end, mode="wrap")
    travelling = np.flatnonzero(further != end)  # most chains are short
    while len(travelling):
        reached = further.take(travelling)
        further[travelling] = beyond = further.take(reached)
        travelling = travelling.compress(beyond != reached)
    return np.asarray(flat.take(further, mode="wrap"))


def motion_blur(pixels: Pixels, severity: int, rng: Generator) -> Levels:
    radius, sigma = ((10, 3), (15, 5), (15, 8), (15, 12), (20, 15))[severity - 1]
    return streak(pixels, radius, sigma, rng.uniform(-45, 45))


def zoom_blur(pixels: Pixels, severity: int, rng: Generator) -> Levels:
    settings = ((1.11, 0.01), (1.16, 0.01), (1.21, 0.02), (1.26, 0.02), (1.31, 0.03))
    stop, step = settings[severity - 1]
    factors = np.arange(1, stop, step)  # rounding lets some of these ranges reach `stop`
    floats = pixels.astype(np.float32)
    total, zoomed = 2 * floats, np.empty_like(floats)  # the first factor is 1
    for factor in factors[1:].tolist():
        total += zoom(floats, factor, zoomed)
    total /= len(factors) + 1
    return total


CORRUPTIONS: tuple[Corruption, ...] = (defocus_blur, glass_blur, motion_blur, zoom_blur)
WITH_LENGTHS = CORRUPTIONS
