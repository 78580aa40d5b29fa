"""The ImageNet-P sequences (Hendrycks and Dietterich, arXiv 1903.12261).

Each is a function of (scene, generator) that yields frames in grey levels, not yet clipped.
"""

import math
from collections.abc import Callable, Iterator
from itertools import islice

import cv2
import numpy as np
from numpy.random import Generator

from robustgate.noise.canvas import Matrix, Scene, shift
from robustgate.noise.corruptions.filters import Levels, blur, streak, to_pixels
from robustgate.noise.corruptions.sensor import add_gaussian, count_photons
from robustgate.noise.corruptions.validation import add_speckle, add_water, droplets
from robustgate.noise.corruptions.weather import add_snow, brighten, snowflakes
from robustgate.noise.seeding import generator
from robustgate.spec.arrays import Pixels

Frames = Iterator[Levels]

_FRAMES = range(31)
_CENTRED = range(-15, 16)
_SHIFTS = range(-20, 21)
PARTS = 10  # it divides the steps of every sequence


def _turn(degrees: float, first: int, second: int) -> Matrix:
    """A rotation that takes the first axis towards the second."""
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    matrix = np.eye(3)
    matrix[np.ix_([first, second], [first, second])] = [[cos, -sin], [sin, cos]]
    return matrix


def _scaled(scene: Scene, factor: float) -> Levels:
    return scene.warped(np.diag([factor, factor, 1]))


def _fresh_draws(scene: Scene, noisy: Callable[[Pixels], Levels]) -> Frames:
    canvas = scene.canvas
    return (noisy(canvas) if frame else canvas for frame in _FRAMES)


def gaussian_noise(scene: Scene, rng: Generator) -> Frames:
    return _fresh_draws(scene, lambda canvas: add_gaussian(canvas, 0.03, rng))


def shot_noise(scene: Scene, rng: Generator) -> Frames:
    return _fresh_draws(scene, lambda canvas: count_photons(canvas, 300, rng))


def speckle_noise(scene: Scene, rng: Generator) -> Frames:
    return _fresh_draws(scene, lambda canvas: add_speckle(canvas, 0.05, rng))


def motion_blur(scene: Scene, rng: Generator) -> Frames:
    return (streak(scene.canvas, 10, 3, 4 * (frame - 30)) for frame in _FRAMES)


def zoom_blur(scene: Scene, rng: Generator) -> Frames:
    total = np.zeros(scene.canvas.shape, np.float32)
    for frame in _FRAMES:
        total += _scaled(scene, 1 + 0.004 * frame)
        yield total / (frame + 1)


def gaussian_blur(scene: Scene, rng: Generator) -> Frames:
    return (blur(scene.canvas, 0.25 + 0.035 * frame, cut=6) for frame in _FRAMES)


def snow(scene: Scene, rng: Generator) -> Frames:
    flakes = snowflakes(scene.canvas, 0.05, 3, 0.5, rng)
    return (add_snow(scene.canvas, streak(flakes, 14, 4, 4 * i - 150), 0.85) for i in _FRAMES)


def spatter(scene: Scene, rng: Generator) -> Frames:
    liquid = droplets(scene.canvas, 0.65, 0.27, 3.7, 0.69, rng)
    # filter2D correlates, so these are the convolution's taps reversed.
    run_down = np.array([[0.7], [0.15], [0.1], [0.05]], np.float32)
    for _ in _FRAMES:
        yield add_water(scene.canvas, liquid, 0.6)
        liquid = cv2.filter2D(liquid, -1, run_down, borderType=cv2.BORDER_CONSTANT)


def brightness(scene: Scene, rng: Generator) -> Frames:
    return (brighten(scene.canvas, 0.02 * step) for step in _CENTRED)


def translate(scene: Scene, rng: Generator) -> Frames:
    return (scene.warped(shift(pixels, 0)) for pixels in _SHIFTS)


def rotate(scene: Scene, rng: Generator) -> Frames:
    return (scene.warped(_turn(degrees, 0, 1)) for degrees in _CENTRED)


def tilt(scene: Scene, rng: Generator) -> Frames:
    """Seen from a distance, and with a focal length, equal to the photo's diagonal."""
    diagonal = math.hypot(*scene.photo.shape[:2])
    for degrees in _CENTRED:
        pose = _turn(degrees, 1, 2) @ _turn(degrees, 0, 2)  # about y, then about x
        pose[:, 2] = (0, 0, diagonal)
        yield scene.warped(np.diag([diagonal, diagonal, 1]) @ pose)


def scale(scene: Scene, rng: Generator) -> Frames:
    return (_scaled(scene, 0.4 + 0.025 * frame) for frame in _FRAMES)


def shear(scene: Scene, rng: Generator) -> Frames:
    for degrees in _CENTRED:
        matrix = np.eye(3)
        matrix[0, 1] = -math.tan(math.radians(degrees))
        yield scene.warped(matrix)


_NOISES = (gaussian_noise, shot_noise, speckle_noise)
_MAIN = (*_NOISES[:2], motion_blur, zoom_blur, snow, brightness, translate, rotate, tilt, scale)
_VALIDATION = (speckle_noise, gaussian_blur, shear, spatter)

PERTURBATIONS: dict[str, Callable[[Scene, Generator], Frames]] = {
    perturbation.__name__: perturbation for perturbation in _MAIN + _VALIDATION
}
VALIDATION = {perturbation.__name__ for perturbation in _VALIDATION}
INDEPENDENT = {perturbation.__name__ for perturbation in _NOISES}


def perturb(scene: Scene, name: str, seed: int, part: int | None = None) -> list[Pixels]:
    """The whole sequence, or the frames that one `part` of its comparisons needs, from 1 up."""
    rng = generator(seed, scene.sha256, f"perturbation/{name}")
    frames = PERTURBATIONS[name](scene, rng)
    if part is not None:
        steps = (len(_SHIFTS if name == "translate" else _FRAMES) - 1) // PARTS
        made = list(islice(frames, part * steps + 1))
        frames = iter([made[0 if name in INDEPENDENT else -steps - 1], *made[-steps:]])
    return [to_pixels(frame) for frame in frames]
