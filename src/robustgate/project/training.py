"""`robustgate train` and `robustgate study`."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

from robustgate.data.labels import match_labels
from robustgate.data.manifest import pull_manifest
from robustgate.data.published import PUBLISHED
from robustgate.data.sources import open_source, source_name
from robustgate.errors import RobustgateError, counted
from robustgate.evaluation.evaluator import Evaluator
from robustgate.evaluation.executors import choose_device
from robustgate.evaluation.photo_sets import pull_data
from robustgate.evaluation.suites import load_suite, plan_suite
from robustgate.models.bundle import CARD
from robustgate.models.checkpoints import untrained_checkpoint
from robustgate.models.declarations import declare
from robustgate.models.devices import resolve_device
from robustgate.models.model import load_model
from robustgate.project.project import Project
from robustgate.reports.study import Findings, study_files, write_study
from robustgate.results.results import Results
from robustgate.spec.config import load_yaml
from robustgate.spec.recipes import Recipe, Training
from robustgate.spec.run_config import Device, DeviceChoice, ExecutorName, RunConfig
from robustgate.spec.studies import Study
from robustgate.storage.cache.pruning import within_limit
from robustgate.storage.ownership import require_own
from robustgate.training.distributed import ProcessGroup, join_process_group
from robustgate.training.effects import summarise
from robustgate.training.folder import path_from, read_record
from robustgate.training.held_out import require_apart
from robustgate.training.jobs import Job, Photos, make_job, pull_training_photos
from robustgate.training.loop import fit, is_finished
from robustgate.training.trainer import Trainer
from robustgate.training.variants import Variant, contrasts, model_for, recipe_for, variants_of

logger = logging.getLogger(__name__)


@within_limit()
def train(
    project: Project,
    path: Path,
    out: Path,
    *,
    device: DeviceChoice = "auto",
    workers: int | None = None,
    mlflow: bool = True,
) -> Training | None:
    """The recipe's paths start from its folder. Under torchrun, only one process gets a record."""
    recipe, resolved = load_yaml(path, Recipe, "recipe"), resolve_device(device)
    read_record(out)  # a folder of the user's is refused before any photo is read
    out, evaluated = out.absolute(), list(_gated_photos(project))
    logbook = _Logbook(project if mlflow else None, out.parent)
    if not (evaluated or recipe.held_out):
        raise RobustgateError(
            f"{path} does not say which photos the model will be evaluated on, so they cannot be "
            "kept out of its training. Name them as held_out."
        )
    root = path.parent
    with join_process_group(resolved) as group:
        model = declare(recipe.model, root)
        photos = pull_training_photos(recipe.data, recipe.images, root)
        held_out = [*evaluated, *(_hashed(source, root) for source in recipe.held_out)]
        require_apart(photos, held_out, recipe.allow_near_duplicates)
        job = make_job(recipe, model, photos)
        if recipe.supernet:
            start = job.start.model_copy(update={"recipe_file": path_from(out, path)})
            job = replace(job, start=start)
        record = fit(job, out, group, workers, partial(logbook.write, out))
    return record if group.is_main else None


@within_limit()
def study(
    project: Project,
    path: Path,
    out: Path,
    *,
    device: DeviceChoice = "auto",
    executor: ExecutorName = "local",
    workers: int | None = None,
    mlflow: bool = True,
) -> Findings:
    plan = load_yaml(path, Study, "study")
    how, root = plan.evaluate, path.parent
    require_own(study_files(out))
    config = choose_device(
        RunConfig(images=how.images, seed=how.seed, device=device, executor=executor)
    )
    resolved, plans = config.chosen_device, plan_suite(how.suite, root=root)
    out, variants, evaluated = out.absolute(), variants_of(plan), list(_gated_photos(project))
    logbook = _Logbook(project if mlflow else None, out.parent)
    runs = list(_runs(plan, variants, evaluated, out, path))
    jobs = {folder: job for seeds in runs for folder, job in seeds.items()}
    left = {f: job for f, job in jobs.items() if not is_finished(job.progress_in(f), f)}
    require_own(file for folder in jobs for file in Results.files_in(folder / "results"))
    logger.info("%s, with %d still to train", counted(len(jobs), "run"), len(left))
    if left and executor == "ray":
        from robustgate.training.on_ray import fit_all

        fit_all(left, resolved)
    elif left:
        _fit_in_turn(left, resolved, workers, logbook)
    photos = pull_data(how.data, plans, config, partial(open_source, root=root))

    def measure(folder: Path) -> Results:
        logbook.write(folder, jobs[folder].progress_in(folder))
        Results.remove(folder / "results")
        models = {"model": load_model(str(folder / CARD), root)}
        measured = Evaluator(models, photos, plans, config, root=root).evaluate(how.suite)["model"]
        measured.save(folder / "results")
        return measured

    results = [list(map(measure, seeds)) for seeds in runs]
    findings = summarise(variants, list(contrasts(plan, variants)), results)
    require_own(study_files(out))
    write_study(findings, out)
    return findings


def _runs(
    plan: Study, variants: Sequence[Variant], evaluated: list[Photos], out: Path, path: Path
) -> Iterator[dict[Path, Job]]:
    """Each variant's jobs, by their folders."""
    root = path.parent
    pull, hashed = cache(pull_training_photos), cache(partial(_hashed, root=root))
    own = list(_evaluated(plan.evaluate.data, plan.evaluate.suite, root))
    compared = set()
    for variant in variants:
        recipe = recipe_for(plan, variant, path)
        model, photos = model_for(recipe, variant, root), pull(recipe.data, recipe.images, root)
        allowed = recipe.allow_near_duplicates
        if (sources := (recipe.data, recipe.images, recipe.held_out, allowed)) not in compared:
            require_apart(photos, [*evaluated, *own, *map(hashed, recipe.held_out)], allowed)
            compared.add(sources)
        recipes = (recipe.model_copy(update={"seed": seed}) for seed in plan.seeds)
        jobs = [make_job(seeded, model, photos) for seeded in recipes]
        # A fault is better found before any training.
        manifest = own[0].manifest
        match_labels(manifest.labels, jobs[0].classes, manifest.source, manifest.empty)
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


def _gated_photos(project: Project) -> Iterator[Photos]:
    """What the project's gate evaluates on, if it has one."""
    pipeline = project.pipeline_file
    if pipeline.is_file() and b"robustgate stage" in pipeline.read_bytes():
        yield from _evaluated(project.params.data, project.params.suite, project.root)


def _evaluated(data: str, suite: str, root: Path) -> Iterator[Photos]:
    """All the data, since `images` may be raised later, and the suite's own shifted sets."""
    yield _hashed(data, root)
    shifted = load_suite(suite, root).section("dataset")
    for source in shifted.sources.values() if shifted else ():
        if source_name(source) not in PUBLISHED:
            yield _hashed(source, root)


def _hashed(data: str, root: Path) -> Photos:
    source = open_source(data, root=root)
    manifest = pull_manifest(source, images=None, seed=0, decode=False)
    return Photos(manifest, source.files.root.absolute())


@dataclass(frozen=True)
class _Logbook:
    project: Project | None  # whose MLflow store it writes to, if it does
    root: Path  # runs are named by their paths from here

    def write(self, folder: Path, record: Training | None) -> None:
        if self.project and record:
            from robustgate.registry.training_runs import log_training

            with self.project.open_store(create=True) as store:
                log_training(store, record, folder.relative_to(self.root).as_posix(), folder / CARD)
