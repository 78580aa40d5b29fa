"""The `robustart` suite follows that benchmark's protocol, and never mixes with ours."""

from io import BytesIO

import cv2
import numpy as np
import pytest
from PIL import ExifTags, Image
from torchvision.transforms import functional

import robustgate
from robustgate.attacks import gradient
from robustgate.evaluation.cells import Cell
from robustgate.evaluation.evaluator import Evaluator
from robustgate.evaluation.inputs import frames_of
from robustgate.evaluation.photo_sets import pull_data
from robustgate.evaluation.suites import plan_suite
from robustgate.models.model import load_model
from robustgate.reports.boards import make_boards
from robustgate.reports.leaderboard import write_leaderboard
from robustgate.results.metrics import catalogue
from robustgate.spec.cards import Preprocess
from robustgate.spec.conditions import CLEAN
from robustgate.spec.run_config import RunConfig
from tests.support import encode, refused, write

# Not RobustART's geometry, which must take its place.
CARD = Preprocess(size=224, crop=0.95, interpolation="bicubic", mean=[0] * 3, std=[1] * 3)
ONLY = ["corruption/fog/*", "corruption/saturate/*", "system/decoder/*", "attack/pgd_linf/*"]


def conditions(suite):
    return {c.name: c for plan in plan_suite(suite) for c in plan.conditions}


def shown(content, name, suite="robustart"):
    return frames_of(content, conditions(suite)[name], CARD, seed=0)[0]


def test_it_has_robustarts_conditions_and_means():
    plans = plan_suite("robustart")
    metrics, theirs, ours = catalogue(plans), conditions("robustart"), conditions("full")
    sizes = {
        "corruption/mean_error": 75,
        "corruption/all/mean_error": 95,
        "perturbation/flip_rate": 13,
        "system/top1": 14,
        "attack/worst/small/wcar": 6,
    }
    assert {name: len(metrics[name].conditions) for name in sizes} == sizes
    assert "perturbation/gaussian_noise" not in theirs
    assert "corruption/mce" not in metrics
    assert not [name for name in catalogue(plan_suite("full")) if name.endswith("mean_error")]
    assert all(plan.per_image is plan.images is None for plan in plans)
    assert all(own.budget == ours[name].budget for name, own in theirs.items())
    assert not {c.digest() for c in theirs.values()} & {c.digest() for c in ours.values()}


def test_a_corrupted_image_is_resized_to_256_and_cropped_again(sample_photos):
    content = encode(sample_photos[0])
    released = Image.fromarray(shown(content, "corruption/snow/3", "full"))
    expected = functional.center_crop(functional.resize(released, 256), 224)
    assert np.array_equal(shown(content, "corruption/snow/3"), expected)


def test_system_noise_squashes_the_photo(sample_photos):
    photo = sample_photos[0][:150]
    squashed = {
        "decoder/opencv": Image.fromarray(photo).resize((256, 256), Image.Resampling.BILINEAR),
        "resize/pillow-box": Image.fromarray(photo).resize((256, 256), Image.Resampling.BOX),
        "resize/opencv-cubic": cv2.resize(photo, (256, 256), interpolation=cv2.INTER_CUBIC),
    }
    for name, whole in squashed.items():
        expected = np.asarray(whole)[16:240, 16:240]
        assert np.array_equal(shown(encode(photo), f"system/{name}"), expected)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_its_pillow_ignores_the_orientation_and_its_opencv_does_not(sample_photos, orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    content = encode(sample_photos[0][:150], "JPEG", exif=exif)
    decoded = {
        "decoder/pillow": np.asarray(Image.open(BytesIO(content))),
        "resize/pillow-bilinear": np.asarray(Image.open(BytesIO(content))),
        "decoder/opencv": cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_COLOR_RGB),
    }
    for name, pixels in decoded.items():
        expected = shown(encode(pixels), f"system/{name}")
        assert np.array_equal(shown(content, f"system/{name}"), expected)


def evaluator(tiny, suite, only, cache):
    plans, config = plan_suite(str(suite), only), RunConfig(device="cpu", images=6)
    data = pull_data(str(tiny / "photos"), plans, config)
    return Evaluator({"model": load_model("good.yaml", tiny)}, data, plans, config, cache=cache)


