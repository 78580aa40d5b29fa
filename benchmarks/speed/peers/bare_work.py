"""Exports models, and runs a share of their forward passes and gradients on one ready batch.

Reports the seconds that the rest of them would take.
"""

import json
import math
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import onnxruntime
import torch
from torch import Tensor, nn

from .eager import load_model
from .pgd import like_ours

job = json.loads(sys.argv[1])


def seconds_left(step: Callable[[], object], images: int) -> float:
    batches = images / job["batch"]
    timed = math.ceil(batches * job["share"])
    step()
    started = time.perf_counter()
    for _ in range(timed):
        step()
    return float((time.perf_counter() - started) / timed * (batches - timed - 1))


def gradient(network: nn.Module, images: Tensor) -> None:
    inputs = images.clone().requires_grad_()
    torch.autograd.grad(network(inputs).sum(), inputs)


left, batch = 0.0, torch.rand(job["batch"], 3, 224, 224)
for name, passes in job["passes"].items():
    model, _ = load_model(job | {"model": name.removeprefix("timm:")})
    # Without its Normalize, which cannot be exported.
    file, shapes = Path(job["folder"], "model.onnx"), ({0: torch.export.Dim("batch")},)
    torch.onnx.export(
        model.get_submodule("1"), (batch[:2],), file, input_names=["images"], dynamic_shapes=shapes
    )
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = job["threads"]
    session = onnxruntime.InferenceSession(file, options, providers=["CPUExecutionProvider"])
    left += seconds_left(partial(session.run, None, {"images": batch.numpy()}), passes["forward"])
    left += seconds_left(partial(gradient, like_ours(model), batch), passes["gradients"])
print(left)
