"""How an evaluation is run, as opposed to what it measures."""

from dataclasses import dataclass
from pathlib import Path

from robustgate.spec.params import Device, ExecutorName, Runtime

# On a CPU, larger batches fall out of its caches and run slower.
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

    @property
    def batch(self) -> int:
        return self.batch_size or _BATCH_SIZES[self.device]
