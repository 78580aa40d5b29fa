"""One evaluation: take what the cache has, measure the rest, and say where it all came from."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from robustgate.data.labels import match_labels
from robustgate.data.manifest import Manifest
from robustgate.errors import counted
from robustgate.evaluation.cache import ShardCache
from robustgate.evaluation.measure import Measurer, cost
from robustgate.evaluation.plan import Shard, cut_shards
from robustgate.evaluation.progress import show_progress
from robustgate.evaluation.subject import ModelFiles, Subject
from robustgate.evaluation.versions import NOISE_VERSION, family_version, library_versions
from robustgate.files import digest
from robustgate.models.devices import usable_cores
from robustgate.results.provenance import Provenance
from robustgate.results.results import Results
from robustgate.results.table import table_digest
from robustgate.spec.conditions import FamilyPlan
from robustgate.spec.models import Model
from robustgate.spec.params import Device, Runtime

logger = logging.getLogger(__name__)

# On a CPU, larger batches fall out of its caches and run slower.
_BATCH_SIZES: dict[Device, int] = {"cpu": 8, "cuda": 64}


@dataclass(frozen=True)
class Settings:
    seed: int
    device: Device
    cache: Path
    runtime: Runtime = "onnx"
    batch_size: int | None = None
    workers: int | None = None

    @property
    def batch(self) -> int:
        return self.batch_size or _BATCH_SIZES[self.device]


def run_evaluation(
    files: ModelFiles,
    manifest: Manifest,
    root: Path,
    plans: Sequence[FamilyPlan],
    settings: Settings,
    *,
    suite: str = "",
    only: Sequence[str] = (),
) -> Results:
    """Measure `plans` on the manifest's photos, which are under `root`.

    `suite` and `only` say where the plans came from, and are only recorded.
    """
    model, photos = files.model, manifest.photos
    labels = match_labels((photo.label for photo in photos), model.classes, manifest.source)
    shards = [shard for plan in plans for shard in cut_shards(plan, photos, labels, settings.seed)]
    cache = ShardCache(settings.cache)
    keys = {(shard.family, shard.block): shard_key(shard, model, settings) for shard in shards}
    tables = {place: cache.get(key) for place, key in keys.items()}
    missing = [shard for shard in shards if tables[shard.family, shard.block] is None]

    logger.info(
        "%s: %s on %s; %s of %s cached",
        model.title,
        ", ".join(plan.family for plan in plans),
        f"{counted(len(photos), 'photo')} ({settings.device})",
        len(shards) - len(missing),
        counted(len(shards), "shard"),
    )
    if missing:
        subject = Subject(files, settings.runtime, settings.device)
        workers = settings.workers or min(usable_cores(), 16)
        with show_progress(model.title, cost(missing)) as advance:
            measurer = Measurer(subject, root, settings.seed, settings.batch, workers, advance)
            for shard, rows in measurer.run(missing):
                cache.put(keys[shard.family, shard.block], rows)
                tables[shard.family, shard.block] = rows

    table = pa.concat_tables(tables.values())
    provenance = Provenance(
        model=model,
        data=manifest.summary(),
        suite=suite,
        only=tuple(only),
        families=tuple(plans),
        seed=settings.seed,
        noise_version=NOISE_VERSION,
        runtime=settings.runtime,
        device=settings.device,
        code={plan.family: family_version(plan.family) for plan in plans},
        libraries=library_versions(),
        predictions_sha256=table_digest(table),
    )
    return Results(table, provenance)


def shard_key(shard: Shard, model: Model, settings: Settings) -> str:
    """A hash of everything that the shard's rows depend on."""
    distinct = {c.name: c for task in shard.tasks for c in task.conditions}
    return digest(
        model.fingerprint,
        model.weights_sha256,
        [
            (task.photo.plain(), task.label, [c.name for c in task.conditions])
            for task in shard.tasks
        ],
        [condition.plain() for condition in distinct.values()],
        settings.seed,
        settings.runtime,
        settings.device,
        # Attacks amplify rounding, and torch's rounding depends on the batch.
        settings.batch if shard.family == "attack" else None,
        family_version(shard.family),
    )
