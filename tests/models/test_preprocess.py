import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from timm.data import create_transform

from robustgate.models.preprocess import clean_input, to_batch
from robustgate.spec.cards import Preprocess


@given(
    shape=st.tuples(st.integers(10, 200), st.integers(10, 200)),
    size=st.sampled_from([(32, 32), (33, 33), (24, 40), (41, 24)]),
    crop=st.sampled_from([0.875, 0.95, 1.0]),
    mode=st.sampled_from(["center", "squash"]),
    interpolation=st.sampled_from(["nearest", "bilinear", "bicubic", "lanczos"]),
)
def test_the_input_equals_timms_bit_for_bit(shape, size, crop, mode, interpolation):
    pixels = np.random.default_rng(0).integers(256, size=(*shape, 3), dtype=np.uint8)
    shared = {"interpolation": interpolation, "mean": (0, 0, 0), "std": (1, 1, 1)}
    theirs = create_transform((3, *size), crop_pct=crop, crop_mode=mode, **shared)
    ours = clean_input(pixels, Preprocess(size=size, crop=crop, mode=mode, **shared))
    assert np.array_equal(to_batch([ours])[0], theirs(Image.fromarray(pixels)).numpy())
