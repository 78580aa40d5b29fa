from typing import get_args

import cv2
import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from timm.data import create_transform

from robustgate.data.resizing import RESIZERS
from robustgate.evaluation.inputs import make_inputs
from robustgate.models.preprocess import clean_input, to_batch
from robustgate.spec.cards import Preprocess, PreprocessChanges, ResizerName
from robustgate.spec.conditions import CLEAN
from tests.support import encode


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


def settings(**given):
    known = {"size": (8, 12), "crop": 0.5, "interpolation": "nearest", "mean": 0, "std": 1}
    return Preprocess(**PreprocessChanges(**given).applied_to(known))


def test_a_letterbox_keeps_the_whole_photo_on_its_background():
    photo = np.full((40, 20, 3), 7, np.uint8)
    boxed = clean_input(photo, settings(mode="letterbox", background=[114] * 3))
    assert boxed.shape == (8, 12, 3)
    assert boxed[..., 0].tolist() == [[114] * 4 + [7] * 4 + [114] * 4] * 8


def test_a_card_can_name_any_resizer():
    assert set(get_args(ResizerName)) == set(RESIZERS)
    photo = np.random.default_rng(0).integers(256, size=(50, 70, 3), dtype=np.uint8)
    own = settings(mode="squash", crop=1, resizer="opencv-area")
    expected = cv2.resize(photo, (12, 8), interpolation=cv2.INTER_AREA)
    assert np.array_equal(clean_input(photo, own), expected)
    assert "resizer" not in PreprocessChanges(interpolation="box").applied_to(own.plain())


def test_models_with_different_backgrounds_each_get_their_own():
    models = {"white": settings(), "black": settings(background="black")}
    made = make_inputs(encode(np.zeros((16, 16, 4), np.uint8)), {CLEAN: models}, 0)
    shown = {role: int(np.mean(list(own.images.values()))) for role, own in made.items()}
    assert shown == {"white": 255, "black": 0}
