"""ImageNet-C's four validation corruptions, which are reported apart from its means."""

import cv2
import numpy as np
from numpy.random import Generator

from robustgate.noise.corruptions.filters import Corruption, Levels, blur, normal, rgb, to_pixels
from robustgate.spec.arrays import Pixels

_WATER = np.array([175, 238, 238], np.float32)
_MUD = np.array([63, 42, 20], np.float32)
_EMBOSS = np.array([[-2, -1, 0], [-1, 1, 1], [0, 1, 2]], np.float32)


def speckle_noise(pixels: Pixels, severity: int, rng: Generator) -> Levels:
    return add_speckle(pixels, (0.15, 0.2, 0.35, 0.45, 0.6)[severity - 1], rng)


def add_speckle(pixels: Pixels, sigma: float, rng: Generator) -> Levels:
    return np.asarray(pixels * (1 + normal(pixels.shape, sigma, rng)))


def gaussian_blur(pixels: Pixels, severity: int, rng: Generator) -> Levels:
    return blur(pixels, (1, 2, 3, 4, 6)[severity - 1])


def spatter(pixels: Pixels, severity: int, rng: Generator) -> Levels:
    mean, spread, sigma, threshold, strength = (
        (0.65, 0.3, 4, 0.69, 0.6),
        (0.65, 0.3, 3, 0.68, 0.6),
        (0.65, 0.3, 2, 0.68, 0.5),
        (0.65, 0.3, 1, 0.65, 1.5),
        (0.67, 0.4, 1, 0.65, 1.5),
    )[severity - 1]
    liquid = droplets(pixels, mean, spread, sigma, threshold, rng)
    if severity <= 3:
        return add_water(pixels, liquid, strength)
    cover = blur(liquid > threshold, strength)
    cover[cover < 0.8] = 0
    return np.asarray(pixels + rgb(cover) * (_MUD - pixels))


def droplets(
    pixels: Pixels, mean: float, spread: float, sigma: float, threshold: float, rng: Generator
) -> Levels:
    """A liquid's depth at each pixel, from 0 to about 1."""
    liquid = blur(mean + spread * rng.standard_normal(pixels.shape[:2], np.float32), sigma)
    liquid[liquid < threshold] = 0
    return liquid


def add_water(pixels: Pixels, liquid: Levels, strength: float) -> Levels:
    """Light the droplets by embossing the distance to their edges."""
    depth = to_pixels(255 * liquid)
    distance = cv2.distanceTransform(255 - cv2.Canny(depth, 50, 150), cv2.DIST_L2, 5)
    relief = cv2.equalizeHist(to_pixels(cv2.blur(np.minimum(distance, 20), (3, 3))))
    shine = depth * cv2.blur(cv2.filter2D(relief, cv2.CV_8U, _EMBOSS), (3, 3)).astype(np.float32)
    return np.asarray(pixels + rgb(shine * (strength / max(float(shine.max()), 1))) * _WATER)


def saturate(pixels: Pixels, severity: int, rng: Generator) -> Levels:
    """With hue and value fixed, each channel's distance below V is in proportion to S."""
    gain, offset = ((0.3, 0), (0.1, 0), (2, 0), (5, 0.1), (20, 0.2))[severity - 1]
    channels = cv2.split(pixels.astype(np.float32))
    value = np.maximum.reduce(channels)
    chroma = value - np.minimum.reduce(channels)
    grey = chroma == 0  # which HSV gives the hue of red
    per_chroma = np.minimum(gain * chroma + offset * value, value) / np.maximum(chroma, 1)
    red, green, blue = (value - channel for channel in channels)
    return np.dstack([value - gap * per_chroma for gap in (red, green + grey, blue + grey)])


CORRUPTIONS: tuple[Corruption, ...] = (speckle_noise, gaussian_blur, spatter, saturate)
WITH_LENGTHS: tuple[Corruption, ...] = (gaussian_blur, spatter)
