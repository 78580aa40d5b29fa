"""`robustgate supernet sample` and `cut`. A supernet is trained as any other model is."""

import os
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from robustgate.data.labels import match_labels
from robustgate.data.manifest import Photo
from robustgate.data.sources import open_source
from robustgate.errors import RobustgateError, counted, listing
from robustgate.evaluation.executors import choose_device
from robustgate.evaluation.photo_sets import EvaluationData, pull_data
from robustgate.evaluation.suites import plan_suite
from robustgate.models.bundle import CARD, WEIGHTS
from robustgate.models.devices import resolve_device
from robustgate.reports.supernet import Findings, require_room, write_findings
from robustgate.spec.conditions import FamilyPlan
from robustgate.spec.config import load_yaml
from robustgate.spec.recipes import Recipe, Training
from robustgate.spec.run_config import DeviceChoice, RunConfig
from robustgate.spec.supernets import SAMPLE, Sample, Space
from robustgate.storage.cache.pruning import within_limit
from robustgate.training.folder import RECORD, located, path_from
from robustgate.training.held_out import require_apart
from robustgate.training.jobs import Photos, pull_training_photos
from robustgate.training.loop import is_finished
from robustgate.training.supernets.cutting import Supernet
from robustgate.training.supernets.findings import investigate
from robustgate.training.supernets.sampling import measure_networks


class Run(NamedTuple):
    """A supernet whose training has finished."""

    folder: Path
    record: Training
    recipe_file: Path
    recipe: Recipe  # as that file has it now
    space: Space

    def training_photos(self) -> Photos:
        """Batch norms from any others would flatter the networks, or harm them."""
        root = self.recipe_file.parent
        photos = pull_training_photos(self.recipe.data, self.recipe.images, root)
        if photos.manifest.summary().sha256 != self.record.data_sha256:
            raise RobustgateError(
                f"The photos in {self.recipe.data} are not those that {self.folder} was trained "
                "on. Restore them, or train again."
            )
        return photos


def load_recipe(path: Path) -> tuple[Recipe, Space]:
    recipe = load_yaml(path, Recipe, "recipe")
    if recipe.supernet is None:
        raise RobustgateError(
            f"{path} trains one model. For a supernet, write `supernet: resnet` or "
            "`supernet: mobilenetv3` in place of its model."
        )
    return recipe, recipe.supernet


def open_run(folder: Path, recipe_file: Path | None = None) -> Run:
    record = Training.read(folder / RECORD, "Give a folder that robustgate supernet train wrote.")
    if record.recipe.supernet is None:
        raise RobustgateError(
            f"{folder} holds one model. Give a folder that robustgate supernet train wrote."
        )
    if not is_finished(record, folder):
        raise RobustgateError(
            f"{folder} has had {len(record.epochs)} of its {counted(record.recipe.epochs, 'epoch')}"
            ". Finish it with the same robustgate supernet train command."
        )
    path = recipe_file or located(folder / (record.recipe_file or "recipe.yaml"))
    if not path.is_file():
        raise RobustgateError(
            f"The recipe of {folder}, which names its photos, is not at {path}. Give --recipe."
        )
    recipe, space = load_recipe(path)
    if keys := recipe.model_copy(update={"pretrained": False}).differences(record.recipe):
        raise RobustgateError(
            f"{path} does not match the run in {folder}: they differ in {listing(keys)}. Undo that "
            "change, give the run's own recipe with --recipe, or train again."
        )
    return Run(folder, record, path, recipe, space)


@within_limit()
def sample(
    run: Run,
    out: Path,
    config: RunConfig,
    *,
    count: int,
    suite: str,
    data: Sequence[str],
    batch_norm_images: int,
) -> Findings:
    run.space.require_count(count)
    require_room(out)
    plans = plan_suite(suite)
    config = choose_device(config.model_copy(update={"runtime": "torch"}))
    ranking, other = _two_sets(run, data, plans, config)
    training = run.training_photos()
    images = min(batch_norm_images, len(training.manifest.photos))
    supernet = Supernet(run.folder, training, images, config.chosen_device)
    for manifest in (ranking.manifest, other.manifest):
        match_labels(manifest.labels, supernet.checkpoint.classes, manifest.source, manifest.empty)
    require_apart(training, map(_photos, (ranking, other)), run.recipe.allow_near_duplicates)

    measure = partial(measure_networks, supernet, plans=plans, config=config, suite=suite)
    record = Sample(
        weights_sha256=supernet.checkpoint.weights_sha256,
        run=path_from(out, run.folder),
        recipe=path_from(out, run.recipe_file),
        count=count,
        seed=config.seed,
        batch_norm_images=images,
    )
    findings = investigate(record, run.space, measure, ranking, other)
    write_findings(findings, out)
    return findings


