"""Models that give NaN, ties, random logits or logits that depend on the batch."""

from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from onnxruntime.quantization import quantize_dynamic
from torch import nn

import robustgate
from robustgate.models.predictor import Predictor
from robustgate.results.caveats import caveats
from tests.support import COLOURS, encode, refused, write

PREPROCESS = {"size": 32, "crop": 1, "interpolation": "bilinear"}
CARD = "classes: [red, green, blue]\npreprocess: {size: 32, crop: 1, interpolation: bilinear}\n"
NOISE = "corruption: {names: [impulse_noise], severities: [5]}"
SQUARE = "attack: {names: [square_linf], budgets: {large: {linf: 30/255}}, queries: 50}"
# NaN where an image has a value over the limit. The photos' greatest is 153, or 0.6.
NAN_ABOVE = """
    most = ReduceMax<axes = [1, 2, 3]>(images)
    room = Sub(limit, most)
    root = Sqrt(room)
    column = Flatten(root)
    logits = Add(means, column)
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """Photo N of a class is a flat grey of 100 + N, and 50 more in its class's channel."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ROBUSTGATE_CACHE", str(tmp_path / "cache"))
    for channel, name in enumerate(COLOURS):
        for number in range(4):
            pixels = np.full((32, 32, 3), 100 + number, np.uint8)
            pixels[..., channel] += 50
            write(tmp_path / f"photos/{name}/{number}.png", encode(pixels))


def onnx_card(steps, constants="float limit = {0}", batch="batch", name="model"):
    """`steps` make the logits from the channel means."""
    graph = f"""
        <ir_version: 8, opset_import: ["" : 17]>
        colour (float[{batch}, 3, 32, 32] images) => (float[{batch}, 3] logits) <{constants}>
        {{
            pooled = GlobalAveragePool(images)
            means = Flatten(pooled)
            {steps}
        }}
    """
    onnx.save(onnx.parser.parse_model(graph), f"{name}.onnx")
    return write(Path(f"{name}.yaml"), f"source: onnx:{name}.onnx\n{CARD}")


def evaluate(model, suite="", **options):
    write(Path("suite.yaml"), f"canvas: 32\n{suite}")
    if isinstance(model, nn.Module):
        options |= {"classes": COLOURS, "preprocess": PREPROCESS}
    return robustgate.evaluate(model, "photos", suite="suite.yaml", device="cpu", **options)


def cached_rows():
    return list(Path("cache").rglob("*.parquet"))


class Colour(nn.Module):
    def __init__(self, then):
        super().__init__()
        self.then = then

    def forward(self, images):
        return self.then(images.mean(dim=(2, 3)), images)


@pytest.mark.parametrize("last", ["Sqrt(room)", "Div(room, zero)", "Log(zero)"])
def test_logits_that_are_not_finite_are_refused_and_not_cached(last):
    steps = NAN_ABOVE.replace("Sqrt(room)", last)
    with refused("onnx:model.onnx gives NaN or infinite logits", ".png of photos (clean)"):
        evaluate(onnx_card(steps, "float limit = {0}, float[1, 1] zero = {0}"))
    assert not cached_rows()


@pytest.mark.parametrize("batch_size", [1, 5, 64])
def test_the_one_photo_that_gets_nan_is_named(batch_size):
    write(Path("photos/green/glare.png"), encode(np.full((32, 32, 3), 250, np.uint8)))
    with refused("first on green/glare.png"):
        evaluate(onnx_card(NAN_ABOVE, "float limit = {0.9}"), batch_size=batch_size)


def test_nan_under_noise_alone_names_the_condition():
    card = onnx_card(NAN_ABOVE, "float limit = {0.9}")
    assert evaluate(card).metrics["clean/top1"] == 1
    with refused("NaN", ".png of photos (corruption/impulse_noise/5)"):
        evaluate(card, NOISE)


def test_nan_under_attack_alone_names_the_photo_and_the_attack():
    pixels = np.full((32, 32, 3), (100, 100, 220), np.uint8)
    write(Path("photos/blue/bright.png"), encode(pixels))
    for _ in range(2):
        with refused("NaN", "first on blue/bright.png of photos (attack/square_linf)"):
            evaluate(onnx_card(NAN_ABOVE, "float limit = {0.9}"), SQUARE)


