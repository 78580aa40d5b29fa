"""Choosing the device, without importing torch or ONNX Runtime."""

import ctypes
import math
import os
import sys
from functools import cache
from importlib.util import find_spec

from robustgate.errors import RobustgateError
from robustgate.spec.run_config import Device, DeviceChoice

THREADS = "ROBUSTGATE_WORKER_THREADS"  # set for a worker process, which shares its machine


def resolve_device(choice: DeviceChoice) -> Device:
    if choice == "cpu" or (choice == "auto" and not find_spec("torch")):  # as in the light install
        return "cpu"
    if gpu_count():
        return "cuda"
    if choice == "cuda":
        raise RobustgateError(
            "The device is cuda, but no CUDA GPU is visible. "
            "Check nvidia-smi and CUDA_VISIBLE_DEVICES, or set the device to cpu."
        )
    return "cpu"


@cache
def gpu_count() -> int:
    """Ask the driver. ONNX Runtime lists CUDA as available even where there is no GPU."""
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return 0
    count = ctypes.c_int()
    failed = driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count))
    return 0 if failed else count.value


def padded_size(images: int, device: Device) -> int:
    """CUDA plans its convolutions anew for each batch size, so it gets only 1, 2, 3, 4, 6, 8..."""
    if device == "cpu":
        return images
    step = 1 << max(images.bit_length() - 2, 0)
    return math.ceil(images / step) * step


def usable_cores() -> int:
    """The cores that this process may run on; in a container, often fewer than the host has."""
    share = os.environ.get(THREADS)
    if share:
        return int(share)
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
