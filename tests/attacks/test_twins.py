"""A twin must respond to perturbations as its file does. The models are linear."""

import numpy as np
import onnx
import pytest
from onnxruntime import quantization
from onnxruntime.transformers.float16 import convert_float_to_float16
from safetensors.numpy import save_file

import robustgate
from robustgate.models.bundle import write_bundle
from robustgate.models.model import load_model
from robustgate.models.preprocess import to_batch
from tests.models.support import PREPROCESS
from tests.support import refused, tinted, write, write_photos

FACTORY = """
from torch import nn
build = lambda: nn.Sequential(nn.Flatten(), nn.Linear(3 * 32 * 32, 3, bias=False))
"""
SUITE = "attack: {names: [fgsm], budgets: {small: {linf: 1/255}, large: {linf: 40/255}}}"
MEANS = np.eye(3)[..., None, None] * np.ones((32, 32))
# Too fine for the smooth photos to show, so it changes no clean logit.
BOARD = (np.eye(3) - 1 / 3)[..., None, None] * (np.indices((32, 32)).sum(axis=0) % 2 * 2 - 1)


def flat(weights):
    return np.float32(weights.reshape(3, -1) / 100)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("twins")
    write_photos(folder / "photos", per_class=5)
    write(folder / "suite.yaml", SUITE)
    write(folder / "net.py", FACTORY)
    for name, weights in {"plain": MEANS, "fragile": MEANS + 5 * BOARD}.items():
        save_file({"1.weight": flat(weights)}, folder / f"{name}.safetensors")
        source = f"source: python:net:build\nweights: {name}.safetensors\n"
        write(folder / f"{name}.yaml", f"{source}classes: [red, green, blue]\n{PREPROCESS}")
    return folder


class Calibration(quantization.CalibrationDataReader):
    def __init__(self):
        rng = np.random.default_rng(5)
        self._crops = [tinted(rng, number % 3, (32, 32)) for number in range(30)]

    def get_next(self):
        return {"images": to_batch([self._crops.pop()])} if self._crops else None


# With eight-bit weights, the sums saturate on x86 processors that lack VNNI.
CONVERSIONS = {
    "float32": lambda path: None,
    "float16": lambda path: onnx.save(
        convert_float_to_float16(onnx.load(path), keep_io_types=True), path
    ),
    "static": lambda path: quantization.quantize_static(
        path, path, Calibration(), reduce_range=True
    ),
    "dynamic": lambda path: quantization.quantize_dynamic(path, path, reduce_range=True),
}


def write_file(folder, weights, twin, conversion="float32", last="Identity"):
    model = onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["" : 18]>
        flat (float[batch, 3, 32, 32] images) => (float[batch, 3] logits) {{
            pixels = Flatten(images)
            scores = MatMul(pixels, weights)
            logits = {last}(scores)
        }}
    """)
    model.graph.initializer.append(onnx.numpy_helper.from_array(flat(weights).T.copy(), "weights"))
    onnx.save(model, folder / "file.onnx")
    CONVERSIONS[conversion](folder / "file.onnx")
    return write(folder / "file.yaml", f"source: onnx:file.onnx\ntwin: {twin}.yaml")


def survivors(folder, card, **options):
    suite = folder / "suite.yaml"
    results = robustgate.evaluate(card, folder / "photos", suite=suite, device="cpu", **options)
    return [results.metrics[f"attack/fgsm/{level}/top1"] for level in ("small", "large")]


@pytest.mark.parametrize("conversion", CONVERSIONS)
def test_a_converted_file_is_attacked_through_its_parent_alone(folder, conversion):
    assert survivors(folder, write_file(folder, MEANS, "plain", conversion)) == [1, 0]
    with refused("does not respond to perturbations like its twin", "random noise", "Set twin"):
        survivors(folder, write_file(folder, MEANS + 5 * BOARD, "plain", conversion))


@pytest.mark.parametrize("conversion", ["float32", "static"])
def test_a_twin_whose_gradient_does_not_move_the_file_is_refused(folder, conversion):
    with refused("does not respond to perturbations like its twin"):
        survivors(folder, write_file(folder, MEANS, "fragile", conversion))


def test_a_float_file_is_held_closer_to_its_twin_than_a_quantised_one(folder):
    with refused("differ by"):
        survivors(folder, write_file(folder, MEANS + 0.8 * BOARD, "plain"))


@pytest.mark.parametrize(("scale", "last"), [(3, "Identity"), (1, "Softmax")])
def test_a_temperature_or_a_softmax_does_not_make_another_model(folder, scale, last):
    card = write_file(folder, scale * MEANS, "plain", last=last)
    assert survivors(folder, card, images=2) == [1, 0]


def test_a_stored_models_twin_is_held_to_the_same(folder, tmp_path):
    stale = load_model(str(write_file(folder, MEANS + 5 * BOARD, "plain")))
    with refused("does not respond to perturbations like its twin"):
        survivors(folder, write_bundle(stale, tmp_path / "stored"))
