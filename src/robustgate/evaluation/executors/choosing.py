"""Which executor runs an evaluation, and on what kind of device."""

from robustgate.evaluation.executors import Executor
from robustgate.evaluation.executors.gpus import GpuExecutor, visible_gpus
from robustgate.evaluation.executors.local import LocalExecutor
from robustgate.evaluation.executors.ray_cluster import has_gpus
from robustgate.evaluation.settings import Settings
from robustgate.models.devices import resolve_device
from robustgate.models.model import Model
from robustgate.spec.params import Device, DeviceChoice, ExecutorName


def choose_device(choice: DeviceChoice, executor: ExecutorName) -> Device:
    """With Ray it is the cluster's GPUs that count, not this machine's."""
    if executor == "local":
        return resolve_device(choice)
    if choice != "auto":
        return choice
    return "cuda" if has_gpus() else "cpu"


def choose_executor(files: Model, settings: Settings) -> Executor:
    local = LocalExecutor(files, settings)  # in any case, to refuse here what a worker would
    if settings.executor == "ray":
        from robustgate.evaluation.executors.ray_driver import RayExecutor

        return RayExecutor(files, settings)
    if settings.device == "cuda" and len(gpus := visible_gpus()) > 1:
        return GpuExecutor(files, settings, gpus)
    return local
