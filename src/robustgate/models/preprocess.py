"""From a decoded photo to a model's input. The geometry is timm's, to the pixel."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from robustgate.errors import RobustgateError
from robustgate.spec.arrays import Batch, Pixels
from robustgate.spec.cards import Preprocess

# (pixels, height, width) -> pixels
Resizer = Callable[[Pixels, int, int], Pixels]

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


def model_crop(pixels: Pixels, preprocess: Preprocess, resize: Resizer) -> Pixels:
    height, width = (math.floor(side / preprocess.crop) for side in preprocess.size)
    if preprocess.mode == "center":
        height, width = covering(pixels, height, width)
    resized = resize(pixels, height, width)
    (top, left), (height, width) = centre_offsets(resized, *preprocess.size), preprocess.size
    return np.ascontiguousarray(resized[top : top + height, left : left + width])


def covering(pixels: Pixels, height: int, width: int) -> tuple[int, int]:
    """The smallest size of the photo's own shape that covers `height` x `width`."""
    rows, columns = pixels.shape[:2]
    if height == width:  # torchvision's rule, which truncates
        short = min(rows, columns)
        return height * rows // short, width * columns // short
    ratio = min(rows / height, columns / width)  # timm's rule, which rounds
    return round(rows / ratio), round(columns / ratio)


def centre_offsets(pixels: Pixels, height: int, width: int) -> tuple[int, int]:
    # round() takes halves to the even side, as torchvision's does.
    return round((pixels.shape[0] - height) / 2), round((pixels.shape[1] - width) / 2)


def to_batch(images: Sequence[Pixels]) -> Batch:
    batch = np.empty((len(images), 3, *images[0].shape[:2]), np.float32)
    for slot, image in zip(batch, images, strict=True):
        np.divide(image.transpose(2, 0, 1), 255, out=slot, dtype=np.float32)
    return batch
