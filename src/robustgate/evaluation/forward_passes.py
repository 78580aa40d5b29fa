"""Running a shard's inputs through the models, in batches that keep the device busy."""

import math
from collections.abc import Generator, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

from robustgate.evaluation.inputs import Inputs
from robustgate.evaluation.shards import Task, cost
from robustgate.evaluation.threads import prefetch
from robustgate.models.batching import Batcher
from robustgate.models.misbehaviour import MisbehaviourError
from robustgate.models.predictor import Predictor
from robustgate.models.preprocess import to_batch
from robustgate.progress import Advance
from robustgate.results.table import Prediction
from robustgate.spec.arrays import Logits, Pixels
from robustgate.spec.cards import Preprocess
from robustgate.spec.run_config import Device, RunConfig

# For inputs of 224 x 224. On a CPU, larger batches fall out of its caches and run slower.
_BATCH_SIZES = {"cpu": 8, "cuda": 64}
_UPLOADED = {"cuda"}  # the devices that are sent bytes, and make floats of them there


def batch_size(config: RunConfig, preprocess: Preprocess) -> int:
    """By default, a power of two that holds about as many pixels whatever the input's size."""
    doublings = min(round(math.log2(224**2 / math.prod(preprocess.size))), 3)
    return config.batch_size or math.ceil(_BATCH_SIZES[config.device] * 2**doublings)


class _Frame(NamedTuple):
    task: Task  # the first that needs it
    sha256: str


class _Batch(NamedTuple):
    role: str
    outputs: tuple[int, ...] | None  # those that the logits are restricted to
    frames: list[_Frame]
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
    # The logits of those, by role and the frame's hash. None until it has been scored.
    logits: dict[tuple[str, str], Logits | None] = field(default_factory=dict)

    def expect(self, task: Task, inputs: Inputs) -> list[str]:
        """Note which frames answer the task, and return their hashes."""
        name = task.input_condition.name
        frames = self.frames[task.role, task.photo.sha256, name] = inputs.frames[name]
        if task.is_attack:
            self.crops[task.role, task.photo.sha256] = inputs.images[frames[0]]
            self.logits.setdefault((task.role, frames[0]), None)
        return frames

    def of(self, task: Task) -> list[Prediction]:
        """For each frame of the task's input."""
        frames = self.frames[task.role, task.photo.sha256, task.input_condition.name]
        return [self.predictions[task.role, task.outputs, frame] for frame in frames]

    def clean_logits(self, attack: Task) -> Logits:
        (frame,) = self.frames[attack.role, attack.photo.sha256, attack.input_condition.name]
        logits = self.logits[attack.role, frame]
        assert logits is not None
        return logits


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
        batches = self._batches(_frames(photos, inputs, scores, advance))
        convert: Any = to_batch
        if self.device in _UPLOADED:  # a thread copies batches over while the model runs
            from robustgate.models.transfer import to_images, upload

            convert = to_images
            batches = prefetch(
                lambda b: b._replace(images=upload(b.images, self.device)), batches, 1
            )
        with closing(batches):
            for batch in batches:
                work = partial(self._predict, batch, convert)
                parts = self.batchers[batch.role].map(work, range(len(batch.frames)))
                for frame, (prediction, logits) in zip(batch.frames, chain(*parts), strict=True):
                    scores.predictions[batch.role, batch.outputs, frame.sha256] = prediction
                    if (batch.role, frame.sha256) in scores.logits:
                        scores.logits[batch.role, frame.sha256] = logits
        return scores

    def _predict(self, batch: _Batch, convert: Any, part: range) -> list[tuple[Prediction, Logits]]:
        predictor = self.predictors[batch.role]
        try:
            logits = predictor.logits(convert(batch.images[part.start : part.stop]))
        except MisbehaviourError as error:
            task = batch.frames[part[error.row]].task
            raise error.on(task.photo_under(task.input_condition.name), task.role) from None
        return list(zip(predictor.rank(logits, batch.outputs), logits, strict=True))

    def _batches(self, frames: Iterator[tuple[_Frame, Pixels]]) -> Generator[_Batch, None, None]:
        """Each model's images, as soon as they fill a batch. Only a few are ever held."""
        filling: dict[tuple[str, tuple[int, ...] | None], _Batch] = {}
        for frame, image in frames:
            queue = frame.task.role, frame.task.outputs
            batch = filling.setdefault(queue, _Batch(*queue, [], []))
            batch.frames.append(frame)
            batch.images.append(image)
            if len(batch.images) >= self.batchers[batch.role].size:
                yield filling.pop(queue)
        yield from filling.values()


def _frames(
    photos: list[list[Task]],
    inputs: Iterator[dict[str, Inputs]],
    scores: ShardScores,
    advance: Advance,
) -> Iterator[tuple[_Frame, Pixels]]:
    """The images that need a pass. Those of one photo that have the same pixels share one."""
    for tasks, made in zip(photos, inputs, strict=True):
        distinct: dict[tuple[str, tuple[int, ...] | None, str], _Frame] = {}
        for task in tasks:
            for sha256 in scores.expect(task, made[task.role]):
                distinct.setdefault((task.role, task.outputs, sha256), _Frame(task, sha256))
        for frame in distinct.values():
            yield frame, made[frame.task.role].images[frame.sha256]
        advance(cost(task.condition for task in tasks if not task.is_attack))
