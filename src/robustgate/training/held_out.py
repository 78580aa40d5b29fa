"""Keeping the photos that a model will be evaluated on out of its training."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from robustgate.data.decoding import UnreadableImageError, decode_pillow, verify
from robustgate.data.groups import Likeness, likeness, nearest_duplicates
from robustgate.data.manifest import Photo
from robustgate.errors import RobustgateError, counted, listing
from robustgate.training.jobs import Photos

logger = logging.getLogger(__name__)

Pairs = list[tuple[Photo, Photo]]

# A copy is this much nearer to its original than to any other photo, in squared distance. Being
# near is not enough: different shirts on one bed are near-duplicates too, and reach 5.
_NEARER = 10
# The same for plain thumbnails. At half size and JPEG quality 75, phone photos give 400 or more.
_PLAINLY_NEARER = 100
_SIDE = 16
_PHOTOS_AT_A_TIME = 1024
_HARM = "A model trained on them would score better than it is"


def require_apart(
    photos: Photos,
    held_out: Iterable[Photos],
    allow_near_duplicates: bool = False,
    harm: str = _HARM,
) -> None:
    """Refuse copies, and warn of the other near-duplicates that have one label."""
    remedy = f"{harm}. Remove them from one of the two"
    for others in {own.manifest.summary().sha256: own for own in held_out}.values():
        ours, theirs = photos.manifest, others.manifest
        by_hash = {photo.sha256: photo for photo in theirs.photos}
        if same := [(p, by_hash[p.sha256]) for p in ours.photos if p.sha256 in by_hash]:
            raise RobustgateError(
                f"The evaluation on {theirs.source} uses {counted(len(same), 'photo')} of "
                f"{ours.source}: {_listed(same, 100)}. {remedy}."
            )
        edited, alike = _near_duplicates(photos, others)
        copies = list(dict([*edited, *_plain_copies(photos, others)]).items())
        if copies and not allow_near_duplicates:
            raise RobustgateError(
                f"The evaluation on {theirs.source} uses {counted(len(copies), 'photo')} of "
                f"{ours.source}, edited or saved again: {_listed(copies, 100)}. {remedy}. If they "
                "are not copies, set allow_near_duplicates: true in the recipe."
            )
        if near := list(dict.fromkeys(copies + alike)):
            logger.warning(
                "%s has %s of photos in %s: %s. If they show the same objects, the scores there "
                "will be too good.",
                *(ours.source, counted(len(near), "near-duplicate"), theirs.source),
                _listed(near, 5),
            )


def _listed(pairs: Pairs, limit: int) -> str:
    return listing([f"{ours.path} = {theirs.path}" for ours, theirs in pairs], limit)


def _near_duplicates(photos: Photos, others: Photos) -> tuple[Pairs, Pairs]:
    """The copies, and the rest."""
    theirs, everything = _likenesses(others, others.manifest.photos), photos.manifest.photos
    copies, alike = [], []
    for start in range(0, len(everything), _PHOTOS_AT_A_TIME):
        ours = _likenesses(photos, everything[start : start + _PHOTOS_AT_A_TIME])
        for photo, other, nearer in nearest_duplicates(ours, theirs):
            if nearer >= _NEARER:
                copies.append((photo, other))
            elif photo.label == other.label:
                alike.append((photo, other))
    return copies, alike


def _likenesses(source: Photos, photos: Sequence[Photo]) -> dict[Photo, Likeness]:
    def of(photo: Photo) -> Likeness | None:
        assert isinstance(source.store, Path), "they are compared before they are sent to a node"
        with suppress(UnreadableImageError):  # the evaluation will refuse it, or skip it
            return likeness(verify(source.store / photo.path).preview)
        return None

    with ThreadPoolExecutor() as pool:
        return {photo: own for photo, own in zip(photos, pool.map(of, photos), strict=True) if own}


def _plain_copies(photos: Photos, others: Photos) -> Iterator[tuple[Photo, Photo]]:
    """Those that were only resized or saved again.

    The perceptual hash misses some of them: it is unstable on faint and on symmetric photos.
    """
    originals = others.manifest.photos
    theirs = _thumbnails(others, originals)
    their_squares = np.square(theirs).sum(axis=1)
    for start in range(0, len(photos.manifest.photos), _PHOTOS_AT_A_TIME):
        part = photos.manifest.photos[start : start + _PHOTOS_AT_A_TIME]
        ours = _thumbnails(photos, part)
        squared = np.square(ours).sum(axis=1)[:, None] + their_squares - 2 * ours @ theirs.T
        nearest, rows = squared.argmin(axis=1), np.arange(len(part))
        least = squared[rows, nearest].clip(min=0)
        # The photo's own mean colour is a rival too, so that two blank photos are not copies.
        squared[rows, nearest] = ours.reshape(len(part), -1, 3).var(axis=1).sum(axis=1) * _SIDE**2
        for row in np.flatnonzero(_PLAINLY_NEARER * least < squared.min(axis=1)):
            yield part[row], originals[nearest[row]]


def _thumbnails(source: Photos, photos: Sequence[Photo]) -> NDArray[np.float32]:
    def of(photo: Photo) -> NDArray[np.float32]:
        try:
            image = Image.fromarray(decode_pillow(source.read(photo)))
        except UnreadableImageError:
            image = Image.new("RGB", (_SIDE, _SIDE))
        small = image.resize((_SIDE, _SIDE), Image.Resampling.BILINEAR)
        return np.asarray(small, np.float32).ravel() - 128  # small values round less when squared

    with ThreadPoolExecutor() as pool:
        return np.stack(list(pool.map(of, photos)))