def test_a_gradient_that_is_nan_only_away_from_the_photo_is_refused():
    def steps(means, images):
        rough = images.std(dim=(2, 3), correction=0).amax(dim=1, keepdim=True) > 0.01
        return means + torch.where(rough, 0, (means[:, :1] - 2 * rough).sqrt())

    attack = "attack: {names: [autoattack_linf], budgets: {small: {linf: 8/255}}}"
    with refused("live:Colour has a NaN or infinite gradient", "(attack/autoattack_linf)"):
        evaluate(Colour(steps), attack)


@pytest.mark.parametrize(
    ("steps", "constants"),
    [
        ("logits = Dropout(means, ratio, on)", "float ratio = {0.5}, bool on = {1}"),
        ("logits = Dropout<seed = 1>(means, ratio, on)", "float ratio = {0.01}, bool on = {1}"),
        (
            "noise = RandomNormalLike<scale = 0.001>(means) logits = Add(means, noise)",
            "float limit = {0}",
        ),
    ],
)
def test_a_random_file_is_refused(steps, constants):
    with refused("onnx:model.onnx gives random logits", ".png of photos (clean)"):
        evaluate(onnx_card(steps, constants))
    assert not cached_rows()


@pytest.mark.parametrize(("ratio", "on"), [(0.5, 0), (0, 1)])
def test_a_dropout_that_drops_nothing_is_measured(ratio, on):
    constants = f"float ratio = {{{ratio}}}, bool on = {{{on}}}"
    card = onnx_card("logits = Dropout(means, ratio, on)", constants)
    assert evaluate(card).metrics["clean/top1"] == 1


CENTRED = "mean = ReduceMean<axes = [0]>(means) logits = Sub(means, mean)"


@pytest.mark.parametrize(
    "steps",
    [
        CENTRED,
        "logits = Softmax<axis = 0>(means)",
        "most = ReduceMax(images) flat = Flatten(most) logits = Div(means, flat)",
        "size = Shape<end = 1>(means) count = Cast<to = 1>(size) logits = Add(means, count)",
    ],
)
@pytest.mark.parametrize("batch_size", [1, 64])
def test_a_file_that_mixes_its_batch_is_refused_at_any_batch_size(steps, batch_size):
    with refused("depend on the other images in the batch", ".png of photos (clean)"):
        evaluate(onnx_card(steps), batch_size=batch_size)
    assert not cached_rows()


def test_a_fixed_batch_is_probed_too():
    assert evaluate(onnx_card("logits = Identity(means)", batch=2)).metrics["clean/top1"] == 1
    with refused("depend on the other images"):
        evaluate(onnx_card(CENTRED, batch=2))


def quantised_card(steps, batch="batch"):
    head = "float[3, 3] head = {9, 0, 0, 0, 9, 0, 0, 0, 9}"
    card = onnx_card(f"scores = MatMul(means, head) {steps}", head, batch)
    quantize_dynamic("model.onnx", "model.onnx")
    return card


@pytest.mark.parametrize("batch", ["batch", 2])
def test_a_dynamically_quantised_file_gives_each_photo_the_answer_that_it_gets_alone(batch):
    write(Path("photos/red/dark.png"), encode(np.full((32, 32, 3), (9, 8, 8), np.uint8)))
    card = quantised_card("logits = Identity(scores)", batch)
    together = evaluate(card, batch_size=13)
    assert together.metrics["clean/top1"] == 1
    assert together.predictions == evaluate(card, batch_size=1, cache=False).predictions


def test_dynamic_quantisation_excuses_no_other_mixing():
    with refused("depend on the other images"):
        evaluate(quantised_card(CENTRED.replace("means", "scores")))


def test_a_file_that_was_traced_for_one_image_is_given_one_at_a_time():
    card = onnx_card("logits = Reshape(means, row)", "int64[2] row = {1, 3}")
    assert evaluate(card).metrics["clean/top1"] == 1


class AlwaysTraining(nn.Sequential):
    def train(self, mode=True):
        super().train(True)


def pooled(*layers, kind=nn.Sequential):
    return kind(nn.AdaptiveAvgPool2d(1), nn.Flatten(), *layers)


