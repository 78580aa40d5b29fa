"""Running a shard's inputs through the models, in batches that keep the device busy."""

import math
from collections.abc import Generator, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from robustgate.evaluation.inputs import Inputs
from robustgate.evaluation.shards import Task, cost
from robustgate.evaluation.threads import prefetch
from robustgate.models.batching import Batcher
from robustgate.models.predictor import Predictor
from robustgate.models.preprocess import to_batch
from robustgate.progress import Advance
from robustgate.results.table import Prediction
from robustgate.spec.arrays import Pixels
from robustgate.spec.cards import Preprocess
from robustgate.spec.run_config import Device, RunConfig

# For inputs of 224 x 224. On a CPU, larger batches fall out of its caches and run slower.
_BATCH_SIZES = {"cpu": 8, "cuda": 64}
_UPLOADED = {"cuda"}  # the devices that are sent bytes, and make floats of them there


def batch_size(config: RunConfig, preprocess: Preprocess) -> int:
    """By default, a power of two that holds about as many pixels whatever the input's size."""
    doublings = min(round(math.log2(224**2 / math.prod(preprocess.size))), 3)
    return config.batch_size or math.ceil(_BATCH_SIZES[config.device] * 2**doublings)


class _Batch(NamedTuple):
    role: str
    outputs: tuple[int, ...] | None  # those that the logits are restricted to
    hashes: list[str]
    images: Any  # pixels on the host, or a tensor of them on the device


@dataclass
class ShardScores:
    """What the forward passes over one shard have given."""

    # By role, photo and condition: the hash of each frame.
    frames: dict[tuple[str, str, str], list[str]] = field(default_factory=dict)
    # By role, kept outputs and the frame's hash.
    predictions: dict[tuple[str, tuple[int, ...] | None, str], Prediction] = field(
        default_factory=dict
    )
    crops: dict[tuple[str, str], Pixels] = field(default_factory=dict)  # where attacks start

    def of(self, task: Task) -> list[Prediction]:
        """For each frame of the task's input."""
        frames = self.frames[task.role, task.photo.sha256, task.input_condition.name]
        return [self.predictions[task.role, task.outputs, frame] for frame in frames]


@dataclass(frozen=True)
class ForwardPasses:
    predictors: Mapping[str, Predictor]
    batchers: Mapping[str, Batcher]
    device: Device

    def score(
        self, photos: list[list[Task]], inputs: Iterator[dict[str, Inputs]], advance: Advance
    ) -> ShardScores:
        """`photos` has each photo's tasks, and `inputs` what was made for them."""
        scores = ShardScores()
        batches = self._batches(photos, inputs, scores, advance)
        convert: Any = to_batch
        if self.device in _UPLOADED:  # a thread copies batches over while the model runs
            from robustgate.models.transfer import to_images, upload

            convert = to_images
            batches = prefetch(
                lambda b: b._replace(images=upload(b.images, self.device)), batches, 1
            )
        with closing(batches):
            for role, outputs, hashes, images in batches:
                ranked = self._predict(role, outputs, images, convert)
                for frame, prediction in zip(hashes, ranked, strict=True):
                    scores.predictions[role, outputs, frame] = prediction
        return scores

    def _predict(
        self, role: str, outputs: tuple[int, ...] | None, images: Any, convert: Any
    ) -> list[Prediction]:
        predictor = self.predictors[role]
        parts = self.batchers[role].map(lambda part: predictor.logits(convert(part)), images)
        return [prediction for logits in parts for prediction in predictor.rank(logits, outputs)]

    def _batches(
        self,
        photos: list[list[Task]],
        inputs: Iterator[dict[str, Inputs]],
        scores: ShardScores,
        advance: Advance,
    ) -> Generator[_Batch, None, None]:
        """Each model's images, as soon as they fill a batch. Only a few are ever held."""
        filling: dict[tuple[str, tuple[int, ...] | None], _Batch] = {}
        for tasks, made in zip(photos, inputs, strict=True):
            queued = set()
            for task in tasks:
                role, own, name = task.role, made[task.role], task.input_condition.name
                scores.frames[role, task.photo.sha256, name] = own.frames[name]
                if task.is_attack:
                    scores.crops[role, task.photo.sha256] = own.images[own.frames[name][0]]
                queue = role, task.outputs
                for frame in own.frames[name]:
                    if (queue, frame) not in queued:
                        queued.add((queue, frame))
                        batch = filling.setdefault(queue, _Batch(*queue, [], []))
                        batch.hashes.append(frame)
                        batch.images.append(own.images[frame])
                        if len(batch.images) >= self.batchers[role].size:
                            yield filling.pop(queue)
            advance(cost(task.condition for task in tasks if not task.is_attack))
        yield from filling.values()
