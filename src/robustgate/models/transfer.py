"""Getting pixels to a device: as bytes, a quarter of their size as floats."""

from collections.abc import Sequence
from functools import cache

import numpy as np
import torch
from torch import Tensor

from robustgate.errors import RobustgateError
from robustgate.spec.arrays import Pixels
from robustgate.spec.run_config import Device


def require_torch_on(device: Device) -> None:
    if device == "cuda" and not torch.cuda.is_available():
        raise RobustgateError(
            "torch cannot use the GPU. Install a CUDA build of torch that the driver "
            "supports, or set the device to cpu."
        )


def upload(crops: Sequence[Pixels], device: Device) -> Tensor:
    """uint8, NHWC. The copy has a stream of its own, so it runs beside another thread's kernels."""
    require_torch_on(device)
    shape, pinned = (len(crops), *crops[0].shape), device == "cuda"
    staged = torch.empty(shape, dtype=torch.uint8, device="cpu", pin_memory=pinned)
    np.stack(crops, out=staged.numpy())
    if not pinned:
        return staged.to(device)
    stream = _copy_stream()
    with torch.cuda.stream(stream):
        pixels = staged.to(device, non_blocking=True)
    stream.synchronize()
    # Or the next copy could be given this memory while the kernels that read it are still queued.
    pixels.record_stream(torch.cuda.current_stream())
    return pixels


def to_images(pixels: Tensor) -> Tensor:
    """What `preprocess.to_batch` gives, to the bit, made where the pixels are."""
    floats = pixels.permute(0, 3, 1, 2).to(torch.float32, memory_format=torch.contiguous_format)
    # Given a plain number, CUDA would multiply by its reciprocal, which rounds differently.
    return floats.div_(floats.new_full((), 255))


@cache
def _copy_stream() -> "torch.cuda.Stream":
    return torch.cuda.Stream()
