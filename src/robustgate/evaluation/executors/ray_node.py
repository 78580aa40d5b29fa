"""What runs on a Ray node: one task measures one portion."""

import os
import pickle
import socket
import threading
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import pyarrow as pa

from robustgate.errors import RobustgateError, listing
from robustgate.evaluation.executors.orders import Order, Recipe
from robustgate.evaluation.executors.parcels import Contents, Parcel
from robustgate.evaluation.executors.worker import Worker
from robustgate.evaluation.settings import Settings
from robustgate.evaluation.shards import Shard, Task
from robustgate.models.bundle import CARD, ONNX
from robustgate.models.declarations import declare
from robustgate.storage.cache.in_use import job
from robustgate.storage.cache.pruning import within_limit
from robustgate.storage.files import cache_home
from robustgate.versions import measuring_versions

MODULE = "module.pickle"
# Ray keeps its idle workers for as long as the driver lives, and ours would keep the GPU's memory.
_IDLE_SECONDS = 120


@dataclass(frozen=True)
class Consignment:
    """A portion, with all that it needs but the models' bytes."""

    model: str  # a `Model`, as JSON
    settings: Settings
    threads: int
    shards: Sequence[Shard]
    photos: Mapping[str, bytes]  # by hash
    onnx: Parcel
    torch: Parcel | None
    surrogates: Mapping[str, Parcel]  # by the name that conditions give


class Delivery(NamedTuple):
    tables: list[pa.Table]  # for each shard
    node: str
    received: list[str]  # the titles of the parcels that this task had to fetch


def measure(versions: dict[str, str], pickled: bytes, parcels: dict[str, Any]) -> Delivery:
    """The consignment stays pickled until the code that will read it is known to be the same.

    Ray does not fetch references that are inside a container, so a parcel moves only if it must.
    """
    import ray

    node = f"{socket.gethostname()} ({ray.get_runtime_context().get_node_id()[:8]})"
    _require_same_code(versions, node)
    consignment: Consignment = pickle.loads(pickled)
    received = []

    def fetch(parcel: Parcel) -> Contents:
        received.append(parcel.title)
        contents: Contents = ray.get(parcels[parcel.name])
        return contents

    with job(), TemporaryDirectory() as photos:
        wanted = [consignment.onnx, consignment.torch, *consignment.surrogates.values()]
        folders = {p.name: p.receive(partial(fetch, p)) for p in wanted if p}
        # Ray may give this process another GPU for each task, so CUDA is left to a child.
        gpu = os.environ["CUDA_VISIBLE_DEVICES"] if consignment.settings.device == "cuda" else ""
        with within_limit() if received else nullcontext():
            order = _order(consignment, folders, Path(photos))
            tables = _resident(gpu, consignment.threads).measure(order)
    return Delivery(tables, node, received)


def _require_same_code(versions: dict[str, str], node: str) -> None:
    """Rows are cached under the driver's versions, so they must not come from any others."""
    own = measuring_versions()
    if differing := [name for name in versions | own if versions.get(name) != own.get(name)]:
        pairs = [f"{n}: {own.get(n)} there and {versions.get(n)} here" for n in differing]
        raise RobustgateError(
            f"The Ray node {node} has other measuring code than this machine "
            f"({listing(pairs, 3)}). Install the same robustgate "
            "and libraries on both, as from one constraints.txt."
        )


def _order(consignment: Consignment, folders: Mapping[str, Path], photos: Path) -> Order:
    for sha256, content in consignment.photos.items():
        (photos / sha256).write_bytes(content)
    recipe = Recipe(consignment.model, folders[consignment.onnx.name] / ONNX)
    if torch := consignment.torch:
        folder, is_live = folders[torch.name], MODULE in torch.hashes
        recipe = (
            replace(recipe, module=folder / MODULE)
            if is_live
            else replace(recipe, card=folder / CARD)
        )
    surrogates = {name: _surrogate(folders[p.name]) for name, p in consignment.surrogates.items()}

    def here(task: Task) -> Task:
        conditions = tuple(
            c.model_copy(update=surrogates[c.surrogate]) if c.surrogate else c
            for c in task.conditions
        )
        photo = task.photo.model_copy(update={"path": task.photo.sha256})
        return replace(task, photo=photo, conditions=conditions)

    shards = [replace(shard, tasks=tuple(map(here, shard.tasks))) for shard in consignment.shards]
    roots = {task.source: photos for shard in shards for task in shard.tasks}
    settings = replace(consignment.settings, cache=cache_home().absolute())
    return Order(recipe, settings, shards, roots, recipe.onnx.parent)


@lru_cache
def _surrogate(folder: Path) -> dict[str, str]:
    card = str(folder / CARD)
    return {"surrogate": card, "surrogate_sha256": declare(card).sha256}


class _Resident:
    """A worker that stays between tasks, but not for long after the last."""

    def __init__(self, worker: Worker) -> None:
        self._worker = worker
        self._idle: threading.Timer | None = None

    def measure(self, order: Order) -> list[pa.Table]:
        if self._idle:
            self._idle.cancel()
        tables = dict(self._worker.measure(order, lambda _: None))
        self._idle = threading.Timer(_IDLE_SECONDS, self._worker.stop)
        self._idle.daemon = True
        self._idle.start()
        return [tables[position] for position in range(len(order.shards))]

    def __del__(self) -> None:
        if self._idle:
            self._idle.cancel()
        self._worker.stop()


@lru_cache(maxsize=1)  # given another GPU, this process lets go of the last one
def _resident(gpu: str, threads: int) -> _Resident:
    return _Resident(Worker(gpu, threads))
