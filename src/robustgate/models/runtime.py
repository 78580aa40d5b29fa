"""Scoring an ONNX file with ONNX Runtime."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
import onnxruntime

from robustgate.errors import RobustgateError
from robustgate.models.devices import padded_size, usable_cores
from robustgate.spec.arrays import Batch, Logits
from robustgate.spec.run_config import Device, Precision

if TYPE_CHECKING:
    from torch import Tensor

Images: TypeAlias = "Batch | Tensor"  # a tensor is read where it lies
Scorer: TypeAlias = "Callable[[Images], Logits]"


def provider(device: Device, precision: Precision) -> tuple[str, dict[str, str]]:
    """ONNX Runtime's name for the device, and its options."""
    if device == "cpu":
        return "CPUExecutionProvider", {}
    return "CUDAExecutionProvider", {
        # TF32 keeps ten bits of each product, enough to flip close predictions. float16 keeps no
        # more, and without this switch its convolutions stay off the tensor cores.
        "use_tf32": "1" if precision == "float16" else "0",
        # The default search times the algorithms, so its choice, and the rounding, vary.
        "cudnn_conv_algo_search": "HEURISTIC",
        "arena_extend_strategy": "kSameAsRequested",  # doubling would take torch's room
    }


def onnx_scorer(
    path: Path, device: Device, precision: Precision = "float32", *, keep_dropout: bool = False
) -> Scorer:
    session = open_session(path, device, precision, keep_dropout=keep_dropout)
    entry, logits = session.get_inputs()[0], session.get_outputs()[0].name
    size = entry.shape[0]

    def score(batch: Images) -> Logits:
        scores: Logits
        if isinstance(batch, np.ndarray):
            (scores,) = session.run([logits], {entry.name: batch})
        else:
            scores = _run_bound(session, entry.name, logits, batch)
        return scores

    def score_padded(batch: Images) -> Logits:
        each = size if isinstance(size, int) else padded_size(len(batch), device)
        if len(batch) == each:
            return score(batch)
        shape = (math.ceil(len(batch) / each), each)
        parts = np.resize(np.arange(len(batch)), shape)  # the last is filled with repeats
        return np.concatenate([score(batch[part]) for part in parts])[: len(batch)]

    return score_padded


def _run_bound(
    session: onnxruntime.InferenceSession, entry: str, output: str, images: "Tensor"
) -> Logits:
    """Through I/O binding, so that the images are not copied. Only the logits reach the host."""
    import torch

    images = images.detach().to(torch.float32).contiguous()
    if images.is_cuda:  # ONNX Runtime has its own stream, which does not wait for torch's
        torch.cuda.current_stream().synchronize()
    binding, place = session.io_binding(), (images.device.type, images.device.index or 0)
    binding.bind_input(entry, *place, np.float32, list(images.shape), images.data_ptr())
    binding.bind_output(output, "cpu")
    session.run_with_iobinding(binding)
    binding.synchronize_outputs()
    scores: Logits = binding.copy_outputs_to_cpu()[0]
    return scores


def open_session(
    path: Path, device: Device, precision: Precision = "float32", *, keep_dropout: bool = False
) -> onnxruntime.InferenceSession:
    """ONNX Runtime removes even a Dropout in training mode, which other runtimes would run."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = usable_cores()
    options.use_deterministic_compute = True
    # Idle threads would otherwise spin, on the cores that the noise workers and torch need.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    if device == "cuda":
        onnxruntime.preload_dlls()  # the CUDA and cuDNN that pip installed for torch
    model = _halved(path) if precision == "float16" else str(path)
    disabled = {"EliminateDropout"} if keep_dropout else set()
    wanted = provider(device, precision)
    session = onnxruntime.InferenceSession(
        model, options, providers=[wanted], disabled_optimizers=disabled
    )
    session.disable_fallback()
    # A provider that cannot start is replaced by the CPU's, with only a line in the log.
    running = session.get_providers()[0]
    if running != wanted[0]:
        raise RobustgateError(
            f"ONNX Runtime could not start on {device}, and offered {running}. Check that "
            "onnxruntime-gpu is installed without onnxruntime beside it, and that the driver "
            "supports its CUDA version. Beside a torch for another CUDA, install it as "
            "'onnxruntime-gpu[cuda,cudnn]'. Or set the runtime to torch, or the device to cpu."
        )
    return session


def _halved(path: Path) -> bytes:
    """The graph in float16, still with float32 in and out."""
    import onnx
    from onnxruntime.transformers.float16 import convert_float_to_float16

    graph = convert_float_to_float16(onnx.load(path), keep_io_types=True)
    return bytes(graph.SerializeToString())
