"""Sharding, caching and streaming, on an ONNX file whose answer is known."""

import shutil

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from robustgate import families
from robustgate.data import decoding
from robustgate.evaluation import evaluator, shards
from robustgate.evaluation.evaluator import Evaluator
from robustgate.evaluation.photo_sets import pull_data
from robustgate.evaluation.suites import plan_suite
from robustgate.families import corruption
from robustgate.models.model import Model
from robustgate.models.predictor import Predictor
from robustgate.results.caveats import caveats
from robustgate.results.metrics import catalogue
from robustgate.spec.run_config import RunConfig
from robustgate.spec.suites import BUILT_IN
from tests.support import refused, write, write_colour_onnx, write_photos

NOISE = ("corruption/gaussian_noise/5", "corruption/fog/5", "system/*/opencv*", "perturbation/snow")


@pytest.fixture
def evaluator_of(tmp_path, monkeypatch):
    monkeypatch.setattr(shards, "SHARD_IMAGES", 4)
    photos = write_photos(tmp_path / "photos", per_class=4)

    def evaluator_of(models, only=NOISE, suite="full", cache=tmp_path / "cache", **settings):
        plans, config = plan_suite(suite, only), RunConfig(device="cpu", **settings)
        return Evaluator(models, pull_data(str(photos), plans, config), plans, config, cache=cache)

    return evaluator_of


@pytest.fixture
def model(tmp_path):
    def model(scale=1.0, change=None):
        path = tmp_path / f"{scale}.onnx"
        return Model(write_colour_onnx(path, scale).model_copy(update=change), path, None)

    return model


@pytest.fixture
def measure(evaluator_of, model):
    def measure(only=NOISE, scale=1.0, change=None, **options):
        return evaluator_of({"model": model(scale, change)}, only, **options).evaluate()["model"]

    return measure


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


def test_other_names_and_labels_reuse_the_rows(measure, passes, tmp_path):
    assert measure(["clean"]).metrics["clean/top1"] == 1
    (tmp_path / "photos/red/0.jpg").rename(tmp_path / "photos/blue/was red.jpg")
    passes.clear()
    assert measure(["clean"]).metrics["clean/top1"] == pytest.approx(11 / 12)
    assert not passes


@settings(max_examples=15, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.lists(st.integers(0, 35), max_size=12), min_size=2, max_size=3))
def test_any_choice_of_cells_reuses_any_other(evaluator_of, model, tmp_path, choices):
    def new(cache):
        return evaluator_of({"model": model()}, NOISE[:1] + NOISE[3:], cache=tmp_path / cache)

    shutil.rmtree(tmp_path / "partly", ignore_errors=True)
    cells, whole = list(new("whole").cells("model")), new("whole").evaluate()["model"].predictions
    rows, seen = whole.to_pylist(), set()
    for choice in choices:
        chosen, partly = [cells[at] for at in choice], new("partly")
        assert partly.measure({"model": chosen})["model"].to_pylist() == [
            row
            for cell in chosen
            for row in rows
            if (row["image"], row["condition"]) == (cell.image.name, cell.condition.name)
        ]
        fresh = shards.cost(cells[at].condition for at in set(choice) - seen)
        assert partly.passes_needed - partly.passes_cached == fresh
        seen |= set(choice)


def test_noise_is_made_once_for_all_the_models(evaluator_of, model, measure, tmp_path, monkeypatch):
    preprocess = model().info.preprocess.model_copy(update={"size": (32, 32), "crop": 0.5})
    changes = {"candidate": (2.0, None), "baseline": (-1.0, {"preprocess": preprocess})}
    made, corrupt = [], corruption.corrupt_canvas
    monkeypatch.setattr(corruption, "corrupt_canvas", lambda *a: made.append(1) or corrupt(*a))
    together = evaluator_of({role: model(*own) for role, own in changes.items()}).evaluate()
    assert len(made) == 12 * 2
    for role, (scale, change) in changes.items():
        assert together[role] == measure(scale=scale, change=change, cache=tmp_path / role)


def test_one_model_in_two_roles_is_measured_once(evaluator_of, model, passes):
    results = evaluator_of({"candidate": model(), "baseline": model()}, ["clean"]).evaluate()
    assert results["candidate"] == results["baseline"]
    assert sum(passes) == 12


def test_an_attack_is_measured_again_under_another_label(measure, passes, tmp_path):
    attack = "attack: {names: [square_linf], budgets: {tiny: {linf: 1/255}}, queries: 2}"
    suite = str(write(tmp_path / "s.yaml", attack))
    assert measure((), suite=suite).metrics["attack/square_linf/tiny/top1"] == 1
    (tmp_path / "photos/red/0.jpg").rename(tmp_path / "photos/blue/was red.jpg")
    passes.clear()
    relabelled = measure((), suite=suite)
    assert passes
    assert relabelled == measure((), suite=suite, cache=tmp_path / "empty")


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
    assert measured() == 1
    monkeypatch.setattr(evaluator, "family_version", lambda family: "newer")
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
    monkeypatch.setattr(
        families, "decode_pillow", lambda data, colour: decoded.append(data) or decode(data, colour)
    )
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
    def failing(content, background):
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
