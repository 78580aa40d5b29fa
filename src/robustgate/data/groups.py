"""Photos that count as one observation: those that share a `group`, or else near-duplicates."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from robustgate.spec.spelling import folded

T = TypeVar("T")

GROUP = "group"  # the label file's column

_MOST_BITS_APART = 12  # of the hash's 64
_LEAST_CORRELATION = 0.9
_SIDE = 16
_FLAT = 4  # grey levels
_AT_A_TIME = 256


class Likeness(NamedTuple):
    """What a photo is compared by."""

    hash: int
    thumbnail: NDArray[np.float32]  # centred, and of length one; all zeros for a flat photo


def likeness(image: Image.Image) -> Likeness:
    import imagehash

    small = image.convert("RGB").resize((4 * _SIDE, 4 * _SIDE), Image.Resampling.BOX)
    pixels = np.asarray(small.resize((_SIDE, _SIDE), Image.Resampling.BOX), np.float32)
    centred = (pixels - pixels.mean(axis=(0, 1))).ravel()
    scale = 1 / np.linalg.norm(centred) if centred.std() > _FLAT else 0
    return Likeness(int(str(imagehash.phash(small)), 16), centred * np.float32(scale))


def groups_by_column(values: Mapping[str, str]) -> dict[str, str]:
    """`values` are by path. They are not kept, since they may name people. A blank is no group."""
    members = defaultdict(list)
    for path, value in values.items():
        if name := folded(value):
            members[name].append(path)
    return _named(members.values())


def near_duplicates(photos: Mapping[str, Likeness]) -> dict[str, str]:
    """By path. The frames of a video are one group as long as each is near another."""
    pairs = np.array(list(_near_pairs(list(photos.values()))), np.intp)
    if not len(pairs):
        return {}
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    links = coo_array((np.ones(len(pairs)), pairs.T), shape=(len(photos), len(photos)))
    members = defaultdict(list)
    for path, component in zip(photos, connected_components(links, directed=False)[1], strict=True):
        members[component].append(path)
    return _named(members.values())


def nearest_duplicates(
    photos: Mapping[T, Likeness], others: Mapping[T, Likeness]
) -> Iterator[tuple[T, T, float]]:
    """Each photo that has near-duplicates among the others, with the nearest of them.

    The number is how much farther the next of the others is, or a blank photo, in squared distance.
    """
    if not others:
        return
    names, (hashes, thumbnails) = list(others), _stacked(list(others.values()))
    for name, photo in photos.items():
        near = np.bitwise_count(hashes ^ np.uint64(photo.hash)) <= _MOST_BITS_APART
        if not (thumbnails[near] @ photo.thumbnail >= _LEAST_CORRELATION).any():
            continue
        correlations = thumbnails @ photo.thumbnail
        best = np.where(near, correlations, -1).argmax()
        rival = np.delete(correlations, best).max(initial=0)
        yield name, names[best], float((1 - rival) / max(1 - correlations[best], 1e-7))


def _stacked(photos: Sequence[Likeness]) -> tuple[NDArray[np.uint64], NDArray[np.float32]]:
    hashes = np.array([photo.hash for photo in photos], np.uint64)
    return hashes, np.stack([photo.thumbnail for photo in photos])


def _near_pairs(photos: Sequence[Likeness]) -> Iterator[tuple[int, int]]:
    """Among many photos, hashes come close by chance, so the thumbnails must agree too."""
    hashes, thumbnails = _stacked(photos)
    for start in range(0, len(photos), _AT_A_TIME):
        apart = np.bitwise_count(hashes[start : start + _AT_A_TIME, None] ^ hashes[start:])
        for row, near in enumerate(np.triu(apart <= _MOST_BITS_APART, 1)):
            others = start + np.flatnonzero(near)
            alike = others[thumbnails[others] @ thumbnails[start + row] >= _LEAST_CORRELATION]
            yield from ((start + row, other) for other in alike.tolist())


def _named(groups: Iterable[list[str]]) -> dict[str, str]:
    """Each after its first path. A photo that is alone is left out."""
    return {path: min(paths) for paths in groups if len(paths) > 1 for path in sorted(paths)}
