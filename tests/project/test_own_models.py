"""Live modules, twins and orders of classes, from `evaluate` to a verdict."""

import copy

import pytest
import timm
import torch
from safetensors.torch import load_file
from torch import nn
from torch.nn.utils import prune

import robustgate
from robustgate.evaluation.executors import local
from robustgate.results.masking import masking_findings
from tests.project.support import PARAMS, write_model, write_policy
from tests.project.support import run as command
from tests.support import COLOURS, edit, refused, write, write_colour_onnx, write_photos

PREPROCESS = {"size": 32, "crop": 1, "interpolation": "bilinear"}
SUITE = """
corruption: {names: [gaussian_noise], severities: [5]}
perturbation: {names: [translate], images: 2}
system: {decoders: [pillow], resizers: [opencv-nearest]}
attack: {names: [pgd_linf], budgets: {small: {linf: 1/255}, large: {linf: 30/255}}, steps: 5}
"""
FACTORIES = """
import torch

class Colour(torch.nn.Module):
    def __init__(self, order):
        super().__init__()
        self.order = order

    def forward(self, images):
        return 30 * images.mean(dim=(2, 3))[:, self.order]

def rgb(): return Colour([0, 1, 2])
def brg(): return Colour([2, 0, 1])
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_photos(tmp_path / "photos", per_class=4)
    write(tmp_path / "suite.yaml", SUITE)
    write(tmp_path / "colours.py", FACTORIES)
    write_colour_onnx(tmp_path / "colour.onnx", 30.0)
    for name, classes in (("rgb", "red, green, blue"), ("brg", "blue, red, green")):
        text = f"source: python:colours:{name}\nclasses: [{classes}]\npreprocess: {PREPROCESS}"
        write(tmp_path / f"{name}.yaml", text)
    write(tmp_path / "onnx.yaml", "source: onnx:colour.onnx\ntwin: rgb.yaml\n")
    return tmp_path


def evaluate(model, **options):
    return robustgate.evaluate(model, "photos", suite="suite.yaml", device="cpu", **options)


def gate(folder, candidate, baseline, *metrics):
    checks = ", ".join(f"{{metric: '{metric}', max_drop: 40%}}" for metric in metrics)
    return robustgate.gate(
        candidate, baseline, write(folder / "policy.yaml", f"checks: [{checks}]")
    )


def linear(weights, *ending):
    head = nn.Linear(3, len(weights), bias=False)
    head.weight.data = 30 * torch.tensor(weights, dtype=torch.float32)
    return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), head, *ending)


def test_a_twin_lends_gradients_and_the_order_of_classes_does_not_count(folder):
    shipped, reordered = evaluate("onnx.yaml"), evaluate("brg.yaml")
    assert shipped.metrics == pytest.approx(reordered.metrics)
    assert [shipped.metrics[f"attack/worst/{level}/top1"] for level in ("small", "large")] == [1, 0]
    verdict = gate(folder, shipped, reordered, "clean/top1", "corruption/top1", "attack/*/*/top1")
    assert verdict.passed
    assert all(finding.candidate == finding.baseline for finding in verdict.findings)
    assert "gradients from its twin, python:colours:rgb" in " ".join(verdict.notes)


def test_labels_that_are_indices_cannot_serve_two_orders_of_classes(folder):
    for index, colour in enumerate(COLOURS):
        (folder / "photos" / colour).rename(folder / "photos" / str(index))
    shipped, reordered = (evaluate(card, only="clean") for card in ("onnx.yaml", "brg.yaml"))
    with refused("labels are indices", "Label the photos by name"):
        gate(folder, shipped, reordered, "clean/top1")
    params = PARAMS.replace("new.yaml", "onnx.yaml").replace("old.yaml", "brg.yaml")
    write(folder / "params.yaml", params)
    checked = command("check")
    assert (checked.exit_code, "labels are indices" in checked.stderr) == (2, True)


def test_a_title_among_the_classes_is_named(folder):
    write(folder / "names.txt", "Our classes\nred\ngreen\nblue\n")
    for card in (write_model(folder, "bare"), folder / "rgb.yaml"):
        edit(card, "classes: .*", "classes: names.txt")
        with refused("If 'Our classes' is a title, remove it"):
            evaluate(card, only="clean")


def test_a_twin_must_be_the_same_model(folder):
    attacks = {"only": "attack/*/small"}
    evaluate("onnx.yaml", **attacks)
    edit(folder / "rgb.yaml", "colours:rgb", "colours:brg")
    with refused("does not behave like its twin python:colours:brg"):
        evaluate("onnx.yaml", **attacks)
    for twin, message in [
        ("brg.yaml\nclasses: [red, green, blue]", "same list, in the same order"),
        ("onnx.yaml", "no gradients to lend"),
    ]:
        with refused(message):
            evaluate(write(folder / "onnx.yaml", f"source: onnx:colour.onnx\ntwin: {twin}"))


@pytest.mark.slow
def test_a_live_module_is_left_as_it_was_and_measured_again_once_trained(monkeypatch):
    module = linear([[1, 0, 0], [0, 1, 0], [0, 0, 1]], nn.BatchNorm1d(3), nn.Dropout(0.9))
    prune.identity(module[2], "weight")
    state, draws = copy.deepcopy(module.state_dict()), torch.get_rng_state()
    options = {"classes": COLOURS, "preprocess": PREPROCESS, "only": "attack/*/large"}
    first = evaluate(nn.DataParallel(module), **options)
    assert (first.metrics["clean/top1"], first.metrics["attack/pgd_linf/large/top1"]) == (1, 0)
    torch.testing.assert_close(module.state_dict(), state, rtol=0, atol=0)
    assert all(layer.training for layer in module.modules())
    assert all(p.requires_grad and p.grad is None for p in module.parameters())
    assert torch.get_rng_state().equal(draws)

    with monkeypatch.context() as patch:
        patch.delattr(local.LocalExecutor, "run")
        assert evaluate(module, **options) == first
    module[3].weight.data *= -1
    assert evaluate(module, **options).metrics["clean/top1"] == 0


def test_a_live_timm_module_knows_its_preprocessing(tiny):
    module = timm.create_model("test_resnet", num_classes=3)
    module.load_state_dict(load_file(tiny / "good.safetensors"))
    live = evaluate(module, classes=list(COLOURS), preprocess={"size": 32}, only="clean")
    assert live.provenance.model.title == "live:test_resnet"
    assert live.predictions == evaluate(tiny / "good.yaml", only="clean").predictions


def test_one_sigmoid_output_and_an_input_that_is_not_square_under_every_family(folder):
    for photo in (folder / "photos/green").iterdir():
        photo.unlink()
    module, shape = linear([[1, 0, -1]], nn.Sigmoid()), PREPROCESS | {"size": (24, 40)}
    results = evaluate(module, classes=["blue", "red"], preprocess=shape)
    assert {results.metrics[f"{name}/top1"] for name in ("clean", "corruption", "system")} == {1}
    assert (results.metrics["attack/worst/large/top1"], masking_findings(results)) == (0, [])
    assert "clean/top5 is always 100%" in " ".join(
        gate(folder, results, results, "clean/top1").notes
    )


def test_one_input_channel(folder):
    body = nn.Sequential(nn.Conv2d(1, 3, 32), nn.Flatten())
    body[0].weight.data, body[0].bias.data = torch.zeros(3, 1, 32, 32), torch.tensor([0, 0.5, -1])
    body[0].weight.data[0] = 1 / 32**2  # the first class where the photo is lighter than mid-grey
    results = evaluate(body, classes=COLOURS, preprocess=PREPROCESS, only="attack/*/large")
    assert set(results.predictions["prediction"].to_pylist()) == {0, 1}
    assert results.metrics["attack/pgd_linf/large/top1"] == 0 < results.metrics["clean/top1"]


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (nn.Flatten(), {}, "Give size, crop, interpolation, such as preprocess="),
        (nn.Flatten(), {"preprocess": {"sise": 32}}, "Did you mean 'size'?"),
        (nn.Linear(5, 3), {"classes": COLOURS, "preprocess": PREPROCESS}, "fails on an input"),
        ({"weight": 1}, {}, "The model is a dict"),
        ("rgb.yaml", {"classes": COLOURS}, "put them in a card"),
    ],
)
def test_a_live_module_that_cannot_be_used(model, options, message):
    with refused(message):
        evaluate(model, **options)


def test_unreadable_photos_are_skipped_only_on_request(folder):
    write(folder / "photos/red/empty.jpg", b"")
    with refused("empty.jpg"):
        evaluate("onnx.yaml", only="clean")
    data = evaluate("onnx.yaml", only="clean", skip_unreadable=True).provenance.data
    assert (data.images, [file.path for file in data.skipped]) == (12, ["red/empty.jpg"])


def test_the_command_skips_for_both_models_alike_and_the_reports_count_it(folder):
    write(folder / "photos/red/empty.jpg", b"")
    write(folder / "photos/blue/page.jpg", "<html>")
    write_policy(folder, {"metric": "clean/top1", "max_drop": "40%"})
    for name, scale in (("new", 2.0), ("old", 1.0)):
        card = write_model(folder, name, scale=scale)
        line = ["evaluate", card, "--data", "photos", "--only", "clean", "--out", name]
        stopped = command(*line)
        assert (stopped.exit_code, (folder / name).exists()) == (2, False)
        assert all(part in stopped.stderr for part in ("empty.jpg", "page.jpg", "--skip-unread"))
        assert "Skipped 2 unreadable files" in command(*line, "--skip-unreadable").stdout
    assert command("gate", "new", "old", "--policy", "policy.yaml", "--out", "out").exit_code == 0
    for report in ("verdict.json", "report.md", "report.html"):
        assert "Skipped 2 unreadable files" in (folder / "out" / report).read_text()


@pytest.mark.parametrize("change", [{"interpolation": "nearest"}, {"mean": [0, 1, 1]}])
def test_the_same_weights_prepared_otherwise_are_really_compared(folder, change):
    plain = write_model(folder, "plain")
    other = write(folder / "other.yaml", plain.read_text())
    edit(other, "preprocess: .*", f"preprocess: {PREPROCESS | change}")
    new, old = (evaluate(card, only="clean") for card in (other, plain))
    assert new.provenance.model.weights_sha256 == old.provenance.model.weights_sha256
    write_policy(folder, {"metric": "clean/top1", "max_drop": "1%"})
    assert robustgate.gate(old, old, "policy.yaml").passed
    outcome = "regressed" if "mean" in change else "inconclusive"
    assert robustgate.gate(new, old, "policy.yaml").outcome == outcome
