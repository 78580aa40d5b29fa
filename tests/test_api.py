"""`robustgate.evaluate`, from a card to results."""

import csv
import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest
import timm
import torch
from PIL import Image

import robustgate
from robustgate.data.sources import open_source
from robustgate.evaluation import forward_passes
from robustgate.models import model as model_module
from robustgate.results.caveats import caveats
from robustgate.storage.files import cache_home
from tests.support import edit, refused, write


def evaluate(folder, card="good.yaml", **options):
    options = {"suite": folder / "suite.yaml", "device": "cpu"} | options
    return robustgate.evaluate(folder / card, folder / "photos", **options)


@pytest.fixture
def copy(tiny, tmp_path):
    return shutil.copytree(tiny, tmp_path / "copy")


def outside_attacks(results):
    rows = results.predictions.to_pylist()
    return [row for row in rows if not row["condition"].startswith("attack")]


def test_noise_hurts_a_good_model(tiny, tmp_path):
    results = evaluate(tiny, out=tmp_path)
    assert len(results.predictions) == 18 * (1 + 4 + 3 + 4) + 2 * 41
    assert results.metrics["clean/top1"] == 1
    assert results.metrics["attack/worst/small/top1"] > 0.8
    assert results.metrics["attack/pgd_linf/large/top1"] < 0.2
    assert robustgate.Results.load(tmp_path) == results


@pytest.mark.slow
def test_a_rerun_is_identical_and_batching_affects_only_attacks(tiny):
    first = evaluate(tiny)
    assert evaluate(tiny, cache=False) == first
    rebatched = evaluate(tiny, cache=False, batch_size=1, workers=5)
    assert outside_attacks(rebatched) == outside_attacks(first)


def test_no_cache_leaves_nothing_behind(tiny, tmp_path, monkeypatch):
    monkeypatch.setenv("ROBUSTGATE_CACHE", str(tmp_path / "cache"))
    evaluate(tiny, only="clean", cache=False)
    assert not (tmp_path / "cache").exists()


def test_the_torch_runtime_agrees_and_is_recorded(tiny):
    onnx, eager = (evaluate(tiny, only="system/*", runtime=name) for name in ("onnx", "torch"))
    assert eager.provenance.runtime == "torch"
    assert eager.predictions["top5"] == onnx.predictions["top5"]


@pytest.mark.parametrize("runtime", ["onnx", "torch"])
def test_half_precision_is_close_recorded_and_cached_apart(tiny, runtime):
    only = ("system/*", "attack/pgd_linf/*")
    full, half = (
        evaluate(tiny, only=only, runtime=runtime, precision=p) for p in ("float32", "float16")
    )
    ours, theirs = (np.array([r["confidence"] for r in outside_attacks(x)]) for x in (half, full))
    assert 0 < np.abs(ours - theirs).max() < 0.01
    assert half.metrics == pytest.approx(full.metrics, abs=0.06)
    assert (full.provenance.precision, half.provenance.precision) == ("float32", "float16")
    assert ["float16" in " ".join(caveats(results)) for results in (full, half)] == [False, True]


def test_feeding_through_the_device_gives_the_same_table(tiny, tmp_path, monkeypatch):
    expected = evaluate(tiny)
    shutil.copytree(cache_home() / "onnx", tmp_path / "onnx")
    monkeypatch.setenv("ROBUSTGATE_CACHE", str(tmp_path))
    monkeypatch.setattr(forward_passes, "_UPLOADED", {"cpu"})
    assert evaluate(tiny) == expected


def test_a_budget_of_zero_gives_the_clean_result(copy):
    write(copy / "suite.yaml", "attack: {names: [fgsm, pgd_linf], budgets: {zero: {linf: 0}}}")
    table = evaluate(copy, "bad.yaml").predictions.to_pylist()
    assert len(table) == 3 * 18
    assert len({(row["image"], row["prediction"], row["confidence"]) for row in table}) == 18


