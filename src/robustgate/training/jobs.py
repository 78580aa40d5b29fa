"""A recipe with all that it names found and hashed."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from robustgate.data.labels import match_labels
from robustgate.data.manifest import Manifest, Photo, pull_manifest
from robustgate.data.sources import open_source
from robustgate.errors import RobustgateError, counted, listing
from robustgate.models.checkpoints import trained_classes
from robustgate.models.declarations import Declaration, declare
from robustgate.spec.imagenet import imagenet_classes
from robustgate.spec.recipes import TESTED_OPERATIONS, Recipe, Training
from robustgate.storage.files import digest
from robustgate.training.factory_code import load_code
from robustgate.training.folder import STATE, read_record
from robustgate.training.supernets.sharing import declare_largest


class Photos(NamedTuple):
    manifest: Manifest
    store: Path | Mapping[str, bytes]  # their folder, or each one's bytes by its hash

    def read(self, photo: Photo) -> bytes:
        return photo.read(self.store) if isinstance(self.store, Path) else self.store[photo.sha256]


@dataclass(frozen=True)
class Job:
    start: Training  # its record, before the first epoch
    declared: Declaration
    classes: tuple[str, ...]  # to train for
    teacher: Declaration | None
    photos: Photos

    @property
    def recipe(self) -> Recipe:
        return self.start.recipe

    @property
    def model(self) -> Declaration:
        return self.declared.model_copy(update={"classes": self.classes})

    @property
    def pretrained(self) -> bool:
        return bool(self.recipe.pretrained)

    def progress_in(self, folder: Path) -> Training | None:
        record = read_record(folder)
        if record is None or record.key == self.start.key:
            return record
        if record.weights_sha256 or (folder / STATE).exists():
            raise RobustgateError(
                f"{folder} holds a training whose {self._difference(record)}. Undo that change, "
                "choose another --out, or delete that folder."
            )
        return None  # it failed before it had anything to lose

    def _difference(self, record: Training) -> str:
        if keys := self.recipe.differences(record.recipe):
            return f"recipe differed in {listing(keys)}"
        if record.data_sha256 != self.start.data_sha256:
            return "photos were others"
        policy = ", or whose augmentation had other operations" * _follows_policy(self.recipe)
        return f"model or teacher had another card, other weights or other code{policy}"


def pull_training_photos(data: str, images: int | None, root: Path = Path()) -> Photos:
    """The subset does not follow the recipe's seed, so that every seed gets the same photos."""
    source = open_source(data, root=root)
    return Photos(pull_manifest(source, images, seed=0), source.files.root.absolute())


def make_job(recipe: Recipe, model: Declaration, photos: Photos) -> Job:
    manifest = photos.manifest
    if len(manifest.photos) < recipe.batch_size:
        raise RobustgateError(
            f"{manifest.source} gives {counted(len(manifest.photos), 'photo')}, too few for a "
            f"batch_size of {recipe.batch_size}. Lower it."
        )
    if recipe.supernet:
        model = declare_largest(model, recipe.supernet)
    if recipe.pretrained is None:
        own_weights = bool(model.card.weights or model.weights_path)
        recipe = recipe.model_copy(update={"pretrained": own_weights})
    teacher = declare(recipe.distill.teacher, model.root) if recipe.distill else None
    for declared in filter(None, (model, teacher and (teacher.twin or teacher))):
        if declared.card.kind == "onnx":
            raise RobustgateError(
                f"{declared.origin} is an ONNX file, and training needs torch models. "
                "Name the model that the file was made from."
            )
    if recipe.pretrained and model.card.kind == "python" and not model.card.weights:
        raise RobustgateError(
            f"The recipe sets pretrained, but {model.origin} names no weights. Name them."
        )
    data_sha256 = manifest.summary().sha256
    settings = recipe.settings
    if _follows_policy(recipe):
        settings["without"] = TESTED_OPERATIONS
    plain = model.model_copy(update={"card": model.card.model_copy(update={"about": None})})
    plain, _ = load_code(plain)
    key = digest(settings, plain.sha256, teacher and load_code(teacher)[0].sha256, data_sha256)
    start = Training(key=key, recipe=recipe, data_sha256=data_sha256, images=len(manifest.photos))
    return Job(start, model, _classes(model, manifest), teacher, photos)


def _follows_policy(recipe: Recipe) -> bool:
    return recipe.augmix or recipe.auto_augment


def _classes(model: Declaration, manifest: Manifest) -> tuple[str, ...]:
    """The card's; else the source's or ImageNet's, if they hold the labels; else the labels."""
    labels = manifest.labels
    if all(label.isdecimal() for label in labels):
        labels = tuple(sorted(labels, key=int))
    known = (trained_classes(model) or (), imagenet_classes())
    classes = model.classes or next((k for k in known if set(labels) <= set(k)), labels)
    if len(classes) < 2:
        raise RobustgateError(f"{manifest.source} has one class. Training needs two or more.")
    match_labels(manifest.labels, classes, manifest.source, manifest.empty)
    return classes
