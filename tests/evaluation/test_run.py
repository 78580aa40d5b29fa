"""Sharding, caching and streaming, on an ONNX file whose answer is known."""

import shutil
from collections import defaultdict
from dataclasses import replace

import pytest

from robustgate.data import decoding
from robustgate.data.manifest import pull_manifest
from robustgate.data.sources import open_source
from robustgate.evaluation import inputs, keys, shards
from robustgate.evaluation.plan import plan_suite
from robustgate.evaluation.run import Evidence, run_evaluation
from robustgate.evaluation.settings import Settings
from robustgate.models.model import Model
from robustgate.models.predictor import Predictor
from robustgate.results.caveats import caveats
from robustgate.results.metrics import catalogue
from robustgate.spec.suites import BUILT_IN
from tests.support import refused, write, write_colour_onnx, write_photos

NOISE = ("corruption/gaussian_noise/5", "corruption/fog/5", "system/*/opencv*", "perturbation/snow")


@pytest.fixture
def measure(tmp_path, monkeypatch):
    monkeypatch.setattr(shards, "SHARD_IMAGES", 4)
    photos = write_photos(tmp_path / "photos", per_class=4)

    def measure(only=NOISE, images=None, scale=1.0, suite="full", change=None, **settings):
        model = write_colour_onnx(tmp_path / "model.onnx", scale).model_copy(update=change)
        settings = replace(Settings(0, "cpu", tmp_path / "cache"), **settings)
        evidence = Evidence(pull_manifest(open_source(str(photos)), images, 0), defaultdict(tuple))
        files = Model(model, tmp_path / "model.onnx", None)
        return run_evaluation(files, evidence, plan_suite(suite, only), settings)

    return measure


@pytest.fixture
def passes(monkeypatch):
    """The size of each batch that reaches the model."""
    sizes, predict = [], Predictor.logits
    monkeypatch.setattr(
        Predictor, "logits", lambda self, b: sizes.append(len(b)) or predict(self, b)
    )
    return sizes


def test_the_known_answer(measure):
    results = measure(["clean"])
    assert results.metrics["clean/top1"] == 1
    assert measure(["clean"], scale=-1.0).metrics["clean/top1"] == 0
    for row in results.predictions.to_pylist():
        assert row["label"] == ["red", "green", "blue"].index(row["image"].split("/")[0])
        assert (row["frame"], sorted(row["top5"]), row["top5"][0]) == (0, [0, 1, 2], row["label"])
        assert 1 / 3 < row["confidence"] < 0.4


def test_batch_size_workers_and_shard_size_change_nothing(measure, tmp_path, monkeypatch):
    first = measure(batch_size=1, workers=1, cache=tmp_path / "one")
    monkeypatch.setattr(shards, "SHARD_IMAGES", 50)
    assert measure(batch_size=7, workers=3).predictions.equals(first.predictions)


def test_noise_follows_the_content_not_the_name(measure, tmp_path):
    def answers():
        rows = measure().predictions.to_pylist()
        return sorted((row["condition"], row["confidence"]) for row in rows)

    before = answers()
    for path in list(tmp_path.glob("photos/*/*")):
        path.rename(path.with_name(f"renamed {path.name}"))
    assert answers() == before


def test_a_repeat_runs_no_model(measure, passes):
    first = measure()
    passes.clear()
    assert measure() == first
    assert not passes


def test_a_larger_run_reuses_a_smaller_one(measure, passes):
    measure(["clean"], images=8)
    passes.clear()
    measure(["clean"], images=12)
    assert sum(passes) == 4


def test_whatever_changes_the_answer_misses_the_cache(measure, passes, tmp_path, monkeypatch):
    def measured(**changes):
        passes.clear()
        measure(["clean"], **changes)
        return sum(passes)

    bicubic = measure().provenance.model.preprocess.model_copy(update={"interpolation": "bicubic"})
    assert measured() == 0
    assert measured(seed=1) == measured(scale=2.0) == measured(change={"preprocess": bicubic}) == 12
    photo = tmp_path / "photos/red/0.jpg"
    write(photo, photo.read_bytes() + b"\0")
    assert measured() == 4
    monkeypatch.setattr(keys, "family_version", lambda family: "newer")
    assert measured() == 12


def test_an_interrupted_run_keeps_its_finished_shards(measure, passes, monkeypatch):
    counting = Predictor.logits

    def interrupted(self, batch):
        if len(passes) == 2:
            raise KeyboardInterrupt
        return counting(self, batch)

    with monkeypatch.context() as patch:
        patch.setattr(Predictor, "logits", interrupted)
        with pytest.raises(KeyboardInterrupt):
            measure(["clean"])
    assert measure(["clean"]).metrics["clean/top1"] == 1
    assert passes == [4, 4, 4]


def test_a_damaged_entry_is_measured_again(measure, passes, tmp_path, caplog):
    first = measure(["clean"])
    entry = next((tmp_path / "cache").rglob("*.parquet"))
    write(entry, entry.read_bytes()[:100])
    passes.clear()
    assert measure(["clean"]) == first
    assert sum(passes) == 4
    assert "damaged" in caplog.text


def test_each_photo_is_decoded_once(measure, monkeypatch):
    decoded = []
    decode = decoding.decode_pillow
    monkeypatch.setattr(inputs, "decode_pillow", lambda data: decoded.append(data) or decode(data))
    measure()
    assert len(decoded) == len(set(decoded)) == 12


def test_identical_pixels_take_one_pass(measure, passes):
    results = measure(["system/decoder/pillow", "system/resize/pillow-bilinear"])
    assert (len(results.predictions), sum(passes)) == (36, 12)


def test_rotation_and_a_familys_own_subset(measure, tmp_path):
    suite = write(tmp_path / "s.yaml", "corruption: {names: [fog], per_image: 2, images: 5}")
    results = measure((), suite=str(suite))
    assert len(results.predictions) == 12 + 5 * 2


def test_a_sequence_has_a_row_for_each_frame(measure):
    rows = measure(["perturbation/translate"], images=1).predictions.to_pylist()
    assert [row["frame"] for row in rows] == [0, *range(41)]


def test_a_small_canvas_is_labelled_and_has_no_mce(measure, tmp_path):
    text = "canvas: 32\n" + BUILT_IN["smoke"].read_text()
    results = measure(["corruption/*", "pert*/t*"], suite=str(write(tmp_path / "s.yaml", text)))
    assert results.metrics["corruption/top1"] > 0.8
    assert "corruption/mce" not in catalogue(results.provenance.families)
    assert any("Non-standard" in note for note in caveats(results))


def test_a_decoder_that_fails_is_named_and_not_replaced(measure, monkeypatch):
    def failing(content):
        raise decoding.UnreadableImageError("no codec")

    monkeypatch.setitem(decoding.DECODERS, "ffmpeg", failing)
    results = measure(["system/decoder/*"])
    assert results.metrics["system/decoder/ffmpeg/top1"] == 0
    assert results.metrics["system/decoder/opencv/top1"] == 1
    assert "system/decoder/ffmpeg could not read 12 photos" in caveats(results)[0]


def test_nan_logits_are_an_error(measure):
    with refused("NaN"):
        measure(scale="nan")


def test_an_onnx_file_that_is_not_the_exported_one_is_refused(measure):
    with refused("has changed since its export"):
        measure(change={"onnx_sha256": "other"})


def test_the_cache_can_be_deleted(measure, tmp_path):
    first = measure()
    shutil.rmtree(tmp_path / "cache")
    assert measure() == first
