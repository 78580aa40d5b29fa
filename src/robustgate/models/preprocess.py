"""From a decoded photo to a model's input. The geometry is timm's, to the pixel."""

import math
from collections.abc import Sequence

import numpy as np

from robustgate.data.resizing import RESIZERS, Resizer, centre_offsets, covering
from robustgate.errors import RobustgateError
from robustgate.spec.arrays import Batch, Pixels
from robustgate.spec.cards import Preprocess

LUMA = (0.299, 0.587, 0.114)  # ITU-R 601, as in Pillow's and torchvision's conversion to grey


def grey_normalisation(
    mean: Sequence[float], std: Sequence[float], title: str
) -> tuple[tuple[float], tuple[float]]:
    """The one mean and std of a model that takes one channel."""
    if len(set(mean)) > 1 or len(set(std)) > 1:
        raise RobustgateError(
            f"{title} takes one channel, but its mean and std are for three. Give one number "
            "each, such as `preprocess: {mean: [0.5], std: [0.5]}`."
        )
    return (mean[0],), (std[0],)


def crop_share(size: int, resized: int) -> float:
    """The `crop` that resizes to exactly this side. The plain ratio can round to one pixel less."""
    crop = size / resized
    return crop if math.floor(size / crop) == resized else size / (resized + 0.5)


def clean_input(pixels: Pixels, preprocess: Preprocess) -> Pixels:
    return model_crop(pixels, preprocess, own_resizer(preprocess))


def own_resizer(preprocess: Preprocess) -> Resizer:
    method = str(preprocess.interpolation).replace("bicubic", "cubic")
    return RESIZERS[preprocess.resizer or f"pillow-{method}"]


def model_crop(pixels: Pixels, preprocess: Preprocess, resize: Resizer) -> Pixels:
    if preprocess.mode == "letterbox":
        return _letterbox(pixels, preprocess, resize)
    height, width = (math.floor(side / preprocess.crop) for side in preprocess.size)
    if preprocess.mode == "center":
        height, width = covering(pixels, height, width)
    resized = resize(pixels, height, width)
    (top, left), (height, width) = centre_offsets(resized, *preprocess.size), preprocess.size
    return np.ascontiguousarray(resized[top : top + height, left : left + width])


def _letterbox(pixels: Pixels, preprocess: Preprocess, resize: Resizer) -> Pixels:
    """The whole photo in its own shape, centred. An odd pixel of padding goes below or right."""
    (rows, columns), (height, width) = pixels.shape[:2], preprocess.size
    scale = min(height / rows, width / columns)
    rows, columns = max(round(rows * scale), 1), max(round(columns * scale), 1)
    top, left = (height - rows) // 2, (width - columns) // 2
    boxed = np.full((height, width, 3), preprocess.background or 0, np.uint8)
    boxed[top : top + rows, left : left + columns] = resize(pixels, rows, columns)
    return boxed


def to_batch(images: Sequence[Pixels]) -> Batch:
    batch = np.empty((len(images), 3, *images[0].shape[:2]), np.float32)
    for slot, image in zip(batch, images, strict=True):
        np.divide(image.transpose(2, 0, 1), 255, out=slot, dtype=np.float32)
    return batch