@pytest.mark.parametrize(
    ("module", "fault"),
    [
        (Colour(lambda means, _: nn.functional.dropout(means)), "random logits"),
        (pooled(nn.Dropout(), kind=AlwaysTraining), "random logits"),
        (pooled(nn.BatchNorm1d(3), kind=AlwaysTraining), "depend on the other images"),
        (pooled(nn.BatchNorm1d(3, track_running_stats=False)), "depend on the other images"),
        (Colour(lambda means, _: means.softmax(dim=0)), "depend on the other images"),
    ],
)
def test_a_module_is_refused_before_its_export(module, fault):
    with refused("live:", fault, "first on the sample photo imagenet_"):
        evaluate(module, runtime="torch")


def test_a_module_that_is_only_in_training_mode_is_measured_as_it_would_ship():
    module = pooled(nn.BatchNorm1d(3), nn.Dropout()).train()
    assert evaluate(module, runtime="torch").metrics["clean/top1"] == 1


def test_a_factory_is_refused_by_name():
    code = "from torch import nn\n\ndef build():\n    return nn.Sequential({})\n"
    layers = "nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.BatchNorm1d(3, track_running_stats=False)"
    write(Path("batch_statistics.py"), code.format(layers))
    with refused("python:batch_statistics:build", "depend on the other images"):
        evaluate(write(Path("card.yaml"), f"source: python:batch_statistics:build\n{CARD}"))


def test_the_probe_is_a_few_passes_and_a_cached_repeat_has_none(monkeypatch):
    sizes, score = [], Predictor._score_together
    monkeypatch.setattr(
        Predictor, "_score_together", lambda self, x: sizes.append(len(x)) or score(self, x)
    )
    card = onnx_card("logits = Identity(means)")
    evaluate(card, NOISE, batch_size=8)
    assert sum(sizes) == 2 * 12 + 19
    sizes.clear()
    evaluate(card, NOISE)
    assert not sizes


@pytest.mark.parametrize(
    ("logits", "best", "top5"),
    [
        ([7, 6, 5, 4, 3, 2, 2], 0, [0, 1, 2, 3, 4]),
        ([7, 7, 5, 4, 3, 2, 1], None, [0, 1, 2, 3, 4]),
        ([7, 6, 5, 3, 3, 3, 1], 0, [0, 1, 2, None, None]),
        ([0, 0, 1, 0, 0, 0, 0], 2, [2, None, None, None, None]),
        ([5, 5, 5, 5, 5, 5, 5], None, [None] * 5),
        ([5, 5, 5], None, [0, 1, 2]),
    ],
)
def test_no_class_gets_a_place_by_coming_first(logits, best, top5):
    (answer,) = Predictor.rank(np.float32([logits]))
    assert (answer.best, answer.top5) == (best, top5)


def test_among_many_ties_a_class_has_a_place_only_if_it_beats_the_sixth():
    logits = np.random.default_rng(0).integers(0, 30, (200, 40)).astype(np.float32)
    for row, answer in zip(logits, Predictor.rank(logits), strict=True):
        order = np.argsort(-row, kind="stable")
        assert answer.top5 == [own if row[own] > row[order[5]] else None for own in order[:5]]
        assert answer.tied == (row[order[0]] == row[order[1]])


def test_a_tie_is_wrong_in_either_order_of_classes_and_is_reported():
    """Red and green get one score, the greater of the two."""
    steps = "swapped = Gather<axis = 1>(means, order) logits = Max(means, swapped)"
    results = evaluate(onnx_card(steps, "int64[3] order = {1, 0, 2}"))
    assert results.metrics["clean/top1"] == pytest.approx(1 / 3)
    assert results.to_dataframe()["right"].sum() == 4
    assert "are tied on 8 of 12 images, first on " in " ".join(caveats(results))
    assert "could not read" not in " ".join(caveats(results))


def test_an_attack_that_reaches_a_tie_has_won_whatever_the_label():
    """Any stripes make all the logits zero."""
    steps = """
        most = GlobalMaxPool(images) peaks = Flatten(most) gaps = Sub(peaks, means)
        gap = ReduceMax<axes = [1]>(gaps) is_flat = Less(gap, limit) flat = Cast<to = 1>(is_flat)
        logits = Mul(means, flat)
    """
    results = evaluate(onnx_card(steps, "float limit = {0.001}"), SQUARE.replace("30/", "4/"))
    assert results.metrics["clean/top1"] == 1
    assert results.metrics["attack/square_linf/large/top1"] == 0
