"""Real failures to allocate, in both runtimes: each asks for more than any machine has."""

import numpy as np
import onnx
import pytest
import torch

from robustgate.errors import is_out_of_memory
from robustgate.models.batching import Batcher
from robustgate.models.runtime import onnx_scorer
from tests.support import refused

# Beside its answer, it fills 100,000 ** (batch - 1) floats.
GREEDY = """
    <ir_version: 10, opset_import: ["" : 18]>
    greedy (float[batch, 3] images) => (float[batch, 3] logits)
    <int64[1] base = {100000}, int64[1] one = {1}>
    {
        count = Shape<end = 1>(images)
        power = Sub(count, one)
        size = Pow(base, power)
        filler = ConstantOfShape(size)
        zero = ReduceSum(filler)
        logits = Add(images, zero)
    }
"""


@pytest.mark.parametrize("kind", [np.asarray, torch.from_numpy], ids=["copied", "bound"])
def test_onnx_runtime_out_of_memory_halves_the_batch_and_loses_no_image(kind, tmp_path, caplog):
    onnx.save(onnx.parser.parse_model(GREEDY), tmp_path / "model.onnx")
    images, batcher = np.arange(21, dtype=np.float32).reshape(7, 3), Batcher(4)
    parts = batcher.map(onnx_scorer(tmp_path / "model.onnx", "cpu"), kind(images))
    assert np.array_equal(np.concatenate(parts), images)
    assert (batcher.size, [len(part) for part in parts]) == (2, [2, 2, 2, 1])
    assert caplog.messages == ["Out of memory at batch size 4. Going on with 2."]


def test_work_that_is_done_is_not_repeated():
    def work(items):
        tried.append(items)
        torch.empty(2**60 if 5 in items and len(items) > 1 else 1, dtype=torch.uint8)
        return items

    tried = []
    assert Batcher(4).map(work, list(range(7))) == [[0, 1, 2, 3], [4], [5], [6]]
    assert tried[:2] == [[0, 1, 2, 3], [4, 5, 6]]


def test_one_image_that_does_not_fit_is_an_error():
    with refused("one image", "Free some memory"):
        Batcher(8).map(lambda items: np.empty(2**60, np.uint8), list(range(8)))


def test_other_errors_pass_through_and_leave_the_size_alone():
    with pytest.raises(ZeroDivisionError):
        (batcher := Batcher(8)).map(lambda items: 1 / 0, list(range(8)))
    assert batcher.size == 8


@pytest.mark.parametrize(
    "message",
    [
        "CUDA out of memory. Tried to allocate 2.00 GiB",
        "CUDA failure 2: out of memory",
        "Available memory of 0 is smaller than requested bytes of 1024",
        "CUBLAS_STATUS_ALLOC_FAILED when calling cublasCreate",
        "CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED",
    ],
)
def test_the_wordings_of_a_full_gpu(message):
    assert is_out_of_memory(RuntimeError(message))
