"""Augmented batches, each a function of the seed and the step alone.

So a resumed run, or one with other workers or processes, sees the same images.
"""

import random
from collections.abc import Callable
from functools import lru_cache, partial

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from timm.data.auto_augment import AugmentOp, augment_and_mix_transform, auto_augment_transform
from timm.data.transforms import RandomResizedCropAndInterpolation
from torch import Tensor
from torch.utils.data import Dataset

from robustgate.data.decoding import decode_pillow
from robustgate.data.labels import match_labels
from robustgate.errors import RobustgateError
from robustgate.spec.arrays import Pixels
from robustgate.spec.cards import Preprocess
from robustgate.spec.models import Checkpoint
from robustgate.spec.recipes import TESTED_OPERATIONS, Recipe
from robustgate.training.jobs import Job

LabelledBatch = tuple[Tensor, Tensor]  # uint8 NHWC images, and their labels


class Augmentation:
    def __init__(self, recipe: Recipe, preprocess: Preprocess) -> None:
        self._flip, kind = recipe.flip, preprocess.interpolation or "bilinear"
        # Pillow rotates and shears with only these three.
        resample = Image.Resampling[kind.upper() if kind in ("nearest", "bilinear") else "BICUBIC"]
        crop = RandomResizedCropAndInterpolation(
            preprocess.size, (recipe.min_area, 1), interpolation=kind
        )
        self._steps: list[Callable[[Image.Image], Image.Image]] = [crop]
        settings = {"translate_const": int(0.45 * min(preprocess.size)), "interpolation": resample}
        if recipe.auto_augment:
            auto = auto_augment_transform("original", dict(settings))
            auto.policy = [_untested(operations) for operations in auto.policy]
            self._steps.append(auto)
        self._views, self._augmix = recipe.views, None
        if recipe.augmix:
            augmix = augment_and_mix_transform("augmix-m3-w3", settings | {"translate_pct": 0.3})
            augmix.ops = _untested(augmix.ops)
            self._augmix = augmix

    def __call__(self, pixels: Pixels, seed: str) -> list[Pixels]:
        """The photo's views. Where there are several, they share a crop and the first is plain."""
        seed_globally(seed)
        image = Image.fromarray(pixels[:, ::-1] if self._flip and random.random() < 0.5 else pixels)
        for step in self._steps:
            image = step(image)
        plain = [image] if self._views > 1 or not self._augmix else []
        mixed = [self._augmix(image) for _ in range(self._views - len(plain)) if self._augmix]
        return [np.asarray(view) for view in (*plain, *mixed)]


def _untested(operations: list[AugmentOp]) -> list[AugmentOp]:
    return [op for op in operations if not op.name.startswith(TESTED_OPERATIONS)]


class Batches(Dataset[LabelledBatch | RobustgateError]):
    """One process's part of each step's batch. An epoch leaves out the photos that fill none."""

    def __init__(self, job: Job, checkpoint: Checkpoint, part: slice = slice(None)) -> None:
        self._photos, self._recipe, self._part = job.photos, job.recipe, part
        manifest = job.photos.manifest
        self._labels = match_labels(manifest.labels, checkpoint.classes, manifest.source)
        self._augment = Augmentation(job.recipe, checkpoint.preprocess)
        self._decode = partial(decode_pillow, background=checkpoint.preprocess.background)
        self.per_epoch = len(manifest.photos) // job.recipe.batch_size

    def __len__(self) -> int:
        return self.per_epoch * self._recipe.epochs

    def __getitem__(self, step: int) -> LabelledBatch | RobustgateError:
        """An error is returned, since DataLoader would bury its message in a traceback."""
        (epoch, turn), size = divmod(step, self.per_epoch), self._recipe.batch_size
        everything, seed = self._photos.manifest.photos, self._recipe.seed
        chosen = _order(len(everything), seed, epoch)[turn * size : (turn + 1) * size]
        photos = [everything[index] for index in chosen[self._part]]
        try:
            views = [
                self._augment(self._decode(self._photos.read(p)), f"{seed} {epoch} {p.sha256}")
                for p in photos
            ]
        except RobustgateError as error:
            return error
        images = [image for view in zip(*views, strict=True) for image in view]
        labels = [self._labels[photo.label] for photo in photos] * self._recipe.views
        return torch.from_numpy(np.stack(images)), torch.tensor(labels)


def seed_globally(seed: str) -> None:
    """timm draws from Python's and NumPy's global generators."""
    random.seed(seed)
    np.random.seed(random.getrandbits(32))


@lru_cache(maxsize=1)
def _order(photos: int, seed: int, epoch: int) -> NDArray[np.int64]:
    return np.random.default_rng([seed, epoch]).permutation(photos)
