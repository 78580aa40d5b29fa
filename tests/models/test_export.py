import numpy as np
import onnx
import pytest
import torch
from torch import nn

from robustgate.models.classifier import Classifier
from robustgate.models.export import check_parity, export_onnx
from robustgate.models.model import SAMPLE_PHOTOS
from robustgate.models.runtime import onnx_scorer
from robustgate.spec.cards import Preprocess
from tests.support import describe_model, refused

PHOTOS = np.random.default_rng(0).random((SAMPLE_PHOTOS, 3, 8, 8), np.float32)
PREPROCESS = Preprocess(size=8, crop=1, interpolation="box", mean=[0.1, 0.2, 0.3], std=[0.5] * 3)


class Means(nn.Module):
    def __init__(self, then=lambda means: means):
        super().__init__()
        self.then = then

    def forward(self, images):
        return self.then(images.mean(dim=(2, 3)))


def network(*then):
    return Classifier(Means(*then), PREPROCESS).eval()


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    path = tmp_path_factory.mktemp("export") / "model.onnx"
    export_onnx(network(), PHOTOS, path, describe_model())
    return path


@pytest.mark.parametrize("batch_size", [1, 2, 17])
def test_the_graph_normalises_at_any_batch_size(exported, batch_size):
    logits = onnx_scorer(exported, "cpu")(np.full((batch_size, 3, 8, 8), 0.6, np.float32))
    assert logits == pytest.approx(np.tile([1.0, 0.8, 0.6], (batch_size, 1)), abs=1e-6)


def test_the_file_is_the_same_wherever_it_is_made(exported, tmp_path):
    export_onnx(network(), PHOTOS, tmp_path / "again.onnx", describe_model())
    assert (tmp_path / "again.onnx").read_bytes() == exported.read_bytes()
    assert b".py" not in exported.read_bytes()
    assert onnx.load(exported).ir_version == 10


def test_a_mismatch_at_only_one_batch_size_is_caught(exported):
    with refused("does not match torch: at batch size 8"):
        check_parity(network(lambda m: m + 0.01 * (len(m) == 8)), exported, PHOTOS, "means")


@pytest.mark.parametrize(
    ("then", "message"),
    [
        (lambda means: means + torch.rand_like(means), "random logits"),
        (lambda means: (means - 10).sqrt(), "NaN"),
        (lambda means: means if means.sum() > 0 else -means, "cannot be exported"),
    ],
)
def test_a_failed_export_leaves_no_file(tmp_path, then, message):
    with refused(message):
        export_onnx(network(then), PHOTOS, tmp_path / "model.onnx", describe_model())
    assert not list(tmp_path.iterdir())
