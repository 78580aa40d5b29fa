"""Keeping the photos that a model will be evaluated on out of its training."""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from robustgate.data.decoding import UnreadableImageError, decode_pillow
from robustgate.data.manifest import Photo
from robustgate.errors import RobustgateError, counted, listing
from robustgate.training.jobs import Photos

Thumbnails = NDArray[np.float32]  # a row for each photo

_SIDE = 16
# A copy is this much nearer to its original than to any other photo. Being near is not enough,
# since all the photos of a fixed camera are. At half size and JPEG quality 75, phone photos of
# clothes give a twentieth or less.
_NEARER = 0.1
_PHOTOS_AT_A_TIME = 256


def require_apart(photos: Photos, held_out: Iterable[Photos]) -> None:
    for others in {own.manifest.summary().sha256: own for own in held_out}.values():
        paths = {photo.sha256: photo.path for photo in others.manifest.photos}
        same = [(p.path, paths[p.sha256]) for p in photos.manifest.photos if p.sha256 in paths]
        both = [f"{path} = {other}" for path, other in same or _copies(photos, others)]
        if both:
            raise RobustgateError(
                f"The evaluation on {others.manifest.source} uses {counted(len(both), 'photo')} of "
                f"{photos.manifest.source}{'' if same else ', resized or saved again'}: "
                f"{listing(both, limit=100)}. A model trained on them would score better than it "
                "is. Remove them from one of the two."
            )


def _copies(photos: Photos, others: Photos) -> Iterator[tuple[str, str]]:
    """The path of each photo that shows the same picture as one of the others, and that one's."""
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
        for row in np.flatnonzero(least < _NEARER**2 * squared.min(axis=1)):
            yield part[row].path, originals[nearest[row]].path


def _thumbnails(source: Photos, photos: Sequence[Photo]) -> Thumbnails:
    with ThreadPoolExecutor() as pool:
        return np.stack(list(pool.map(partial(_thumbnail, source), photos)))


def _thumbnail(source: Photos, photo: Photo) -> NDArray[np.float32]:
    try:
        image = Image.fromarray(decode_pillow(source.read(photo)))
    except UnreadableImageError:  # a held-out file, which the evaluation will refuse or skip
        image = Image.new("RGB", (_SIDE, _SIDE))
    small = image.resize((_SIDE, _SIDE), Image.Resampling.BILINEAR)
    return np.asarray(small, np.float32).ravel() - 128  # small values round less when squared
