import colorsys

import numpy as np
import pytest
import torch
from PIL import Image
from scipy import ndimage
from torchvision.transforms.v2 import functional

from robustgate import corrupt
from robustgate.noise.canvas import Scene, scene_of
from robustgate.noise.corruptions.filters import streak, to_pixels
from robustgate.noise.corruptions.validation import add_water, droplets
from robustgate.noise.perturbations import PERTURBATIONS, perturb, spatter


@pytest.fixture(scope="module")
def scene(sample_photos):
    return scene_of(sample_photos[10])  # the one that is not square


def distance(ours, theirs):
    return np.abs(ours.astype(float) - theirs).mean()


def torchvision_frame(scene, angle=0, translate=0, scale=1, shear=0):
    photo = Image.fromarray(scene.photo)
    moved = functional.affine(photo, angle, (translate, 0), scale, shear, Image.BILINEAR)
    return np.asarray(functional.center_crop(moved, 224))


def test_the_lengths_of_the_fourteen_sequences(scene):
    lengths = {name: len(perturb(scene, name, 0)) for name in PERTURBATIONS}
    assert len(lengths) == 14
    assert lengths == dict.fromkeys(PERTURBATIONS, 31) | {"translate": 41}


@pytest.mark.parametrize(
    ("name", "frame"),
    [
        *(("translate", 20), ("rotate", 15), ("tilt", 15), ("shear", 15), ("scale", 24)),
        *(("zoom_blur", 0), ("gaussian_noise", 0), ("shot_noise", 0), ("speckle_noise", 0)),
    ],
)
def test_the_neutral_frame_is_the_clean_canvas(scene, name, frame):
    assert np.array_equal(perturb(scene, name, 0)[frame], scene.canvas)


@pytest.mark.parametrize(
    ("name", "frame", "settings"),
    [
        ("translate", 0, {"translate": -20}),
        ("rotate", 30, {"angle": 15}),
        ("scale", 0, {"scale": 0.4}),
        ("scale", 30, {"scale": 1.15}),
        ("shear", 2, {"shear": -13}),
    ],
)
def test_geometry_is_torchvisions(scene, name, frame, settings):
    assert distance(perturb(scene, name, 0)[frame], torchvision_frame(scene, **settings)) < 1


def test_zoom_blur_is_the_mean_of_scaled_crops(scene):
    crops = [torchvision_frame(scene, scale=1 + 0.004 * step) for step in range(11)]
    assert distance(perturb(scene, "zoom_blur", 0)[10], np.mean(crops, axis=0)) < 1


def test_tilt_projects_a_point_where_the_geometry_says():
    photo = np.zeros((257, 257, 3), np.uint8)
    photo[127:130, 207:210] = 255  # 80 to the right of the centre
    frame = perturb(Scene(photo, 16, 16, 225), "tilt", 0)[30][..., 0]
    sin, cos, diagonal = np.sin(np.radians(15)), np.cos(np.radians(15)), 257 * np.sqrt(2)
    x, y, z = 80 * cos, -80 * sin * sin, 80 * sin * cos
    expected = 112 + np.array([y, x]) * diagonal / (diagonal + z)
    assert ndimage.center_of_mass(frame) == pytest.approx(expected, abs=0.1)


@pytest.mark.parametrize(
    ("name", "sigma"),
    [("gaussian_noise", 0.03), ("shot_noise", np.sqrt(0.4 / 300)), ("speckle_noise", 0.4 * 0.05)],
)
def test_each_noise_frame_is_a_fresh_draw_of_the_right_size(name, sigma):
    frames = perturb(scene_of(np.full((256, 256, 3), 102, np.uint8)), name, 0)
    assert frames[1].std() / 255 == pytest.approx(sigma, rel=0.03)
    assert abs(np.corrcoef(frames[1].ravel(), frames[2].ravel())[0, 1]) < 0.02


def test_blurs(scene):
    expected = ndimage.gaussian_filter(scene.canvas / 1, (1.3, 1.3, 0), mode="nearest", truncate=6)
    assert distance(perturb(scene, "gaussian_blur", 0)[30], expected.astype(np.uint8)) < 0.01
    assert np.array_equal(perturb(scene, "motion_blur", 0)[5], streak(scene.canvas, 10, 3, -100))


def through_hsv(pixels, change):
    colours = [colorsys.rgb_to_hsv(*pixel) for pixel in pixels.reshape(-1, 3) / 255]
    changed = [colorsys.hsv_to_rgb(*np.clip(change(*colour), 0, 1)) for colour in colours]
    return 255 * np.reshape(changed, pixels.shape)


def test_colour_changes_equal_a_round_trip_through_hsv():
    pixels = (
        torch.randint(256, (16, 16, 3), generator=torch.Generator().manual_seed(0)).byte().numpy()
    )
    pixels[0, :3] = [[0] * 3, [128] * 3, [255] * 3]
    frames = perturb(Scene(pixels, 0, 0, 16), "brightness", 0)
    for ours, change in [
        (frames[0], lambda h, s, v: (h, s, v - 0.3)),
        (frames[30], lambda h, s, v: (h, s, v + 0.3)),
        (corrupt(pixels, "saturate", 4), lambda h, s, v: (h, 5 * s + 0.1, v)),
    ]:
        assert np.abs(ours + 0.5 - through_hsv(pixels, change)).max() < 0.51


def test_snow_keeps_one_field_of_flakes():
    first, second, *_, last = perturb(scene_of(np.zeros((256, 256, 3), np.uint8)), "snow", 0)
    assert first.min() == int(0.15 * 127.5)
    assert 0 < distance(first, second) < distance(first, last) / 3


def test_spatter_runs_down(scene):
    liquid = droplets(scene.canvas, 0.65, 0.27, 3.7, 0.69, np.random.default_rng(0))
    run = np.apply_along_axis(np.convolve, 0, liquid, [0.05, 0.1, 0.15, 0.7], "same")
    _, second, *_ = spatter(scene, np.random.default_rng(0))
    assert distance(second, add_water(scene.canvas, run.astype(np.float32), 0.6)) < 0.01
    assert distance(to_pixels(second), scene.canvas) > 0.1