def _two_sets(
    run: Run, given: Sequence[str], plans: Sequence[FamilyPlan], config: RunConfig
) -> tuple[EvaluationData, EvaluationData]:
    """The photos that rank the networks, and others to measure the best on again."""
    sources = given or run.recipe.held_out[:2]
    if not 1 <= len(sources) <= 2:
        raise RobustgateError(
            "Name the photos to measure on with --data, once or twice, or in the recipe's held_out."
        )
    if own := [c.name for plan in plans for c in plan.conditions if c.source]:
        raise RobustgateError(
            f"The suite reads {listing(own)} from files of its own, so the best networks could "
            "not be measured again on other photos. Use a suite that generates its noise."
        )
    opener = partial(open_source, root=Path() if given else run.recipe_file.parent)

    def pull(source: str) -> EvaluationData:
        available = len(opener(source).everything)
        images = config.images and min(config.images * 2 // len(sources), available)
        return pull_data(source, plans, config.model_copy(update={"images": images}), opener)

    if len(sources) == 1:
        return _halves(pull(sources[0]))
    ranking, other = map(pull, sources)
    harm = "The best networks would be measured again on photos that chose them"
    require_apart(_photos(ranking), [_photos(other)], run.recipe.allow_near_duplicates, harm)
    return ranking, other


def _halves(data: EvaluationData) -> tuple[EvaluationData, EvaluationData]:
    """In the seeded order, so each has every class in proportion. A group stays together."""
    manifest, sides = data.manifest, dict[str, int]()
    halves: tuple[list[Photo], list[Photo]] = [], []
    for at, photo in enumerate(manifest.photos):
        group = manifest.groups.get(photo.path, photo.path)
        halves[sides.setdefault(group, 2 * at // len(manifest.photos))].append(photo)
    if not all(halves):
        raise RobustgateError(
            f"{manifest.source} cannot be split in two, since its photos are one group. "
            "Name other photos with a second --data."
        )

    def half(photos: list[Photo]) -> EvaluationData:
        groups = {p.path: manifest.groups[p.path] for p in photos if p.path in manifest.groups}
        own = manifest.model_copy(update={"photos": tuple(photos), "groups": groups})
        return replace(data, manifest=own)

    return half(halves[0]), half(halves[1])


def _photos(data: EvaluationData) -> Photos:
    return Photos(data.manifest, data.open(data.manifest.source).files.root.absolute())


@within_limit()
def cut(
    folder: Path, number: int, out: Path, *, device: DeviceChoice, recipe: Path | None = None
) -> Path:
    """Write one of a sample's networks, with the batch norms that it was measured with."""
    record = Sample.read(folder / SAMPLE, "Give a folder that robustgate supernet sample wrote.")
    if not 1 <= number <= record.count:
        raise RobustgateError(
            f"{folder} has no network {number}. Choose from 1 to {record.count:,}."
        )
    run = open_run(located(folder / record.run), recipe or located(folder / record.recipe))
    if run.record.weights_sha256 != record.weights_sha256:
        raise RobustgateError(
            f"{run.folder} has been trained again since {folder} was measured. Sample it again."
        )
    # A card may have been edited, or be in use, so not even one of ours is replaced.
    if taken := [str(path) for path in (out / CARD, out / WEIGHTS) if os.path.lexists(path)]:
        raise RobustgateError(f"{listing(taken)} would be lost. Choose another --out.")
    photos = run.training_photos()
    supernet = Supernet(run.folder, photos, record.batch_norm_images, resolve_device(device))
    supernet.write_card(run.space.draw(number, record.seed)[-1], out)
    return out / CARD
