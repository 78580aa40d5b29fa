"""The GPU's path, on the CPU provider and on torch's meta device."""

import numpy as np
import onnx
import pytest
import torch

from robustgate.attacks.norms import NORMS
from robustgate.models.classifier import Classifier
from robustgate.models.devices import gpu_count
from robustgate.models.network import PlacedNetwork
from robustgate.models.preprocess import to_batch
from robustgate.models.runtime import onnx_scorer
from robustgate.models.transfer import to_images, upload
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


def test_a_quantised_file_is_not_halved(tmp_path):
    write_colour_onnx(path := tmp_path / "model.onnx")
    model = onnx.load(path)
    model.graph.node.add(op_type="QuantizeLinear", input=["means", "scale"], output=["bytes"])
    onnx.save(model, path)
    with refused("quantised", "float32"):
        onnx_scorer(path, "cpu", "float16")


@pytest.mark.skipif(gpu_count(), reason="CUDA would start")
def test_a_torch_without_cuda_is_named():
    with refused("torch cannot use the GPU"):
        upload(CROPS, "cuda")
