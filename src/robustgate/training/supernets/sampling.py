"""Measuring many networks of one supernet: a few at a time, on noise that is made only once."""

import gc
import hashlib
import math
import pickle
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from robustgate.evaluation.evaluator import Evaluator
from robustgate.evaluation.executors.local import LocalExecutor
from robustgate.evaluation.inputs import Inputs, make_inputs
from robustgate.evaluation.photo_sets import EvaluationData
from robustgate.evaluation.shards import cost
from robustgate.models.isolation.custom_noises import CustomNoise
from robustgate.progress import progress_lines
from robustgate.results.results import Results
from robustgate.spec.cards import Preprocess
from robustgate.spec.conditions import Condition, FamilyPlan
from robustgate.spec.run_config import RunConfig
from robustgate.spec.supernets import Architecture
from robustgate.storage.cache.in_use import cache_scratch
from robustgate.storage.cache.writing import writing_to
from robustgate.storage.files import cache_home, digest, replacing
from robustgate.training.supernets.cutting import Supernet

# The networks that are measured together hold no more than these in all.
_MOST_WEIGHT_BYTES = 2**30
_MOST_ROWS = 50_000


def measure_networks(
    supernet: Supernet,
    networks: Mapping[int, Architecture],
    data: EvaluationData,
    plans: Sequence[FamilyPlan],
    config: RunConfig,
    suite: str,
) -> Iterator[tuple[int, Results]]:
    """Each network's results, by its number, in any order. The cache keeps what is measured."""
    # By size, so that the training photos are prepared once for each.
    numbers = sorted(networks, key=lambda number: networks[number].size)
    sizes = dict.fromkeys(networks[number].size for number in numbers)
    together = _networks_at_a_time(supernet, data, plans)
    advance = progress_lines(f"Measuring {len(numbers):,} networks", len(numbers))
    with cache_scratch("data") as folder:
        kept = KeptInputs(folder, [supernet.preprocess(size) for size in sizes])
        executor = partial(LocalExecutor, make=kept)
        for start in range(0, len(numbers), together):
            group = {f"network {number}": number for number in numbers[start : start + together]}
            models = {role: supernet.model(networks[at], role) for role, at in group.items()}
            measured = _measure(Evaluator(models, data, plans, config, executor=executor), suite)
            yield from zip(group.values(), measured, strict=True)
            gc.collect()  # an evaluator refers to itself, and would keep its networks in memory
            advance(len(group))


def _measure(evaluator: Evaluator, suite: str) -> list[Results]:
    """The networks have the same classes, and so the same cells."""
    roles = list(evaluator.models)
    cells = list(evaluator.cells(roles[0]))
    tables = evaluator.measure(dict.fromkeys(roles, cells), quiet=True)
    return [evaluator.results(role, tables[role], suite) for role in roles]


def _networks_at_a_time(
    supernet: Supernet, data: EvaluationData, plans: Sequence[FamilyPlan]
) -> int:
    weights = sum(tensor.nbytes for tensor in supernet.body.parameters())
    rows, photos = 0, len(data.manifest.photos)
    for plan in plans:
        each = cost(plan.conditions[: plan.turns]) if plan.family == "perturbation" else plan.turns
        rows += each * min(plan.images or photos, photos)
    return math.ceil(min(_MOST_WEIGHT_BYTES / weights, _MOST_ROWS / rows))


@dataclass(frozen=True)
class KeptInputs:
    """As `make_inputs`. A noise is made at its first use, for every size, and kept on disk."""

    folder: Path
    preprocesses: Sequence[Preprocess]

    def __call__(
        self,
        content: bytes,
        wanted: Mapping[Condition, Mapping[str, Preprocess]],
        seed: int,
        noises: Mapping[str, CustomNoise] | None,
    ) -> dict[str, Inputs]:
        photo = hashlib.sha256(content).hexdigest()
        paths = {condition: self.folder / digest(photo, condition.name) for condition in wanted}
        everyone = {str(own.size): own for own in self.preprocesses}
        missing = {condition: everyone for condition, path in paths.items() if not path.exists()}
        made = make_inputs(content, missing, seed, noises) if missing else {}
        for condition in missing:
            with writing_to(cache_home()), replacing(paths[condition]) as path:
                path.write_bytes(pickle.dumps({s: _only(made[s], condition) for s in everyone}))
        inputs: defaultdict[str, Inputs] = defaultdict(Inputs)
        for condition, models in wanted.items():
            by_size = pickle.loads(paths[condition].read_bytes())
            for role, preprocess in models.items():
                inputs[role].images |= by_size[str(preprocess.size)].images
                inputs[role].frames |= by_size[str(preprocess.size)].frames
        return inputs


def _only(inputs: Inputs, condition: Condition) -> Inputs:
    frames = inputs.frames[condition.name]
    return Inputs({frame: inputs.images[frame] for frame in frames}, {condition.name: frames})
