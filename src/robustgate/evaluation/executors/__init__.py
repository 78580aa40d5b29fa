"""Executors map shards to rows. Where they do it changes neither the rows nor their cache keys."""

from collections.abc import Mapping, Sequence
from typing import Protocol

from robustgate.errors import RobustgateError
from robustgate.evaluation.executors.gpus import GpuExecutor, visible_gpus
from robustgate.evaluation.executors.local import LocalExecutor, Measured
from robustgate.evaluation.executors.ray_cluster import has_gpus
from robustgate.evaluation.shards import Shard
from robustgate.models.devices import resolve_device
from robustgate.models.isolation.custom_noises import CustomNoise
from robustgate.models.model import Model
from robustgate.models.torch_model import TorchModel
from robustgate.progress import Advance
from robustgate.spec.run_config import RunConfig


class Executor(Protocol):
    """It loads nothing until it is run."""

    def run(self, shards: Sequence[Shard], advance: Advance) -> Measured:
        """Yield rows in any order, as soon as they are complete. `advance` is given their cost."""


def choose_device(config: RunConfig) -> RunConfig:
    """The settings with `auto` decided. With Ray it is the cluster's GPUs that count."""
    if config.executor == "local":
        return config.model_copy(update={"device": resolve_device(config.device)})
    if config.device == "auto":
        return config.model_copy(update={"device": "cuda" if has_gpus() else "cpu"})
    return config


def choose_executor(
    models: Mapping[str, Model],
    surrogates: Mapping[str, TorchModel],
    config: RunConfig,
    noises: Mapping[str, CustomNoise],
) -> Executor:
    local = LocalExecutor(models, surrogates, config, noises)
    if config.executor == "ray" and noises:
        raise RobustgateError(
            "A custom noise runs from this machine's files, which Ray's nodes lack. Use the local "
            "executor, or a suite without custom."
        )
    if config.executor == "ray":
        from robustgate.evaluation.executors.ray_driver import RayExecutor

        return RayExecutor(local)
    gpus = visible_gpus() if config.device == "cuda" else []
    return GpuExecutor(local, gpus) if len(gpus) > 1 else local
