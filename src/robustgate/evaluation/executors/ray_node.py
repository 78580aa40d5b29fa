"""What runs on a Ray node: one task measures one shard."""

import os
import pickle
import socket
import threading
from collections.abc import Mapping
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import pyarrow as pa

from robustgate.errors import RobustgateError, listing
from robustgate.evaluation.executors.local import LocalExecutor
from robustgate.evaluation.executors.ray_files import Contents, SentFolder
from robustgate.evaluation.executors.worker import Worker
from robustgate.evaluation.shards import Shard, Task
from robustgate.families import families, family_version
from robustgate.models.bundle import CARD, ONNX
from robustgate.models.model import Model, load_torch_model
from robustgate.models.torch_model import TorchModel
from robustgate.spec.models import ModelInfo
from robustgate.spec.run_config import RunConfig
from robustgate.storage.cache.in_use import job
from robustgate.storage.cache.pruning import within_limit
from robustgate.versions import library_versions

LIVE_MODULE = "module.pickle"
# Ray keeps its idle workers for as long as the driver lives, and ours would keep the GPU's memory.
_IDLE_SECONDS = 120


class SentModel(NamedTuple):
    info: ModelInfo
    onnx: SentFolder
    torch: SentFolder | None


class SentShard(NamedTuple):
    """A shard, with all that it needs but the models' bytes."""

    models: Mapping[str, SentModel]
    surrogates: Mapping[str, SentFolder]
    config: RunConfig
    threads: int
    tasks: list[Task]
    photos: Mapping[str, bytes]  # by hash


class NodeAnswer(NamedTuple):
    rows: list[tuple[str, pa.Table]]
    node: str
    received: list[str]  # the titles of the folders that this task had to fetch


def node_versions() -> dict[str, str]:
    """What two machines must agree on to measure for each other. The libraries come first."""
    return library_versions() | {f"{name} code": family_version(name)[:12] for name in families()}


def measure(versions: dict[str, str], pickled: bytes, references: dict[str, Any]) -> NodeAnswer:
    """The shard stays pickled until the code that will read it is known to be the same.

    Ray does not fetch references that are inside a container, so a folder moves only if it must.
    """
    import ray

    node = f"{socket.gethostname()} ({ray.get_runtime_context().get_node_id()[:8]})"
    _require_same_code(versions, node)
    sent: SentShard = pickle.loads(pickled)
    received = []

    def fetch(folder: SentFolder) -> Contents:
        received.append(folder.title)
        contents: Contents = ray.get(references[folder.name])
        return contents

    with job(), TemporaryDirectory() as photos:
        own = [folder for model in sent.models.values() for folder in (model.onnx, model.torch)]
        wanted = filter(None, [*own, *sent.surrogates.values()])
        folders = {folder.name: folder.receive(partial(fetch, folder)) for folder in wanted}
        with within_limit() if received else nullcontext():
            rows = _kept.measure(sent, folders, _local_shard(sent, Path(photos)))
    return NodeAnswer(rows, node, received)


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


def _local_shard(sent: SentShard, folder: Path) -> Shard:
    """Files are named by their hashes, since a photo's own path may lead anywhere."""
    for sha256, content in sent.photos.items():
        (folder / sha256).write_bytes(content)
    renamed = {t.photo: t.photo.model_copy(update={"path": t.photo.sha256}) for t in sent.tasks}
    return Shard(folder, [task._replace(photo=renamed[task.photo]) for task in sent.tasks])


def _local_executor(sent: SentShard, folders: Mapping[str, Path]) -> LocalExecutor:
    def torch_model(folder: SentFolder) -> TorchModel:
        if LIVE_MODULE not in folder.hashes:
            return load_torch_model(CARD, folders[folder.name])
        live: TorchModel = pickle.loads((folders[folder.name] / LIVE_MODULE).read_bytes())
        return live

    models = {
        role: Model(info, folders[onnx.name] / ONNX, torch_model(torch) if torch else None)
        for role, (info, onnx, torch) in sent.models.items()
    }
    surrogates = {card: torch_model(folder) for card, folder in sent.surrogates.items()}
    return LocalExecutor(models, surrogates, sent.config)


class _KeptWorker:
    """A worker that keeps its models loaded between tasks, but not for long after the last."""

    def __init__(self) -> None:
        self._made_for: object = None
        self._worker: Worker | None = None
        self._idle: threading.Timer | None = None

    def measure(
        self, sent: SentShard, folders: Mapping[str, Path], shard: Shard
    ) -> list[tuple[str, pa.Table]]:
        if self._idle:
            self._idle.cancel()
        # Ray may give this process another GPU for each task, so CUDA is left to a child.
        gpu = os.environ["CUDA_VISIBLE_DEVICES"] if sent.config.device == "cuda" else ""
        needs = (gpu, sent.threads, sent.config, sent.models, sent.surrogates)
        if self._worker is None or needs != self._made_for:
            if self._worker:
                self._worker.stop()
            self._worker = Worker(_local_executor(sent, folders), gpu, sent.threads)
            self._made_for = needs
        rows = list(self._worker.measure(shard, lambda cost: None))
        self._idle = threading.Timer(_IDLE_SECONDS, self._worker.stop)
        self._idle.daemon = True
        self._idle.start()
        return rows


_kept = _KeptWorker()
