"""Keeping the photos that a model will be evaluated on out of its training."""

import logging
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from robustgate.data.decoding import UnreadableImageError, verify
from robustgate.data.groups import Likeness, likeness, nearest_duplicates
from robustgate.data.manifest import Photo
from robustgate.errors import RobustgateError, counted, listing
from robustgate.training.jobs import Photos

logger = logging.getLogger(__name__)

Pairs = list[tuple[Photo, Photo]]

# A copy is this much nearer to its original than to any other photo, in squared distance. Being
# near is not enough: different shirts on one bed are near-duplicates too, and reach 5.
_NEARER = 10
_PHOTOS_AT_A_TIME = 1024
_REMEDY = "A model trained on them would score better than it is. Remove them from one of the two"


def require_apart(
    photos: Photos, held_out: Iterable[Photos], allow_near_duplicates: bool = False
) -> None:
    """Refuse copies, and warn of the other near-duplicates that have one label."""
    for others in {own.manifest.summary().sha256: own for own in held_out}.values():
        ours, theirs = photos.manifest, others.manifest
        by_hash = {photo.sha256: photo for photo in theirs.photos}
        if same := [(p, by_hash[p.sha256]) for p in ours.photos if p.sha256 in by_hash]:
            raise RobustgateError(
                f"The evaluation on {theirs.source} uses {counted(len(same), 'photo')} of "
                f"{ours.source}: {_listed(same, 100)}. {_REMEDY}."
            )
        copies, alike = _near_duplicates(photos, others)
        if copies and not allow_near_duplicates:
            raise RobustgateError(
                f"The evaluation on {theirs.source} uses {counted(len(copies), 'photo')} of "
                f"{ours.source}, edited or saved again: {_listed(copies, 100)}. {_REMEDY}. If they "
                "are not copies, set allow_near_duplicates: true in the recipe."
            )
        if near := copies + alike:
            logger.warning(
                "%s has %s of photos in %s: %s. If they show the same objects, the model will "
                "score better than it is.",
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
