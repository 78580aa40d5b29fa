"""Trying a model on the user's photos, to prove its order of classes and its preprocessing."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy.special import bdtrc

from robustgate.data.decoding import UnreadableImageError, decode_pillow
from robustgate.data.manifest import seeded_order
from robustgate.data.sources import Source
from robustgate.models.preprocess import LUMA, clean_input, to_batch
from robustgate.models.sources import UNNORMALISED
from robustgate.results.class_order import sign_test
from robustgate.spec.arrays import Batch, Logits, Pixels
from robustgate.spec.cards import Preprocess

Settings = dict[str, Any]  # some of the keys under a card's `preprocess`
Scorer = Callable[[Batch], Logits]  # it normalises nothing

NORMALISATIONS: list[Settings] = [
    UNNORMALISED,
    {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)},
    {"mean": (0.5, 0.5, 0.5), "std": (0.5, 0.5, 0.5)},
    {"mean": (0, 0, 0), "std": (1 / 255,) * 3},  # pixels from 0 to 255, as Keras takes them
]
_PHOTOS = 120
_FEWEST_PHOTOS = 20
_FEWEST_FOR_A_DEFAULT = 60  # on 20, a ResNet-18 can do better without its normalisation
# On 120 photos, no other preprocessing can be clearly better than one that reaches this.
_NEARLY_ALWAYS = 0.95
_CLEAR = 0.001  # a p-value
_SHORT_SIDE = 512  # larger photos are reduced towards it, so that all fit in memory
_BATCH = 16


class Photos(NamedTuple):
    labels: list[str]
    pixels: list[Pixels]


class Run(NamedTuple):
    geometry: Settings
    normalisation: Settings
    logits: Logits


@dataclass
class Proof:
    """What the photos have shown. The rest is None or empty."""

    outputs: dict[str, int] | None = None  # each label's output
    geometry: Settings | None = None
    size_is_best: bool = False
    normalisation: Settings | None = None
    right: int = 0  # photos, in the best run


def pick_photos(source: Source) -> Photos:
    """A seeded sample, with as many of each class. `doctor` names the files that cannot be read."""
    each = max(1, _PHOTOS // len({file.label for file in source.everything}))
    photos = Photos([], [])
    for file in seeded_order(source.everything, seed=0):
        if len(photos.labels) < _PHOTOS and photos.labels.count(file.label) < each:
            with suppress(UnreadableImageError, OSError):
                source.files.refresh([file.path])
                image = Image.fromarray(decode_pillow((source.files.root / file.path).read_bytes()))
                reduced = image.reduce(max(1, min(image.size) // _SHORT_SIDE))
                photos.pixels.append(np.asarray(reduced))
                photos.labels.append(file.label)
    return photos


def prove(
    load: Callable[[tuple[int, int]], Scorer],
    photos: Photos,
    outputs: Mapping[str, int] | None,
    geometries: Sequence[Settings],
    normalisations: Sequence[Settings],
    *,
    size_is_known: bool,
) -> Proof:
    """Run the model in each way, and keep what is beyond doubt.

    Args:
        load: gives the model for an input size.
        photos: what it is run on.
        outputs: each label's output, where that is known.
        geometries: sizes, crops and interpolations. The first that does well is taken.
        normalisations: means and stds. The first is the one that the model's source expects.
        size_is_known: if not, a smaller and a larger size are tried too.
    """
    proof = Proof()
    for geometry in geometries:
        try:
            runs = _runs(load, photos, geometry, normalisations)
        except Exception:  # many networks take one size only, and fail in their own ways
            if geometry is geometries[0]:
                raise
            continue
        found = [order for run in runs if (order := _outputs_of(run.logits, photos.labels))]
        claims = [dict(outputs), *found] if outputs else found
        if not claims:
            continue
        if any(claim != claims[0] for claim in claims):
            return Proof()
        truth = np.array([claims[0][label] for label in photos.labels])
        best = max(runs, key=lambda run: _right(run, truth).sum())
        right = int(_right(best, truth).sum())
        if right >= proof.right:
            proof = Proof(claims[0], right=right)
        if _does_well(best, truth):
            proof.geometry = geometry
            rivals = [run for run in runs if run is not best]
            if all(_beats(best, run, truth) for run in rivals) or (
                best is runs[0] and _is_unbeaten(best, rivals, truth)
            ):
                proof.normalisation = best.normalisation
            proof.size_is_best = size_is_known or _is_unbeaten(
                best, _other_sizes(load, photos, best), truth
            )
            break
    return proof


def _runs(
    load: Callable[[tuple[int, int]], Scorer],
    photos: Photos,
    geometry: Settings,
    normalisations: Sequence[Settings],
) -> list[Run]:
    preprocess = Preprocess(**geometry, **UNNORMALISED)
    score, runs = load(preprocess.size), []
    crops = [clean_input(pixels, preprocess) for pixels in photos.pixels]
    grey = len(normalisations) > 1 and _sees_only_grey(score, preprocess.size)
    for normalisation in normalisations:
        mean, std = (np.float32(normalisation[key]).reshape(-1, 1, 1) for key in ("mean", "std"))
        if not (grey and np.ptp(mean)):
            batches = (to_batch(crops[at : at + _BATCH]) for at in range(0, len(crops), _BATCH))
            logits = np.concatenate([score((batch - mean) / std) for batch in batches])
            runs.append(Run(geometry, normalisation, np.nan_to_num(logits, posinf=0, neginf=0)))
    return runs


def _sees_only_grey(score: Scorer, size: tuple[int, int]) -> bool:
    """Such a model's card cannot have a mean for each channel."""
    tints = np.array([[[0.9, 0.1, 0.5], [0.2, 0.4, 1]]], np.float32).reshape(2, 3, 1, 1)
    colour = tints * np.random.default_rng(0).random((1, 1, *size), np.float32)
    grey = np.einsum("nchw,c->nhw", colour, np.array(LUMA, np.float32))[:, None].repeat(3, axis=1)
    return np.allclose(score(colour), score(grey), rtol=1e-4, atol=1e-5)


