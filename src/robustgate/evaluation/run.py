"""One evaluation: take what the cache has, measure the rest, and say where it all came from."""

import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import chdir, closing
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import pyarrow as pa

from robustgate.data.manifest import Manifest
from robustgate.data.sources import open_source
from robustgate.errors import counted
from robustgate.evaluation.cache import ShardCache
from robustgate.evaluation.executors.choosing import choose_executor
from robustgate.evaluation.keys import shard_key, torch_identities
from robustgate.evaluation.measure import cost
from robustgate.evaluation.sets import PhotoSet
from robustgate.evaluation.settings import Settings
from robustgate.evaluation.shards import Shard, cut_shards
from robustgate.models.model import Model
from robustgate.progress import show_progress
from robustgate.results.provenance import Provenance
from robustgate.results.results import Results
from robustgate.results.table import table_digest, to_table
from robustgate.spec.conditions import Extent, Family, FamilyPlan
from robustgate.versions import NOISE_VERSION, family_version, library_versions

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Evidence:
    """All the photos of an evaluation."""

    manifest: Manifest
    sets: Mapping[Family, Sequence[PhotoSet]]
    elsewhere: Path | None = None  # where else to look for a relative path
    home: Path = Path()  # the folder that the sources' paths start from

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
        with chdir(self.home):
            sources = {text: open_source(text, self.elsewhere).files for text in paths}
            for text, files in sources.items():
                files.fetch(paths[text])
            return {text: files.root.absolute() for text, files in sources.items()}


class Evaluator:
    """One model, and the shards that a suite asks of it."""

    def __init__(
        self, files: Model, evidence: Evidence, plans: Sequence[FamilyPlan], settings: Settings
    ) -> None:
        self.model, self.evidence, self.settings = files.info, evidence, settings
        self.plans = [plan.for_model(has_gradients=self.model.has_gradients) for plan in plans]
        self.shards = evidence.shards(self.plans, self.model.classes, settings.seed)
        self._files, self._cache = files, ShardCache(settings.cache)
        self._executor = choose_executor(files, settings)

    def cached(self, shard: Shard) -> pa.Table | None:
        return self._cache.get(self._key(shard))

    def complete(
        self, shards: Sequence[Shard], tables: Sequence[pa.Table | None], *, transient: bool = False
    ) -> list[pa.Table]:
        """Each shard's rows: those given, and the rest measured and cached."""
        rows = dict(zip(map(id, shards), tables, strict=True))
        if missing := [shard for shard in shards if rows[id(shard)] is None]:
            roots = self.evidence.fetch(missing)
            with (
                show_progress(self.model.title, cost(missing), transient=transient) as advance,
                closing(self._executor.run(missing, roots, advance)) as measured,
            ):
                for shard, table in measured:
                    self._cache.put(self._key(shard), table)
                    rows[id(shard)] = table
        return list(rows.values())

    def results(
        self,
        tables: Sequence[pa.Table],
        suite: str,
        only: Sequence[str] = (),
        reached: Mapping[str, Extent] | None = None,
    ) -> Results:
        table, sets = pa.concat_tables([to_table([]), *tables]), self.evidence.sets
        provenance = Provenance(
            model=self.model,
            data=self.evidence.manifest.summary(),
            sets={own.name: own.summary for plan in self.plans for own in sets[plan.family]},
            suite=suite,
            only=tuple(only),
            families=tuple(self.plans),
            seed=self.settings.seed,
            noise_version=NOISE_VERSION,
            runtime=self.settings.runtime,
            device=self.settings.device,
            precision=self.settings.precision,
            code={plan.family: family_version(plan.family) for plan in self.plans},
            libraries=library_versions(),
            predictions_sha256=table_digest(table),
            reached=None if reached is None else dict(reached),
        )
        return Results(table, provenance)

    def _key(self, shard: Shard) -> str:
        needs_torch = shard.family == "attack" or self.settings.runtime == "torch"
        return shard_key(
            shard, self.model, self._torch_models if needs_torch else "", self.settings
        )

    @cached_property
    def _torch_models(self) -> str:
        return torch_identities(self._files, self.plans, self.settings.runtime)


def run_evaluation(
    files: Model,
    evidence: Evidence,
    plans: Sequence[FamilyPlan],
    settings: Settings,
    *,
    suite: str = "",
    only: Sequence[str] = (),
) -> Results:
    """`suite` and `only` say where the plans came from, and are only recorded."""
    evaluator = Evaluator(files, evidence, plans, settings)
    cached = [evaluator.cached(shard) for shard in evaluator.shards]
    logger.info(
        "%s: %s (%s); %s of %s cached",
        files.info.title,
        ", ".join(plan.family for plan in plans),
        settings.device,
        sum(table is not None for table in cached),
        counted(len(cached), "shard"),
    )
    return evaluator.results(evaluator.complete(evaluator.shards, cached), suite, only)
