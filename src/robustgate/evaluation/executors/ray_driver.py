"""Mapping shards over a Ray cluster. Ray places the tasks, and tries a lost one again."""

import logging
import pickle
import shutil
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from robustgate.errors import RobustgateError
from robustgate.evaluation.executors import ray_node
from robustgate.evaluation.executors.local import LocalExecutor, Measured
from robustgate.evaluation.executors.ray_cluster import (
    connect,
    contents_of,
    room_for,
    task_resources,
)
from robustgate.evaluation.executors.ray_node import (
    SentModels,
    SentShard,
    node_versions,
)
from robustgate.evaluation.executors.worker import WorkerLostError
from robustgate.evaluation.shards import Shard, for_workers, shard_cost
from robustgate.models.bundle import write_twin
from robustgate.progress import Advance

logger = logging.getLogger(__name__)

RETRIES = 3
_POLL_SECONDS = 5
_RESUMES = "The same command will resume from what the cache holds."


class RayExecutor:
    def __init__(self, local: LocalExecutor) -> None:
        self._local = local
        self._sent: dict[bool, Any] = {}  # references, by whether they have the torch models
        self._nodes: set[str] = set()

    def run(self, shards: Sequence[Shard], advance: Advance) -> Measured:
        ray, resources = connect(), task_resources(self._local.config.chosen_device)
        measure = ray.remote(
            num_cpus=resources.cpus,
            num_gpus=resources.gpus,
            max_retries=RETRIES,
            retry_exceptions=[WorkerLostError],
            max_calls=0,  # or Ray would start a process, and load the model, for each GPU task
        )(ray_node.measure)
        models = self._models(any(task.is_attack for shard in shards for task in shard.tasks))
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
                    photos = {task.photo.sha256: task.photo for task in shard.tasks}
                    contents = {name: photo.read(shard.root) for name, photo in photos.items()}
                    pickled = pickle.dumps(SentShard(shard.tasks, contents, resources.cpus))
                    running[measure.remote(node_versions(), pickled, [models])] = shard
                for done in ray.wait(list(running), timeout=_POLL_SECONDS)[0]:
                    shard, (node, rows) = running.pop(done), collect(ray, done)
                    if node not in self._nodes:
                        self._nodes.add(node)
                        logger.info("Measuring on %s", node)
                    yield from rows
                    advance(shard_cost(shard))
        except ConnectionError:
            raise RobustgateError(f"The Ray cluster has stopped answering. {_RESUMES}") from None
        finally:
            for reference in running:
                with suppress(ConnectionError):
                    ray.cancel(reference, force=True)

    def _models(self, attacked: bool) -> Any:
        """A reference to them. Torch models are sent once they are needed, and from then on."""
        local = self._local
        with_torch = attacked or local.config.runtime == "torch" or True in self._sent
        if with_torch not in self._sent:
            torch_models = {role: model.torch for role, model in local.models.items()}
            torch_models |= {str(at): model for at, model in enumerate(local.surrogates.values())}
            with TemporaryDirectory() as scratch:
                for role, model in local.models.items():
                    shutil.copyfile(model.onnx, Path(scratch, f"{role}.onnx"))
                for name, torch_model in torch_models.items():
                    if torch_model and with_torch:
                        write_twin(torch_model, Path(scratch, name))
                files = contents_of(Path(scratch))
            infos = {role: model.info for role, model in local.models.items()}
            sent = SentModels(infos, list(local.surrogates), local.config, files)
            self._sent[with_torch] = connect().put(pickle.dumps(sent))
        return self._sent[with_torch]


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