def test_the_fingerprint_covers_preprocessing_but_not_names(copy):
    def fingerprint():
        return evaluate(copy, only="clean").provenance.model.fingerprint

    first = fingerprint()
    edit(copy / "good.yaml", "source", "name: renamed\nsource")
    assert fingerprint() == first
    edit(copy / "good.yaml", "size: 32", "size: 32, interpolation: nearest")
    assert fingerprint() != first


@pytest.mark.slow
def test_an_export_is_reused_unless_it_is_damaged(tiny, tmp_path, monkeypatch):
    monkeypatch.setenv("ROBUSTGATE_CACHE", str(tmp_path))
    exports, export = [], model_module._export
    monkeypatch.setattr(model_module, "_export", lambda *given: exports.append(export(*given)))
    first = evaluate(tiny, only="clean")
    evaluate(tiny, only="clean")
    assert len(exports) == 1
    write(next(tmp_path.glob("onnx/*.onnx")), "damaged")
    assert evaluate(tiny, only="clean") == first
    assert len(exports) == 2


def test_bad_options_are_named(tiny):
    with refused("batch_size is 0"):
        evaluate(tiny, batch_size=0)
    with refused("device is 'gpu'"):
        evaluate(tiny, device="gpu")


def test_resnet18_predicts_as_timm_does_photo_by_photo():
    """The published weights, through our decoding, resizing, export and runtime."""
    results = robustgate.evaluate("timm:resnet18.a1_in1k", "sample", only="clean", device="cpu")
    network = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(network))
    rows = results.predictions.to_pylist()
    images = torch.stack(
        [transform(Image.open(open_source("sample").files.root / r["image"])) for r in rows]
    )
    with torch.no_grad():
        best = network(images).softmax(dim=1).topk(5)
    assert [row["top5"] for row in rows] == best.indices.tolist()
    assert [row["confidence"] for row in rows] == pytest.approx(
        best.values[:, 0].tolist(), abs=1e-4
    )


def test_resnet18_under_corruption_predicts_as_with_the_original_generator(test_data, tmp_path):
    """Corruptions without randomness, so this also checks the canvas and the JPEG step."""
    with (test_data / "data/photo-credits.csv").open(encoding="utf-8") as file:
        paths = [row["path"] for row in csv.DictReader(file)][:40]
    for path in paths:
        write(tmp_path / path, (test_data / "data/photos" / path).read_bytes())
    only = [f"corruption/{name}/3" for name in ("pixelate", "contrast", "zoom_blur")]
    results = robustgate.evaluate("timm:resnet18.a1_in1k", tmp_path, suite="full", only=only)
    expected = {
        (row["path"], f"corruption/{row['corruption']}/{row['severity']}"): row["resnet18"]
        for row in pq.read_table(test_data / "reference/paired-outcomes.parquet").to_pylist()
    }
    rows = results.predictions.to_pylist()[40:]
    agree = [row["prediction"] == expected[row["image"], row["condition"]] for row in rows]
    assert len(agree) == 120
    assert np.mean(agree) >= 0.98


@pytest.mark.parametrize(
    "fault", [{"suite": "missing.yaml"}, {"card": "missing.yaml"}, {"images": 0}, {"device": "gpu"}]
)
def test_a_failed_run_leaves_no_earlier_results_to_pass(tiny, tmp_path, fault):
    evaluate(tiny, only="clean", out=tmp_path)
    notes = write(tmp_path / "notes.txt", "mine")
    with refused():
        evaluate(tiny, only="clean", out=tmp_path, **fault)
    assert list(tmp_path.iterdir()) == [notes]


def test_a_setting_that_does_not_exist_is_named(tiny):
    with refused("unknown key 'batchsize'", "batch_size"):
        evaluate(tiny, batchsize=4)


def test_a_policy_must_be_a_file(tiny):
    with refused("policy is a dict", "YAML file"):
        robustgate.gate(evaluate(tiny, only="clean"), None, {"checks": []})
