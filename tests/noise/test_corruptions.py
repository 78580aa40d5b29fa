import csv
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy import ndimage, stats

from robustgate import corrupt
from robustgate.data.decoding import decode_pillow
from robustgate.noise.canvas import Scene, scene_of
from robustgate.noise.corruptions import CORRUPTIONS, corrupt_canvas
from robustgate.noise.corruptions.blur import shuffle_origins
from robustgate.noise.corruptions.digital import _gaussian_matrix, _smoothed
from robustgate.noise.corruptions.filters import box_resize, jpeg_round_trip, normal, streak, zoom
from tests.support import encode, refused

# What the ImageNet-C authors' generator makes of the 20 sample photos, over 5 draws each.
with Path(__file__).with_name("pixel-statistics.csv").open() as file:
    STATISTICS = list(csv.DictReader(file))
FIXED = {"defocus_blur", "zoom_blur", "brightness", "contrast", "pixelate", "jpeg_compression"}
FIXED |= {"gaussian_blur", "saturate"}


@pytest.fixture(scope="module")
def canvases(sample_photos):
    return [scene_of(photo).canvas for photo in sample_photos]


@pytest.mark.parametrize("name", CORRUPTIONS)
@pytest.mark.parametrize("shape", [(224, 224), (16, 37), (400, 301)])
def test_contract(name, shape, sample_photos):
    image = sample_photos[0][: shape[0], : shape[1]].copy()
    before = image.copy()
    first = corrupt(image, name, 5, seed=3)
    assert (first.dtype, first.shape) == (np.uint8, image.shape)
    assert np.array_equal(image, before)
    assert not np.array_equal(first, image)
    assert np.array_equal(first, corrupt(np.asfortranarray(image), name, 5, seed=3))
    assert np.array_equal(first, corrupt(image, name, 5, seed=4)) == (name in FIXED)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", CORRUPTIONS)
@pytest.mark.parametrize("level", [0, 255])
def test_flat_images_cause_no_division_by_zero(name, level):
    assert corrupt(np.full((32, 32, 3), level, np.uint8), name, 3).shape == (32, 32, 3)


def test_there_are_statistics_for_every_condition():
    assert len(STATISTICS) == 5 * len(CORRUPTIONS) == 95


@pytest.mark.parametrize(
    "row", STATISTICS, ids=lambda row: f"{row['corruption']}-{row['severity']}"
)
def test_pixel_statistics_match_the_original_generator(row, canvases):
    name, measured = row["corruption"], []
    for seed in range(1 if name in FIXED else 5):
        for canvas in canvases:
            noisy = corrupt(canvas, name, int(row["severity"]), seed=seed).astype(np.int16)
            edges = np.mean([np.abs(np.diff(noisy, axis=axis)).mean() for axis in (0, 1)])
            measured.append((np.abs(noisy - canvas).mean(), noisy.mean(), edges))
    for statistic, value in zip(("change", "level", "edges"), np.mean(measured, 0), strict=True):
        expected = float(row[statistic])
        slack = 0.6 if statistic == "level" else 0.1 + 0.02 * expected
        assert value == pytest.approx(expected, abs=5 * float(row[f"{statistic}_se"]) + slack)


@pytest.mark.parametrize("name", sorted(FIXED))
@pytest.mark.parametrize("severity", [1, 3, 5])
def test_golden_images(name, severity, test_data):
    folder = test_data / "reference/golden"
    ours = corrupt(np.asarray(Image.open(folder / "clean.png")), name, severity)
    golden = np.asarray(Image.open(folder / f"{name}-{severity}.png"))
    assert np.abs(ours.astype(int) - golden).mean() < 1


@given(st.integers(0, 2**32), st.integers(1, 4), st.integers(9, 20), st.integers(9, 20))
def test_glass_shuffle_equals_the_pixel_by_pixel_loop(seed, reach, height, width):
    shape = (2, height - 2 * reach, width - 2 * reach)
    offsets = np.random.default_rng(seed).integers(-reach, reach, shape)
    image = np.arange(height * width).reshape(height, width)
    for row in range(height - reach, reach, -1):
        for column in range(width - reach, reach, -1):
            down, right = offsets[:, row - reach - 1, column - reach - 1]
            image[row, column] = image[row + down, column + right]
    assert np.array_equal(shuffle_origins(offsets, reach), image.ravel())


