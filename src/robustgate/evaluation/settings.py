"""How an evaluation is run, as opposed to what it measures."""

import math
from dataclasses import dataclass
from pathlib import Path

from robustgate.spec.cards import Preprocess
from robustgate.spec.params import Device, ExecutorName, Precision, Runtime

# For inputs of 224 x 224. On a CPU, larger batches fall out of its caches and run slower.
_BATCH_SIZES: dict[Device, int] = {"cpu": 8, "cuda": 64}


@dataclass(frozen=True)
class Settings:
    seed: int
    device: Device
    cache: Path
    runtime: Runtime = "onnx"
    batch_size: int | None = None
    workers: int | None = None
    executor: ExecutorName = "local"
    precision: Precision = "float32"

    def batch(self, preprocess: Preprocess) -> int:
        """By default, a power of two that holds about as many pixels whatever the input's size."""
        doublings = min(round(math.log2(224**2 / math.prod(preprocess.size))), 3)
        return self.batch_size or math.ceil(_BATCH_SIZES[self.device] * 2**doublings)
