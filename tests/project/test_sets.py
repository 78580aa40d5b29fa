"""Shifted sets and released noise, on an ONNX file that picks the strongest channel."""

from io import BytesIO

import av
import numpy as np
import pytest

import robustgate
from tests.support import encode, refused, write, write_colour_onnx, write_photos

CARD = """
source: onnx:colour.onnx
classes: [red, green, blue]
preprocess: {size: 32, crop: 1, interpolation: bilinear}
"""
RED, GREEN, BLUE = (200, 0, 0), (0, 200, 0), (0, 0, 200)


def flat(colour):
    return np.full((64, 64, 3), colour, np.uint8)


def video(colours):
    with av.open(file := BytesIO(), "w", format="mp4") as container:
        stream = container.add_stream("libx264", rate=30, width=64, height=64)
        for colour in colours:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(flat(colour), format="rgb24")))
        container.mux(stream.encode())
    return file.getvalue()


@pytest.fixture
def evaluate(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_photos(tmp_path / "photos", per_class=2)
    write_colour_onnx(tmp_path / "colour.onnx", 10.0)
    write(tmp_path / "card.yaml", CARD)
    write(tmp_path / "policy.yaml", "checks: [{metric: clean/top1, min: 0.5}]")

    def evaluate(suite, data="photos", **options):
        path = write(tmp_path / "suite.yaml", suite)
        return robustgate.evaluate("card.yaml", data, suite=path, **options)

    return evaluate


def test_a_published_set_restricts_the_logits_and_ones_own_does_not(evaluate, tmp_path):
    # Blue is the strongest channel, but the set has no blue class.
    write(tmp_path / "set/red/0.jpg", encode(flat((102, 51, 255))))
    write(tmp_path / "set/green/0.jpg", encode(flat((51, 102, 255))))
    results = evaluate("dataset: {sources: {a: 'imagenet_a:set', own: set}, images: 1}")
    assert (results.metrics["dataset/a/top1"], results.metrics["dataset/own/top1"]) == (1, 0)
    row = results.predictions.to_pylist()[6]
    # Both classes count, although the subset has a photo of only one.
    assert sorted(row["top5"]) == [0, 1]
    assert row["confidence"] == pytest.approx(1 / (1 + np.exp(-2)), abs=1e-4)
    assert "has 2 classes here" in robustgate.gate(results, None, "policy.yaml").notes[0]


def test_outliers_are_ranked_against_clean_photos_of_the_same_classes(evaluate, tmp_path):
    write(tmp_path / "set/red/0.jpg", encode(flat((90, 90, 255))))  # unsure, once blue is out
    write(tmp_path / "set/green/0.jpg", encode(flat((255, 0, 0))))  # surer than any clean photo
    suite = "dataset: {sources: {imagenet_o: set}}"
    results = evaluate(suite)
    assert results.predictions["label"].null_count == 2
    assert {
        k.split("/")[2]: v for k, v in results.metrics.items() if k[:7] == "dataset"
    } == pytest.approx({"aupr": (1 + 2 / 6) / 2, "chance_aupr": 2 / 6, "auroc": 0.5, "fpr95": 1})
    write(tmp_path / "blues/blue/0.jpg", encode(flat(BLUE)))
    with refused("clean photos of its own classes"):
        evaluate(suite, "blues")


def test_other_shifted_photos_cannot_be_compared(evaluate, tmp_path):
    suite = "dataset: {sources: {night: night}}"
    write_photos(tmp_path / "night", per_class=1, seed=1)
    before = evaluate(suite)
    write_photos(tmp_path / "night", per_class=1, seed=2)
    with refused("photos or labels for dataset/night differ"):
        robustgate.gate(evaluate(suite), before, "policy.yaml")


def test_released_corruptions_are_read_labelled_and_kept_apart(evaluate, tmp_path):
    framed = flat(RED)
    framed[8:-8, 8:-8] = (0, 100, 0)  # green if it were cropped again
    for severity, pixels in ((1, framed), (2, flat(BLUE))):
        for number in range(3):
            write(tmp_path / f"c/fog/{severity}/red/{number}.JPEG", encode(pixels + number))
    suite = "corruption: {names: [fog], severities: [1, 2]%s}"
    released = evaluate(suite % ", source: 'imagenet_c:c'", images=2)
    assert [released.metrics[f"corruption/fog/{s}/top1"] for s in (1, 2)] == [1, 0]
    scores = released.scores("corruption/top1")
    assert scores[~np.isnan(scores)].tolist() == [0.5, 0.5]
    assert "released files" in " ".join(robustgate.gate(released, None, "policy.yaml").notes)
    with refused("conditions differ"):
        robustgate.gate(released, evaluate(suite % "", images=2), "policy.yaml")
    (tmp_path / "c/fog/2/red/1.JPEG").unlink()
    with refused("fog/2/red/1.JPEG: No such file"):
        evaluate(suite % ", source: 'imagenet_c:c'")


def test_released_sequences_are_read_from_mp4(evaluate, tmp_path):
    content = video([RED, RED, GREEN, GREEN, GREEN])
    for name in ("tilt", "shot_noise"):
        write(tmp_path / f"p/{name}/red/0.mp4", content)
    suite = "perturbation: {names: [tilt, shot_noise], source: 'imagenet_p:p'}"
    metrics = evaluate(suite).metrics
    assert [metrics[f"perturbation/{n}/flip_rate"] for n in ("tilt", "shot_noise")] == [0.25, 0.75]
    write(tmp_path / "p/tilt/red/0.mp4", content[: len(content) // 2])
    with refused("tilt/red/0.mp4", "not a whole MP4"):
        evaluate(suite)