@pytest.mark.parametrize("side", [28, 32, 100])
def test_lengths_shrink_with_the_canvas(side, canvases):
    small = box_resize(canvases[0], side)
    assert np.array_equal(box_resize(box_resize(small, 224), side), small)
    scene = Scene(small, 0, 0, side)
    expected = box_resize(corrupt(canvases[0], "defocus_blur", 5), side).astype(int)
    scaled = np.abs(corrupt_canvas(scene, "defocus_blur", 5, 0) - expected).mean()
    assert scaled < np.abs(corrupt(small, "defocus_blur", 5) - expected).mean() / 3
    assert np.array_equal(
        corrupt_canvas(scene, "shot_noise", 1, 0), corrupt(small, "shot_noise", 1)
    )


def test_the_table_of_normal_draws_is_normal():
    draws = normal((500, 400), 3.0, np.random.default_rng(0))
    assert draws.dtype == np.float32
    assert stats.kstest(draws.ravel(), "norm", args=(0, 3)).pvalue > 0.05
    assert (draws.std(), stats.kurtosis(draws.ravel())) == pytest.approx((3, 0), abs=0.03)


def test_shot_noise_is_poisson():
    noisy = corrupt(np.full((224, 224, 3), 102, np.uint8), "shot_noise", 4)  # mean 0.4 * 5 = 2
    shares = [(noisy == 51 * count).mean() for count in range(5)]
    assert shares == pytest.approx(stats.poisson.pmf(range(5), 2), abs=0.005)


@pytest.mark.parametrize("sigma", [2.44, 170.8])
def test_the_blur_matrix_equals_scipy(sigma):
    field = np.random.default_rng(0).uniform(-1, 1, 224)
    expected = ndimage.gaussian_filter1d(field, sigma, mode="reflect", truncate=3)
    assert _gaussian_matrix(224, sigma) @ field == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("sigma", [2.44, 19.52])
def test_the_displacement_field_equals_scipy_whichever_way_it_is_smoothed(sigma):
    field = np.random.default_rng(0).uniform(-1, 1, (224, 200)).astype(np.float32)
    expected = ndimage.gaussian_filter(field, sigma, mode="reflect", truncate=3)
    assert np.abs(_smoothed(field, sigma) - expected).max() < 1e-6


@pytest.mark.parametrize("quality", [7, 25, 85])
def test_the_jpeg_step_equals_pillows(quality, canvases):
    for canvas in (canvases[0], canvases[1][:37, :51]):
        expected = decode_pillow(encode(canvas, "JPEG", quality=quality))
        assert np.array_equal(jpeg_round_trip(canvas, quality), expected)


def test_zoom_equals_scipy(canvases):
    plane = canvases[0][..., 0].astype(np.float32)
    expected = ndimage.zoom(plane[25:198, 25:198], 1.3, order=1)[:224, :224]
    assert np.abs(zoom(plane, 1.3) - expected).mean() < 0.1


def test_a_streak_trails_on_one_side_and_keeps_flat_areas():
    dot = np.zeros((9, 9), np.uint8)
    dot[4, 4] = 255
    assert np.argwhere(streak(dot, 1, 5, 0)).tolist() == [[4, 2], [4, 3], [4, 4]]
    assert np.argwhere(streak(dot, 1, 5, -90)).tolist() == [[4, 4], [5, 4], [6, 4]]
    assert (streak(np.full((9, 9), 200, np.uint8), 20, 15, 30) == 200).all()


@pytest.mark.parametrize(
    ("image", "name", "severity", "message"),
    [
        (np.zeros((32, 32, 3), np.uint8), "fgo", 1, "Did you mean 'fog'?"),
        (np.zeros((32, 32, 3), np.uint8), "fog", 0, "1 to 5"),
        (np.zeros((32, 32, 3), np.uint8), "fog", 2.5, "1 to 5"),
        (np.zeros((32, 32, 3)), "fog", 1, "float64"),
        (np.zeros((3, 32, 32), np.uint8), "fog", 1, "(height, width, 3)"),
        (np.zeros((8, 32, 3), np.uint8), "fog", 1, "16 to 4096"),
    ],
)
def test_bad_arguments(image, name, severity, message):
    with refused(message):
        corrupt(image, name, severity)
