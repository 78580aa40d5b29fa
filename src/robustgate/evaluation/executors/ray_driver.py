"""Mapping shards over a Ray cluster. Ray places the tasks, and tries a lost one again."""

import logging
import pickle
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from robustgate.errors import RobustgateError
from robustgate.evaluation.executors import ray_node
from robustgate.evaluation.executors.local import LocalExecutor, Measured
from robustgate.evaluation.executors.ray_cluster import connect, room_for, task_resources
from robustgate.evaluation.executors.ray_files import (
    Contents,
    SentFolder,
    contents_of,
    describe_folder,
)
from robustgate.evaluation.executors.ray_node import (
    LIVE_MODULE,
    SentModel,
    SentShard,
    node_versions,
)
from robustgate.evaluation.executors.worker import WorkerLostError
from robustgate.evaluation.shards import Shard, for_workers, shard_cost
from robustgate.models.bundle import ONNX, write_twin
from robustgate.models.torch_model import TorchModel
from robustgate.progress import Advance

logger = logging.getLogger(__name__)

RETRIES = 3
_POLL_SECONDS = 5
_RESUMES = "The same command will resume from what the cache holds."


class RayExecutor:
    def __init__(self, local: LocalExecutor) -> None:
        self._local = local
        self._folders: dict[tuple[str, str], SentFolder] = {}  # by kind, and role or card
        self._references: dict[str, Any] = {}  # to each folder's contents, by its name

    def run(self, shards: Sequence[Shard], advance: Advance) -> Measured:
        ray, resources = connect(), task_resources(self._local.config.chosen_device)
        task = ray.remote(
            num_cpus=resources.cpus,
            num_gpus=resources.gpus,
            max_retries=RETRIES,
            retry_exceptions=[WorkerLostError],
            max_calls=0,  # or Ray would start a process, and load the model, for each GPU task
        )(ray_node.measure)
        waiting = deque(for_workers(shards))
        running: dict[Any, Shard] = {}
        try:
            while waiting or running:
                if not (room := room_for(resources)):
                    raise RobustgateError(
                        f"The Ray cluster has lost every node that could do this work. Add one. "
                        f"{_RESUMES}"
                    )
                # Each task holds its photos, so only enough are sent to keep every node busy.
                while waiting and len(running) < 2 * room:
                    shard = waiting.popleft()
                    pickled = pickle.dumps(self._sent(shard, resources.cpus))
                    running[task.remote(node_versions(), pickled, self._references)] = shard
                for done in ray.wait(list(running), timeout=_POLL_SECONDS)[0]:
                    shard, answer = running.pop(done), collect(ray, done)
                    for title in answer.received:
                        logger.info("Sent %s to %s", title, answer.node)
                    yield from answer.rows
                    advance(shard_cost(shard))
        except ConnectionError:
            raise RobustgateError(f"The Ray cluster has stopped answering. {_RESUMES}") from None
        finally:
            for reference in running:
                with suppress(ConnectionError):
                    ray.cancel(reference, force=True)

    def _sent(self, shard: Shard, threads: int) -> SentShard:
        """A torch model is first sent when a shard needs it, and then always named."""
        local = self._local
        for role, condition in {(task.role, task.condition) for task in shard.tasks}:
            model, title = local.models[role], local.models[role].info.title
            self._put("onnx", role, title, partial(_onnx_contents, model.onnx))
            white_box = condition.family == "attack" and not condition.black_box
            if model.torch and (white_box or local.config.runtime == "torch"):
                self._put("torch", role, f"{title} for torch", partial(_contents, model.torch))
            if card := condition.surrogate:
                contents = partial(_contents, local.surrogates[card])
                self._put("surrogate", card, f"the surrogate {card}", contents)
        folders = self._folders
        return SentShard(
            models={
                role: SentModel(model.info, folders["onnx", role], folders.get(("torch", role)))
                for role, model in local.models.items()
                if ("onnx", role) in folders
            },
            surrogates={name: own for (kind, name), own in folders.items() if kind == "surrogate"},
            config=local.config,
            threads=threads,
            tasks=shard.tasks,
            photos={p.sha256: p.read(shard.root) for p in {task.photo for task in shard.tasks}},
        )

    def _put(self, kind: str, name: str, title: str, make: Callable[[], Contents]) -> None:
        if (kind, name) not in self._folders:
            contents = make()
            self._folders[kind, name] = folder = describe_folder(title, contents)
            self._references[folder.name] = connect().put(contents)


def _onnx_contents(path: Path) -> Contents:
    return {ONNX: path.read_bytes()}


def _contents(model: TorchModel) -> Contents:
    if model.checkpoint.kind == "live":
        return {LIVE_MODULE: pickle.dumps(model)}
    with TemporaryDirectory() as scratch:
        write_twin(model, Path(scratch))
        return contents_of(Path(scratch))


def collect(ray: Any, reference: Any) -> Any:
    """A task's result, or an error that says what to do about its failure."""
    try:
        return ray.get(reference)
    except ray.exceptions.RayTaskError as error:
        if isinstance(error.cause, RobustgateError):
            raise RobustgateError(str(error.cause)) from None
        if "No module named 'robustgate" in str(error):
            raise RobustgateError(
                "A node of the Ray cluster lacks this version of robustgate. Install the same "
                "robustgate and libraries on every node."
            ) from None
        raise error.cause from error
    except ray.exceptions.RayError as error:
        raise RobustgateError(
            f"Ray gave up on a task ({type(error).__name__}), as it does after {RETRIES} retries. "
            f"Check the nodes' logs and their memory. {_RESUMES}"
        ) from error
