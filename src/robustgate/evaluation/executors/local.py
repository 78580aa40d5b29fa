"""Measuring in this process. The other executors run this one in each of their workers."""

import math
from collections import defaultdict
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from robustgate.data.decoding import bytes_to_decode
from robustgate.evaluation.forward_passes import ForwardPasses, ShardScores, batch_size
from robustgate.evaluation.inputs import Inputs, make_inputs
from robustgate.evaluation.row_cache import to_cached
from robustgate.evaluation.shards import Shard, Task, cost
from robustgate.evaluation.threads import in_turns, prefetch, single_threaded_libraries
from robustgate.models.batching import Batcher
from robustgate.models.devices import usable_cores
from robustgate.models.isolation.custom_noises import CustomNoise
from robustgate.models.misbehaviour import MisbehaviourError
from robustgate.models.model import Model
from robustgate.models.predictor import Predictor
from robustgate.models.preprocess import to_batch
from robustgate.models.torch_model import TorchModel
from robustgate.progress import Advance
from robustgate.results.table import Prediction, Row
from robustgate.spec.arrays import Batch
from robustgate.spec.cards import Preprocess
from robustgate.spec.conditions import Condition
from robustgate.spec.run_config import RunConfig

if TYPE_CHECKING:
    from robustgate.attacks.gradient import Network

# A model's role, and some of its rows as the cache keeps them.
Measured = Generator[tuple[str, pa.Table], None, None]


class LocalExecutor:
    """It can be pickled until it has been run."""

    def __init__(
        self,
        models: Mapping[str, Model],
        surrogates: Mapping[str, TorchModel],
        config: RunConfig,
        noises: Mapping[str, CustomNoise] | None = None,
        make: Callable[..., dict[str, Inputs]] | None = None,  # in place of `make_inputs`
    ) -> None:
        self._make = make
        self.models, self.surrogates, self.config, self.noises = models, surrogates, config, noises
        self._predictors = {
            role: Predictor(model, config.runtime, config.chosen_device, config.precision)
            for role, model in models.items()
        }
        sizes = {role: batch_size(config, model.info.preprocess) for role, model in models.items()}
        # Gradients need more memory, so an attack's batches may shrink while the others do not.
        batchers = {role: Batcher(size) for role, size in sizes.items()}
        self._attack_batchers = {role: Batcher(size) for role, size in sizes.items()}
        self._passes = ForwardPasses(self._predictors, batchers, config.chosen_device)
        self._surrogate_networks: dict[str, dict[str, Network]] = defaultdict(dict)

    def run(self, shards: Sequence[Shard], advance: Advance) -> Measured:
        by_photo = [_by_photo(shard) for shard in shards]
        jobs = [(s.root, tasks) for s, own in zip(shards, by_photo, strict=True) for tasks in own]
        workers = self.config.workers or min(usable_cores(), 16)
        prepare = in_turns if self.config.chosen_device == "cpu" else prefetch
        inputs = prepare(self._inputs, jobs, workers, self._bytes_for_inputs)
        with single_threaded_libraries(), closing(inputs):
            for shard, photos in zip(shards, by_photo, strict=True):
                scores = self._passes.score(photos, islice(inputs, len(photos)), advance)
                for role, tasks in _by_role([t for t in shard.tasks if not t.is_attack]):
                    yield role, to_cached([row for task in tasks for row in _rows(task, scores)])
                for role, tasks in _by_role([t for t in shard.tasks if t.is_attack]):
                    yield role, self._attack(role, tasks, scores, advance)

    def _bytes_for_inputs(self, job: tuple[Path, list[Task]]) -> int:
        root, tasks = job
        made = {(task.input_condition, self.models[task.role].info.preprocess) for task in tasks}
        frames = sum(3 * math.prod(own.size) * cost([condition]) for condition, own in made)
        return bytes_to_decode(root / tasks[0].photo.path) + frames

    def _inputs(self, job: tuple[Path, list[Task]]) -> dict[str, Inputs]:
        root, tasks = job
        wanted: defaultdict[Condition, dict[str, Preprocess]] = defaultdict(dict)
        for task in tasks:
            wanted[task.input_condition][task.role] = self.models[task.role].info.preprocess
        make = self._make or make_inputs
        return make(tasks[0].photo.read(root), wanted, self.config.seed, self.noises)

    def _attack(
        self, role: str, tasks: list[Task], scores: ShardScores, advance: Advance
    ) -> pa.Table:
        from robustgate.attacks.runner import AttackRunner
        from robustgate.attacks.target import CleanImage, TargetModel
        from robustgate.models.surrogates import Surrogate

        predictor, networks = self._predictors[role], self._surrogate_networks[role]
        wanted: defaultdict[Condition, list[CleanImage]] = defaultdict(list)
        for task in tasks:
            sha256, card = task.photo.sha256, task.condition.surrogate
            crop, (clean,) = scores.crops[role, sha256], scores.of(task)
            # Without a label, the attack is on the model's own answer. A tie counts as broken.
            label = (clean.best or 0) if task.label is None else task.label
            image = CleanImage(task.position, sha256, label, crop, clean, scores.clean_logits(task))
            wanted[task.condition].append(image)
            if card and card not in networks:
                classes = predictor.info.classes
                networks[card] = Surrogate(self.surrogates[card], classes, predictor.device)
        target = TargetModel(predictor, networks, self.config.seed, self._attack_batchers[role])
        runner = AttackRunner(target, advance)
        try:
            attacked = runner.run(wanted)
        except MisbehaviourError as error:
            task = _attacked_task(error.image, tasks, scores)
            raise error.on(task.photo_under(f"attack/{runner.under_way}"), role) from None
        outcomes = [attacked[task.condition.name][task.position] for task in tasks]
        rows = [
            Row(task.photo.sha256, task.key, None, outcome.prediction, flag=outcome.flag)
            for task, outcome in zip(tasks, outcomes, strict=True)
        ]
        return to_cached(rows, [outcome.passes for outcome in outcomes])


def _attacked_task(example: Batch, tasks: list[Task], scores: ShardScores) -> Task:
    """The libraries' attacks regroup their images, so an example is traced to the nearest photo."""
    import cv2

    def distance(task: Task) -> float:
        # A surrogate may take another size.
        crop = cv2.resize(scores.crops[task.role, task.photo.sha256], example.shape[:0:-1])
        return float(np.square(to_batch([np.asarray(crop, np.uint8)]) - example).sum())

    return min(tasks, key=distance)


def _by_photo(shard: Shard) -> list[list[Task]]:
    groups: defaultdict[str, list[Task]] = defaultdict(list)
    for task in shard.tasks:
        groups[task.photo.sha256].append(task)
    return list(groups.values())


def _by_role(tasks: list[Task]) -> Iterator[tuple[str, list[Task]]]:
    for role in dict.fromkeys(task.role for task in tasks):
        yield role, [task for task in tasks if task.role == role]


def _rows(task: Task, scores: ShardScores) -> Iterator[Row]:
    """A file that a decoder could not read has one row, without a prediction."""
    predictions: Sequence[Prediction | None] = scores.of(task) or [None]
    for frame, prediction in enumerate(predictions):
        yield Row(task.photo.sha256, task.key, None, prediction, frame)
