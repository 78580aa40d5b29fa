"""The gallery, from real runs of an ONNX file that picks the strongest channel."""

import hashlib
import shutil
import subprocess
import sys
import threading
from dataclasses import replace
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from io import BytesIO
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import robustgate
from robustgate.data.sources import open_source
from robustgate.evaluation.gallery import make_gallery
from robustgate.evaluation.inputs import frames_of
from robustgate.noise.corruptions import CORRUPTIONS
from tests.support import encode, write, write_colour_onnx, write_photos, write_tar

CARD = """
source: onnx:colour.onnx
classes: [{}]
preprocess: {{size: 32, crop: 1, interpolation: bilinear}}
"""
SUITE = "{canvas: 32, corruption: {names: [gaussian_noise], severities: [3]}}"
GREEN, BLUE = (0, 200, 0), (0, 0, 200)


@pytest.fixture
def measure(tmp_path, monkeypatch):
    """Gives a candidate that confuses green with blue, and a baseline that does not."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ROBUSTGATE_CACHE", str(tmp_path / "cache"))
    write_photos(tmp_path / "photos", per_class=5)
    write_colour_onnx(tmp_path / "colour.onnx", 10.0)
    cards = [
        write(tmp_path / "new.yaml", CARD.format("red, blue, green")),
        write(tmp_path / "old.yaml", CARD.format("red, green, blue")),
    ]

    def measure(suite=SUITE, data="photos", **options):
        path = write(tmp_path / "suite.yaml", suite)
        return [robustgate.evaluate(card, data, suite=path, seed=7, **options) for card in cards]

    return measure


@pytest.fixture
def server(tmp_path):
    class Counting(SimpleHTTPRequestHandler):
        def log_message(self, *arguments):
            self.server.requests += 1

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Counting, directory=tmp_path)) as server:
        server.requests, server.url = 0, f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def flat(colour):
    return encode(np.full((64, 64, 3), colour, np.uint8))


def pixels(picture):
    return np.asarray(Image.open(BytesIO(picture.jpeg)), float)


def test_a_bounded_choice_of_distinct_photos_with_both_answers(measure):
    sides = measure()
    clean, corruption = gallery = make_gallery(*sides)
    assert (clean.family, clean.flips, clean.answers, clean.missing) == ("clean", 10, 15, None)
    assert (len(clean.pictures), len(corruption.pictures)) == (6, 4)
    flips = [picture.flip for panel in gallery for picture in panel.pictures]
    assert len({flip.image for flip in flips}) == 10
    answers = {(flip.image.split("/")[0], flip.label, flip.prediction) for flip in flips}
    assert answers == {("green", "green", "blue"), ("blue", "blue", "green")}
    assert make_gallery(*sides) == gallery


def test_the_picture_has_the_very_noise_that_was_measured(measure):
    candidate, baseline = measure()
    picture = make_gallery(candidate, baseline)[1].pictures[0]
    content = Path("photos", picture.flip.image).read_bytes()

    def distance(seed):
        preprocess = candidate.provenance.model.preprocess
        (made,) = frames_of(content, picture.flip.condition, preprocess, seed)
        return np.abs(pixels(picture) - made).mean()

    assert distance(7) < distance(0) / 3


def test_without_a_baseline_or_a_flip_no_photo_is_needed(measure):
    candidate, _ = measure()
    shutil.rmtree("photos")
    assert make_gallery(candidate, None) == ()
    panels = make_gallery(candidate, candidate)
    assert [(p.flips, p.pictures, p.missing) for p in panels] == [(0, (), None)] * 2


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        (lambda: shutil.rmtree("photos"), "does not exist"),
        (lambda: write(Path("photos/green/0.jpg"), flat(BLUE)), "changed since they were measured"),
        (lambda: Path("photos/red/0.jpg").unlink(), "14 photos"),
    ],
)
def test_photos_that_are_gone_or_changed_are_not_shown_and_the_panel_says_why(
    measure, damage, reason
):
    sides = measure()
    damage()
    clean, corruption = make_gallery(*sides)
    assert (clean.flips, clean.pictures, corruption.pictures) == (10, (), ())
    assert clean.missing == corruption.missing
    assert clean.missing.startswith("The photos from photos are not shown")
    assert reason in clean.missing


def test_noise_of_another_version_is_not_passed_off_as_what_was_measured(measure):
    candidate, baseline = measure()
    old = replace(
        candidate, provenance=candidate.provenance.model_copy(update={"noise_version": 0})
    )
    assert "made different noise" in make_gallery(old, baseline)[1].missing


def test_a_crash_in_an_image_library_costs_only_the_pictures(measure, monkeypatch):
    sides = measure()
    monkeypatch.setattr("robustgate.families.decode_pillow", lambda *given: 1 / 0)
    assert "ZeroDivisionError" in make_gallery(*sides)[0].missing


def test_a_subset_is_found_from_another_folder(measure, tmp_path, monkeypatch):
    sides = measure(images=9)
    monkeypatch.chdir(tmp_path / "cache")
    assert make_gallery(*sides)[0].missing
    assert len(make_gallery(*sides, partial(open_source, root=tmp_path))[0].pictures) == 6


def test_shifted_sets_and_released_corruptions_come_from_their_own_files(measure):
    write(Path("night/blue/a.png"), flat(BLUE))
    write(Path("gone/blue/b.png"), flat(BLUE))
    write(Path("c/fog/1/green/c.png"), flat(GREEN))
    sides = measure(
        "corruption: {names: [fog], severities: [1], source: 'imagenet_c:c'}\n"
        "dataset: {sources: {night: night, gone: gone}}"
    )
    shutil.rmtree("gone")
    _, corruption, dataset = make_gallery(*sides)
    for panel, colour in ((corruption, GREEN), (dataset, BLUE)):
        (picture,) = panel.pictures
        assert pixels(picture).mean(axis=(0, 1)) == pytest.approx(colour, abs=3)
    assert dataset.missing.startswith("The photos from gone are not shown")


@pytest.mark.parametrize(
    "source", ["{url}/imagenet-a.tar", "imagenet_a:{url}#imagenet-a.tar={md5}"]
)
def test_the_cache_is_used_and_nothing_is_downloaded(measure, server, source):
    archive = write_tar(
        Path("imagenet-a.tar"), {"green/a.png": flat(GREEN), "blue/b.png": flat(BLUE)}
    )
    source = source.format(url=server.url, md5=hashlib.md5(archive.read_bytes()).hexdigest())
    sides = measure(f"dataset: {{sources: {{night: '{source}'}}}}")
    server.requests = 0
    assert len(make_gallery(*sides)[1].pictures) == 2
    shutil.rmtree("cache")
    assert "not in the cache" in make_gallery(*sides)[1].missing
    assert server.requests == 0


def test_no_noise_imports_a_model_library(measure):
    names = ", ".join(CORRUPTIONS)
    suite = f"{{canvas: 32, corruption: {{names: [{names}], severities: [1]}}}}"
    for side, folder in zip(measure(suite, images=3), ("new", "old"), strict=True):
        side.save(folder)
    code = """
import sys
from robustgate import Results
from robustgate.evaluation.gallery import make_gallery
assert not {"cv2", "PIL"} & set(sys.modules)
results = Results.load("new")
assert make_gallery(results, Results.load("old"))[0].pictures

from robustgate.evaluation.inputs import frames_of
content, provenance = open("photos/red/0.jpg", "rb").read(), results.provenance
for condition in provenance.conditions:
    frames_of(content, condition, provenance.model.preprocess, 0)
assert not {"torch", "timm", "onnxruntime", "mlflow"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", code], check=True)
