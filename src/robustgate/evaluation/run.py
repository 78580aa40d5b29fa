"""One evaluation: take what the cache has, measure the rest, and say where it all came from."""

import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from robustgate.data.manifest import Manifest
from robustgate.data.sources import open_source
from robustgate.errors import counted
from robustgate.evaluation.cache import ShardCache
from robustgate.evaluation.keys import shard_key, torch_identities
from robustgate.evaluation.measure import Measurer, cost
from robustgate.evaluation.sets import PhotoSet
from robustgate.evaluation.settings import Settings
from robustgate.evaluation.shards import Shard, cut_shards
from robustgate.evaluation.subject import ModelFiles, Subject
from robustgate.evaluation.versions import NOISE_VERSION, family_version, library_versions
from robustgate.models.devices import usable_cores
from robustgate.progress import show_progress
from robustgate.results.provenance import Provenance
from robustgate.results.results import Results
from robustgate.results.table import table_digest, to_table
from robustgate.spec.conditions import Family, FamilyPlan

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Evidence:
    """All the photos of an evaluation."""

    manifest: Manifest
    sets: Mapping[Family, Sequence[PhotoSet]]
    elsewhere: Path | None = None  # where else to look for a relative path

    def shards(self, plans: Sequence[FamilyPlan], classes: Sequence[str], seed: int) -> list[Shard]:
        return [
            shard
            for plan in plans
            for shard in cut_shards(plan, self.manifest, self.sets[plan.family], classes, seed)
        ]

    def fetch(self, shards: Sequence[Shard]) -> dict[str, Path]:
        """Each source's root, with these shards' files in it."""
        paths: defaultdict[str, set[str]] = defaultdict(set)
        for task in (task for shard in shards for task in shard.tasks):
            paths[task.source].add(task.photo.path)
        sources = {text: open_source(text, self.elsewhere).files for text in paths}
        for text, files in sources.items():
            files.fetch(paths[text])
        return {text: files.root for text, files in sources.items()}


def run_evaluation(
    files: ModelFiles,
    evidence: Evidence,
    plans: Sequence[FamilyPlan],
    settings: Settings,
    *,
    suite: str = "",
    only: Sequence[str] = (),
) -> Results:
    """`suite` and `only` say where the plans came from, and are only recorded."""
    model, subject = files.model, Subject(files, settings.runtime, settings.device)
    plans = [plan.for_model(has_gradients=model.has_gradients) for plan in plans]
    shards = evidence.shards(plans, model.classes, settings.seed)
    cache = ShardCache(settings.cache)
    torch_models = torch_identities(files, plans, settings.runtime)
    keys = {
        (shard.family, shard.block): shard_key(shard, model, torch_models, settings)
        for shard in shards
    }
    tables = {place: cache.get(key) for place, key in keys.items()}
    missing = [shard for shard in shards if tables[shard.family, shard.block] is None]

    logger.info(
        "%s: %s (%s); %s of %s cached",
        model.title,
        ", ".join(plan.family for plan in plans),
        settings.device,
        len(shards) - len(missing),
        counted(len(shards), "shard"),
    )
    if missing:
        roots, workers = evidence.fetch(missing), settings.workers or min(usable_cores(), 16)
        with show_progress(model.title, cost(missing)) as advance:
            measurer = Measurer(subject, roots, settings.seed, settings.batch, workers, advance)
            for shard, rows in measurer.run(missing):
                cache.put(keys[shard.family, shard.block], rows)
                tables[shard.family, shard.block] = rows

    table = pa.concat_tables([to_table([]), *tables.values()])
    provenance = Provenance(
        model=model,
        data=evidence.manifest.summary(),
        sets={own.name: own.summary for plan in plans for own in evidence.sets[plan.family]},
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
