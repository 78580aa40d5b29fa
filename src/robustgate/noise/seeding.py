"""Randomness as a function of the seed, the image and the condition, and of nothing else."""

import hashlib

import numpy as np

from robustgate.storage.files import digest


def generator(seed: int, image: str, condition: str) -> np.random.Generator:
    """`image` is a hash of the image's content."""
    return np.random.Generator(np.random.PCG64(int(digest(seed, image, condition), 16)))


def content_hash(pixels: np.ndarray) -> str:
    return hashlib.sha256(np.ascontiguousarray(pixels).data).hexdigest()