def _other_sizes(load: Callable[[tuple[int, int]], Scorer], photos: Photos, run: Run) -> list[Run]:
    runs = []
    for factor in (0.5, 1.5):
        size = tuple(max(8, round(side * factor)) for side in run.geometry["size"])
        with suppress(Exception):  # a size that the network cannot take is no rival
            runs += _runs(load, photos, run.geometry | {"size": size}, [run.normalisation])
    return runs


def _outputs_of(logits: Logits, labels: list[str]) -> dict[str, int] | None:
    """Each label's output, if most of its photos go there, and no two could be the wrong way round.

    Sorted order is what most training code gives, so it needs fewer photos than any other.
    """
    names = sorted(set(labels))
    if logits.shape[1] != len(names):
        return None
    counts = np.zeros((len(names), len(names)), int)
    np.add.at(counts, ([names.index(label) for label in labels], logits.argmax(axis=1)), 1)
    order, photos = counts.argmax(axis=1).tolist(), counts.sum(axis=1)
    counts = counts[:, order]
    right = counts.diagonal()
    luck = bdtrc(right.sum() - 1, photos.sum(), photos.max() / photos.sum())
    if len(set(order)) < len(names) or (2 * right <= photos).any() or luck > _CLEAR:
        return None
    is_sorted = order == sorted(order)
    for a, b in combinations(range(len(names)), 2):
        mixed = counts[a, b] + counts[b, a]
        doubt = sign_test(right[a] + right[b], mixed)
        if (mixed and doubt > 0.01) if is_sorted else doubt > _CLEAR:
            return None
    return dict(zip(names, order, strict=True))


def _right(run: Run, truth: NDArray[Any]) -> NDArray[np.bool_]:
    return np.asarray(run.logits.argmax(axis=1) == truth)


def _is_unbeaten(run: Run, rivals: Sequence[Run], truth: NDArray[Any]) -> bool:
    """None gets more photos right, or parts the right answers from the wrong ones more widely."""
    return all(
        len(truth) >= _FEWEST_FOR_A_DEFAULT
        and _right(rival, truth).sum() <= _right(run, truth).sum()
        and _separation(rival, truth) <= 1.02 * _separation(run, truth)
        for rival in rivals
    )


def _separation(run: Run, truth: NDArray[Any]) -> float:
    """The right answer's mean lead, over its spread, since larger inputs give larger logits."""
    others, rows = run.logits.astype(np.float64), np.arange(len(truth))
    others[rows, truth] = -np.inf
    leads = run.logits[rows, truth] - others.max(axis=1)
    return float(leads.mean() / (leads.std() or 1))


def _does_well(run: Run, truth: NDArray[Any]) -> bool:
    right = _right(run, truth)
    classes = [right[truth == output] for output in np.unique(truth)]
    return bool(
        len(right) >= _FEWEST_PHOTOS
        and right.mean() >= _NEARLY_ALWAYS
        and len(classes) > 1  # or one answer for everything would do
        and all(photos.mean() > 0.5 for photos in classes if len(photos) > 2)
    )


def _beats(run: Run, other: Run, truth: NDArray[Any]) -> bool:
    ours, theirs = _right(run, truth), _right(other, truth)
    return sign_test(int((ours & ~theirs).sum()), int((theirs & ~ours).sum())) < 0.01
