"""ImageNet-C's noise group: independent errors in each channel value."""

from functools import cache

import numpy as np
from numpy.random import Generator

from robustgate.noise.corruptions.filters import (
    Corruption,
    Levels,
    draw_from,
    normal_quantiles,
    random_bits,
    to_pixels,
)
from robustgate.spec.arrays import Pixels

_QUANTILES = 4096


def gaussian_noise(pixels: Pixels, severity: int, rng: Generator) -> Levels:
    return add_gaussian(pixels, (0.08, 0.12, 0.18, 0.26, 0.38)[severity - 1], rng)


def add_gaussian(pixels: Pixels, sigma: float, rng: Generator) -> Levels:
    return pixels + draw_from(_whole_levels(sigma), pixels.shape, rng)


@cache
def _whole_levels(sigma: float) -> Levels:
    """Truncating the noise truncates the sum, and integers are faster to add and to clip."""
    return np.asarray(np.floor(255 * sigma * normal_quantiles()), np.int16)


def shot_noise(pixels: Pixels, severity: int, rng: Generator) -> Levels:
    return count_photons(pixels, (60, 25, 12, 5, 3)[severity - 1], rng)


def count_photons(pixels: Pixels, photons: int, rng: Generator) -> Levels:
    places = np.multiply(pixels, _QUANTILES, dtype=np.uint32)
    places += random_bits(pixels.shape, rng) // (2**16 // _QUANTILES)
    return _poisson_quantiles(photons).take(places, mode="wrap")


@cache
def _poisson_quantiles(photons: int) -> Pixels:
    """Poisson(photons * x) / photons for each of the 256 levels, at evenly spaced quantiles.

    Drawing from this table is several times faster than sampling, and each probability in it is
    within 1/4096 of the exact one.
    """
    means = np.arange(256)[:, None] / 255 * photons
    # P(k) = P(k - 1) * mean / k. Counts from `photons` up all clip to white.
    ratios = np.hstack([np.exp(-means), means / np.arange(1, photons)])
    cumulative = ratios.cumprod(axis=1).cumsum(axis=1)
    quantiles = (np.arange(_QUANTILES) + 0.5) / _QUANTILES
    counts = np.stack([np.searchsorted(row, quantiles) for row in cumulative])
    return to_pixels(counts / photons * 255)


def impulse_noise(pixels: Pixels, severity: int, rng: Generator) -> Levels:
    share = (0.03, 0.06, 0.09, 0.17, 0.27)[severity - 1]
    draws = random_bits(pixels.shape, rng)
    struck, white = round(share * 2**16), round(share * 2**15)
    return pixels * (draws >= struck).view(np.uint8) | -(draws < white).view(np.uint8)


CORRUPTIONS: tuple[Corruption, ...] = (gaussian_noise, shot_noise, impulse_noise)
WITH_LENGTHS: tuple[Corruption, ...] = ()
