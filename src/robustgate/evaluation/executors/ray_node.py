"""What runs on a Ray node, which shares no disk with the driver: one task measures one shard."""

import os
import pickle
import socket
from collections.abc import Mapping
from functools import lru_cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from robustgate.errors import RobustgateError, listing
from robustgate.evaluation.executors.local import LocalExecutor
from robustgate.evaluation.executors.ray_cluster import FolderContents, write_contents
from robustgate.evaluation.executors.worker import Rows, Worker, WorkerLostError
from robustgate.evaluation.shards import Shard, Task
from robustgate.families import families, family_version
from robustgate.models.bundle import read_twin
from robustgate.models.model import Model
from robustgate.models.torch_model import TorchModel
from robustgate.spec.models import ModelInfo
from robustgate.spec.run_config import RunConfig
from robustgate.versions import library_versions


class SentModels(NamedTuple):
    infos: Mapping[str, ModelInfo]  # by role
    surrogates: list[str]
    config: RunConfig
    files: FolderContents  # ROLE.onnx, and a folder for each torch model


class SentShard(NamedTuple):
    tasks: list[Task]
    photos: FolderContents  # by hash, since a photo's own path may lead anywhere
    threads: int


def node_versions() -> dict[str, str]:
    """What two machines must agree on to measure for each other. The libraries come first."""
    return library_versions() | {f"{name} code": family_version(name)[:12] for name in families()}


def measure(versions: dict[str, str], pickled: bytes, models: list[Any]) -> tuple[str, Rows]:
    """The node's name, and the rows. Nothing is unpickled until the code is known to be the same.

    `models` holds one reference. Ray does not fetch it from inside a list, so it moves only once.
    """
    import ray

    node = f"{socket.gethostname()} ({ray.get_runtime_context().get_node_id()[:8]})"
    _require_same_code(versions, node)
    sent: SentShard = pickle.loads(pickled)
    # Ray may give this process another GPU for each task, so CUDA is left to a child.
    gpu = os.environ.get("CUDA_VISIBLE_DEVICES", "") if ray.get_gpu_ids() else ""
    worker, _ = _worker(models[0], gpu, sent.threads)
    with TemporaryDirectory() as folder:
        write_contents(sent.photos, Path(folder))
        named = {t.photo: t.photo.model_copy(update={"path": t.photo.sha256}) for t in sent.tasks}
        shard = Shard(Path(folder), [task._replace(photo=named[task.photo]) for task in sent.tasks])
        try:
            return node, worker.rows(worker.submit(shard))
        except WorkerLostError:
            _worker.cache_clear()
            raise


def _require_same_code(versions: dict[str, str], node: str) -> None:
    """Rows are cached under the driver's versions, so they must not come from any others."""
    own = node_versions()
    if differing := [name for name in versions | own if versions.get(name) != own.get(name)]:
        pairs = [f"{n}: {own.get(n)} there and {versions.get(n)} here" for n in differing]
        raise RobustgateError(
            f"The Ray node {node} has other measuring code than this machine "
            f"({listing(pairs, 3)}). Install the same robustgate "
            "and libraries on both, as from one constraints.txt."
        )


@lru_cache(maxsize=1)  # given other models or another GPU, this process lets go of the last
def _worker(models: Any, gpu: str, threads: int) -> tuple[Worker, TemporaryDirectory[str]]:
    import ray

    sent: SentModels = pickle.loads(ray.get(models))
    folder = TemporaryDirectory()
    write_contents(sent.files, Path(folder.name))
    make = partial(_executor, sent._replace(files={}), Path(folder.name))
    return Worker(make, gpu, threads), folder


def _executor(sent: SentModels, folder: Path) -> LocalExecutor:
    def twin(name: str) -> TorchModel | None:
        return read_twin(folder / name) if (folder / name).is_dir() else None

    models = {r: Model(info, folder / f"{r}.onnx", twin(r)) for r, info in sent.infos.items()}
    surrogates = {card: twin(str(at)) for at, card in enumerate(sent.surrogates)}
    return LocalExecutor(models, {c: own for c, own in surrogates.items() if own}, sent.config)
