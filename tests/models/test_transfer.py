"""The GPU's path, on the CPU provider and on torch's meta device."""

import numpy as np
import onnx
import pytest
import torch

from robustgate.attacks.norms import NORMS
from robustgate.models.classifier import Classifier
from robustgate.models.devices import gpu_count, padded_size
from robustgate.models.model import Model
from robustgate.models.network import PlacedNetwork
from robustgate.models.predictor import Predictor
from robustgate.models.preprocess import to_batch
from robustgate.models.runtime import onnx_scorer
from robustgate.models.transfer import to_images, upload
from robustgate.storage.files import sha256_of
from tests.support import describe_model, refused, write_colour_onnx

CROPS = list(np.random.default_rng(0).integers(256, size=(5, 32, 32, 3), dtype=np.uint8))


def test_bytes_become_the_same_floats_as_on_the_host():
    pixels = upload(CROPS, "cpu")
    assert pixels.dtype == torch.uint8
    assert to_images(pixels).is_contiguous()
    assert np.array_equal(to_images(pixels).numpy(), to_batch(CROPS))


@pytest.mark.parametrize("norm", NORMS)
def test_a_step_of_an_attack_stays_on_the_device(norm):
    body = torch.nn.Sequential(torch.nn.Conv2d(3, 3, 32), torch.nn.Flatten())
    network = PlacedNetwork(Classifier(body, describe_model().preprocess), "meta")
    images = to_images(upload(CROPS, "meta")).requires_grad_()
    (gradient,) = torch.autograd.grad(network(images).sum(), images)
    stepped = NORMS[norm].project(images + NORMS[norm].direction(gradient, images), images, 0.1)
    assert (stepped.device.type, stepped.shape) == ("meta", (5, 3, 32, 32))


@pytest.mark.parametrize("batch", [None, 2], ids=["any batch", "fixed batch"])
def test_a_bound_tensor_scores_as_an_array_does_whatever_its_layout(tmp_path, batch):
    write_colour_onnx(path := tmp_path / "model.onnx")
    if batch:
        model = onnx.load(path)
        for entry in (model.graph.input[0], model.graph.output[0]):
            entry.type.tensor_type.shape.dim[0].dim_value = batch
        onnx.save(model, path)
    score, images = onnx_scorer(path, "cpu"), to_images(upload(CROPS, "cpu"))
    expected = score(to_batch(CROPS))
    assert expected == pytest.approx(np.mean(CROPS, axis=(1, 2)) / 255)
    for tensor in (images, images.to(memory_format=torch.channels_last), images.double()):
        assert np.array_equal(score(tensor), expected)
    assert np.array_equal(score(images[3:]), expected[3:])


@pytest.fixture
def quantised(tmp_path):
    """Its logits are the channel means, rounded to tenths."""
    graph = """
        <ir_version: 10, opset_import: ["" : 18]>
        colour (float[batch, 3, 32, 32] images) => (float[batch, 3] logits) <float step = {0.1}>
        {
            pooled = GlobalAveragePool(images)
            means = Flatten(pooled)
            bytes = QuantizeLinear(means, step)
            logits = DequantizeLinear(bytes, step)
        }
    """
    onnx.save(onnx.parser.parse_model(graph), path := tmp_path / "model.onnx")
    return Model(describe_model(onnx_sha256=sha256_of(path)), path, None)


def test_a_quantised_file_is_not_halved(quantised):
    with refused("quantised", "float32"):
        Predictor(quantised, "onnx", "cpu", "float16").logits(to_batch(CROPS))


def test_a_quantised_file_is_scored_on_the_cpu_whatever_the_device(quantised, caplog):
    """Here, CUDA's provider could not even start."""
    caplog.set_level("INFO", "robustgate")
    logits = Predictor(quantised, "onnx", "cuda").logits(to_images(upload(CROPS, "cpu")))
    assert logits == pytest.approx(np.full((5, 3), 0.5))
    assert "scored on the CPU" in caplog.text


def test_a_gpu_gets_few_batch_sizes_and_little_padding():
    padded = {images: padded_size(images, "cuda") for images in range(1, 65)}
    assert sorted(set(padded.values())) == [1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64]
    assert all(images <= size < 1.5 * images for images, size in padded.items())


def test_padding_changes_neither_logits_nor_gradients(tmp_path, monkeypatch):
    write_colour_onnx(path := tmp_path / "model.onnx")
    body, sizes = torch.nn.Sequential(torch.nn.Conv2d(3, 3, 32), torch.nn.Flatten()), []
    body.register_forward_pre_hook(lambda _, inputs: sizes.append(len(inputs[0])))
    network = PlacedNetwork(Classifier(body, describe_model().preprocess), "cpu")

    def answers():
        images = to_images(upload(CROPS, "cpu")).requires_grad_()
        logits = network(images)
        (gradient,) = torch.autograd.grad(logits.square().sum(), images)
        return logits.detach().numpy(), gradient.numpy(), onnx_scorer(path, "cpu")(to_batch(CROPS))

    plain = answers()
    for module in ("network", "runtime"):
        name = f"robustgate.models.{module}.padded_size"
        monkeypatch.setattr(name, lambda images, _: padded_size(images, "cuda"))
    for padded, expected in zip(answers(), plain, strict=True):
        assert padded == pytest.approx(expected, abs=1e-5)
    assert sizes == [5, 6]


@pytest.mark.skipif(gpu_count(), reason="CUDA would start")
def test_a_torch_without_cuda_is_named():
    with refused("torch cannot use the GPU"):
        upload(CROPS, "cuda")
