"""Measuring in this process. The other executors run this one in each of their workers."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from robustgate.evaluation.executors import Measured
from robustgate.evaluation.measure import Measurer
from robustgate.evaluation.settings import Settings
from robustgate.evaluation.shards import Shard
from robustgate.models.devices import usable_cores
from robustgate.models.model import Model
from robustgate.models.predictor import Predictor
from robustgate.progress import Advance


class LocalExecutor:
    def __init__(self, files: Model, settings: Settings) -> None:
        self._predictor = Predictor(files, settings.runtime, settings.device, settings.precision)
        self._settings = settings

    def run(self, shards: Sequence[Shard], roots: Mapping[str, Path], advance: Advance) -> Measured:
        settings = self._settings
        workers = settings.workers or min(usable_cores(), 16)
        batch = settings.batch(self._predictor.info.preprocess)
        measurer = Measurer(self._predictor, roots, settings.seed, batch, workers, advance)
        yield from measurer.run(shards)
