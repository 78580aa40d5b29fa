"""Mapping shards over a Ray cluster. Ray places the tasks, and tries a lost one again."""

import logging
import pickle
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from robustgate.errors import RobustgateError
from robustgate.evaluation.executors import Measured, ray_node
from robustgate.evaluation.executors.orders import dump_module
from robustgate.evaluation.executors.parcels import Contents, Parcel, contents_of, pack
from robustgate.evaluation.executors.portions import Portion, portions
from robustgate.evaluation.executors.ray_cluster import Share, connect, room_for, share_for
from robustgate.evaluation.executors.ray_node import MODULE, Consignment
from robustgate.evaluation.executors.worker import WorkerLostError
from robustgate.evaluation.settings import Settings
from robustgate.evaluation.shards import Shard
from robustgate.models.bundle import ONNX, write_twin
from robustgate.models.model import Model, load_torch_model
from robustgate.models.torch_model import TorchModel
from robustgate.progress import Advance
from robustgate.spec.conditions import Condition
from robustgate.versions import measuring_versions

logger = logging.getLogger(__name__)

RETRIES = 3
_POLL_SECONDS = 5
_RESUMES = "The same command will resume from what the cache holds."


class RayExecutor:
    def __init__(self, files: Model, settings: Settings) -> None:
        self._files, self._settings = files, settings
        self._parcels: dict[str, Parcel] = {}  # by what they are for
        self._references: dict[str, Any] = {}  # to each parcel's contents, by its name

    def run(self, shards: Sequence[Shard], roots: Mapping[str, Path], advance: Advance) -> Measured:
        ray, share = connect(), share_for(self._settings.device)
        task = ray.remote(
            num_cpus=share.cpus,
            num_gpus=share.gpus,
            max_retries=RETRIES,
            retry_exceptions=[WorkerLostError],
            max_calls=0,  # or Ray would start a process, and load the model, for each GPU task
        )(ray_node.measure)
        waiting = deque(portions(shards))
        running: dict[Any, Portion] = {}
        try:
            while waiting or running:
                if not (room := room_for(share)):
                    raise RobustgateError(
                        f"The Ray cluster has lost every node that could do this work. Add one. "
                        f"{_RESUMES}"
                    )
                # Each task holds its photos, so only enough are sent to keep every node busy.
                while waiting and len(running) < 2 * room:
                    portion = waiting.popleft()
                    pickled = pickle.dumps(self._consignment(portion, roots, share))
                    running[task.remote(measuring_versions(), pickled, self._references)] = portion
                for done in ray.wait(list(running), timeout=_POLL_SECONDS)[0]:
                    portion, delivery = running.pop(done), collect(ray, done)
                    for title in delivery.received:
                        logger.info("Sent %s to %s", title, delivery.node)
                    yield from zip(portion.shards, delivery.tables, strict=True)
                    advance(portion.cost)
        except ConnectionError:
            raise RobustgateError(f"The Ray cluster has stopped answering. {_RESUMES}") from None
        finally:
            for reference in running:
                with suppress(ConnectionError):
                    ray.cancel(reference, force=True)

    def _consignment(
        self, portion: Portion, roots: Mapping[str, Path], share: Share
    ) -> Consignment:
        model, title = self._files.info, self._files.info.title
        tasks = [task for shard in portion.shards for task in shard.tasks]
        photos = {task.photo.sha256: task for task in tasks}
        attacks = [c for task in tasks for c in task.conditions if c.family == "attack"]
        torch = self._parcels.get("torch")  # once sent, always: a worker then loads one model
        needs_torch = self._settings.runtime == "torch" or any(not c.black_box for c in attacks)
        if needs_torch and (own := self._files.torch):
            torch = self._parcel("torch", f"{title} for torch", lambda: stored(own))
        return Consignment(
            model=model.model_dump_json(),
            settings=self._settings,
            threads=share.cpus,
            shards=portion.shards,
            photos={sha256: task.photo.read(roots[task.source]) for sha256, task in photos.items()},
            onnx=self._parcel("onnx", title, lambda: {ONNX: self._files.onnx.read_bytes()}),
            torch=torch,
            surrogates={c.surrogate: self._surrogate(c) for c in attacks if c.surrogate},
        )

    def _surrogate(self, attack: Condition) -> Parcel:
        def contents() -> Contents:
            from robustgate.models.surrogates import declare_surrogate

            return stored(load_torch_model(declare_surrogate(attack)))

        name = f"the surrogate {attack.surrogate}"
        return self._parcel(name, name, contents)

    def _parcel(self, purpose: str, title: str, make: Callable[[], Contents]) -> Parcel:
        if purpose not in self._parcels:
            contents = make()
            self._parcels[purpose] = parcel = pack(title, contents)
            self._references[parcel.name] = connect().put(contents)
        return self._parcels[purpose]


def stored(model: TorchModel) -> Contents:
    checkpoint, weights = model.checkpoint, model.weights
    with TemporaryDirectory() as scratch:
        if weights is None or isinstance(weights, Path):
            write_twin(model, Path(scratch))
        else:
            dump_module(weights, Path(scratch, MODULE), checkpoint.title)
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
