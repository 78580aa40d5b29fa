"""`robustgate train` and `robustgate study`."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import chdir
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

from robustgate.api import evaluate
from robustgate.data.labels import match_labels
from robustgate.data.manifest import Manifest, pull_manifest
from robustgate.data.published import PUBLISHED
from robustgate.data.sources import open_source, source_name
from robustgate.errors import RobustgateError, counted
from robustgate.evaluation.executors import choose_device
from robustgate.evaluation.suites import load_suite, plan_suite
from robustgate.models.bundle import CARD
from robustgate.models.checkpoints import untrained_checkpoint
from robustgate.models.declarations import declare
from robustgate.models.devices import resolve_device
from robustgate.project import layout
from robustgate.reports.study import Findings, write_study
from robustgate.results.results import Results
from robustgate.spec.config import load_yaml
from robustgate.spec.params import load_params
from robustgate.spec.recipes import Recipe, Training
from robustgate.spec.run_config import Device, DeviceChoice, ExecutorName, RunConfig
from robustgate.spec.studies import Study
from robustgate.storage.cache.pruning import within_limit
from robustgate.training.distributed import ProcessGroup, join_process_group
from robustgate.training.effects import summarise
from robustgate.training.jobs import Job, make_job, pull_training_photos, require_apart
from robustgate.training.loop import fit, is_finished
from robustgate.training.trainer import Trainer
from robustgate.training.variants import Variant, contrasts, model_for, recipe_for, variants_of

logger = logging.getLogger(__name__)


@within_limit()
def train(
    path: Path,
    out: Path,
    *,
    device: DeviceChoice = "auto",
    workers: int | None = None,
    mlflow: bool = True,
) -> Training | None:
    """Under torchrun, only the first process gets the record."""
    recipe, resolved = load_yaml(path, Recipe, "recipe"), resolve_device(device)
    out, evaluated = out.absolute(), list(_projects_photos())
    logbook = _Logbook(Path.cwd() if mlflow else None, out.parent)
    if not (evaluated or recipe.held_out):
        raise RobustgateError(
            f"{path} does not say which photos the model will be evaluated on, so they cannot be "
            "kept out of its training. Name them as held_out."
        )
    with chdir(path.parent), join_process_group(resolved) as group:
        model, photos = declare(recipe.model), pull_training_photos(recipe.data, recipe.images)
        require_apart(photos.manifest, [*evaluated, *map(_hashed, recipe.held_out)])
        job = make_job(recipe, model, photos)
        record = fit(job, out, group, workers, partial(logbook.write, out))
    return record if group.is_main else None


@within_limit()
def study(
    path: Path,
    out: Path,
    *,
    device: DeviceChoice = "auto",
    executor: ExecutorName = "local",
    workers: int | None = None,
    mlflow: bool = True,
) -> Findings:
    plan = load_yaml(path, Study, "study")
    resolved = choose_device(RunConfig(device=device, executor=executor)).chosen_device
    out, variants, evaluated = out.absolute(), variants_of(plan), list(_projects_photos())
    logbook = _Logbook(Path.cwd() if mlflow else None, out.parent)
    with chdir(path.parent):
        runs = list(_runs(plan, variants, evaluated, out, str(path)))
        jobs = {folder: job for seeds in runs for folder, job in seeds.items()}
        left = {f: job for f, job in jobs.items() if not is_finished(job.progress_in(f), f)}
        logger.info("%s, with %d still to train", counted(len(jobs), "run"), len(left))
        if left and executor == "ray":
            from robustgate.training.on_ray import fit_all

            fit_all(left, resolved)
        elif left:
            _fit_in_turn(left, resolved, workers, logbook)

        def measure(folder: Path) -> Results:
            logbook.write(folder, jobs[folder].progress_in(folder))
            how: dict[str, Any] = dict(plan.evaluate, device=resolved, executor=executor)
            return evaluate(folder / CARD, out=folder / "results", **how)

        results = [list(map(measure, seeds)) for seeds in runs]
    findings = summarise(variants, list(contrasts(plan, variants)), results)
    write_study(findings, out)
    return findings


def _runs(
    plan: Study, variants: Sequence[Variant], evaluated: list[Manifest], out: Path, origin: str
) -> Iterator[dict[Path, Job]]:
    """Each variant's jobs, by their folders."""
    how, pull, hashed = plan.evaluate, cache(pull_training_photos), cache(_hashed)
    plan_suite(how.suite)
    own = list(_evaluated(how.data, how.suite))
    for variant in variants:
        recipe = recipe_for(plan, variant, origin)
        model, photos = model_for(recipe, variant), pull(recipe.data, recipe.images)
        require_apart(photos.manifest, [*evaluated, *own, *map(hashed, recipe.held_out)])
        recipes = (recipe.model_copy(update={"seed": seed}) for seed in plan.seeds)
        jobs = [make_job(seeded, model, photos) for seeded in recipes]
        # A fault is better found before any training.
        match_labels(own[0].labels, jobs[0].classes, own[0].source)
        Trainer(jobs[0], untrained_checkpoint(jobs[0].model), ProcessGroup("cpu"), steps=1)
        yield {out / variant.folder / f"seed-{job.recipe.seed}": job for job in jobs}


def _fit_in_turn(
    jobs: Mapping[Path, Job], device: Device, workers: int | None, logbook: "_Logbook"
) -> None:
    with join_process_group(device) as group:
        if group.size > 1:
            raise RobustgateError("A study does not run under torchrun. Use --executor ray.")
        for number, (folder, job) in enumerate(jobs.items(), start=1):
            logger.info("Run %d of %d: %s", number, len(jobs), folder.relative_to(logbook.root))
            fit(job, folder, group, workers, partial(logbook.write, folder))


def _projects_photos() -> Iterator[Manifest]:
    """What the gate of the project in the current folder evaluates on, if there is one."""
    pipeline = layout.params_file().with_name("dvc.yaml")
    if pipeline.is_file() and b"robustgate stage" in pipeline.read_bytes():
        params = load_params(layout.params_file())
        yield from _evaluated(params.data, params.suite)


def _evaluated(data: str, suite: str) -> Iterator[Manifest]:
    """All the data, since `images` may be raised later, and the suite's own shifted sets."""
    yield _hashed(data)
    if shifted := load_suite(suite).section("dataset"):
        yield from (_hashed(s) for s in shifted.sources.values() if source_name(s) not in PUBLISHED)


def _hashed(data: str) -> Manifest:
    return pull_manifest(open_source(data), images=None, seed=0, decode=False)


@dataclass(frozen=True)
class _Logbook:
    home: Path | None  # of the project whose MLflow store it writes to, if it does
    root: Path  # runs are named by their paths from here

    def write(self, folder: Path, record: Training | None) -> None:
        if self.home and record:
            from robustgate.registry.store import open_store
            from robustgate.registry.training_runs import log_training

            with open_store(self.home) as store:
                log_training(store, record, folder.relative_to(self.root).as_posix(), folder / CARD)