@pytest.mark.parametrize("attack", ["pgd_linf", "mim_linf"])
def test_an_attack_takes_every_step_at_every_budget_and_its_last_iterate_is_scored(
    tiny, tmp_path, monkeypatch, attack
):
    """Both budgets are far more than enough, so our protocol is done after one step of FGSM."""
    budgets = "{small: {linf: 48/255}, large: {linf: 64/255}}"
    text, ascend, runs = f"attack: {{names: [{attack}], budgets: {budgets}}}", gradient._ascend, []

    def watched(trial, **settings):
        sizes, network = [], trial.network
        object.__setattr__(trial, "network", lambda x: sizes.append(len(x)) or network(x))
        runs.append((trial.budget, sizes))
        last = ascend(trial, **settings)
        return trial.images if trial.budget > 0.2 else last

    monkeypatch.setattr(gradient, "_ascend", watched)
    suite = write(tmp_path / "suite.yaml", f"protocol: robustart\n{text}")
    metrics = evaluator(tiny, suite, (), tmp_path).evaluate()["model"].metrics
    right = round(6 * metrics["clean/top1"])
    assert [(budget, sum(sizes)) for budget, sizes in runs] == [
        (48 / 255, 20 * right),
        (64 / 255, 20 * right),
    ]
    # At the large budget, the last iterate was made the clean image. Nothing earlier counts.
    assert [metrics[f"attack/{attack}/{level}/ar"] for level in ("small", "large")] == [0, 1]


def test_the_two_protocols_share_no_row_and_cannot_be_paired(tiny, tmp_path):
    ours, theirs = (evaluator(tiny, suite, ONLY, tmp_path) for suite in ("full", "robustart"))
    first, second = ours.evaluate()["model"], theirs.evaluate()["model"]
    assert theirs.passes_cached == 0 < theirs.passes_needed
    fresh = evaluator(tiny, "robustart", ONLY, tmp_path / "other")
    fresh.measure({"model": [Cell(cell.image, CLEAN) for cell in ours.cells("model", "clean")]})
    later = evaluator(tiny, "full", ["clean"], tmp_path / "other")
    later.evaluate()
    assert later.passes_cached == 0

    policy = write(tmp_path / "policy.yaml", "checks: [{metric: clean/top1, max_drop: 40%}]")
    clean = [
        evaluator(tiny, s, ["clean"], tmp_path).evaluate()["model"] for s in ("pr", "robustart")
    ]
    for pair in ((first, second), (second, first), clean):
        with refused("only one of them follows RobustART's protocol"):
            robustgate.gate(*pair, policy)
    second.save(tmp_path / "saved")
    assert robustgate.gate(tmp_path / "saved", second, policy).passed
    assert [bool(b.robustart) for b in make_boards([("a", first), ("b", second)])] == [False, True]


def test_the_leaderboard_lays_the_figures_out_in_robustarts_tables(tiny, tmp_path):
    keys = {"suite": "robustart", "only": ONLY, "images": 6, "device": "cpu"}
    good = robustgate.evaluate(tiny / "good.yaml", tiny / "photos", **keys)
    (board,) = make_boards([("<good>", good)])
    tables = {t.title: dict(zip(t.header, t.rows[0], strict=True)) for t in board.robustart}
    frame = good.to_dataframe()
    fog, saturate = (
        100 * (~frame[frame.condition.str.contains(kind)].right).mean()
        for kind in ("fog", "saturate")
    )
    assert tables["ImageNet-C: error, over the severities"] == {
        "Model": "<good>",
        "Mean of 1": f"{fog:.2f}",
        "Mean of 2": f"{(fog + saturate) / 2:.2f}",
        "fog": f"{fog:.2f}",
        "saturate": f"{saturate:.2f}",
    }
    assert list(tables["Adversarial robustness (AR), large budget"]) == [
        "Model",
        "pgd_linf",
        "WCAR",
    ]
    assert list(tables["ImageNet-S: top-1"])[1:] == ["Mean", "Std.", "pillow", "opencv", "ffmpeg"]
    page, _, markdown = (path.read_text() for path in write_leaderboard([board], tmp_path))
    assert "<good>" not in page
    assert "None of them has been reproduced" in page
    assert f"| {fog:.2f} | {saturate:.2f} |" in markdown
