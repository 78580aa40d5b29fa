"""Scoring an ONNX file with ONNX Runtime."""

import math
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnxruntime

from robustgate.errors import RobustgateError
from robustgate.models.devices import usable_cores
from robustgate.spec.arrays import Batch, Logits
from robustgate.spec.params import Device

Scorer = Callable[[Batch], Logits]

PROVIDERS: dict[Device, tuple[str, dict[str, str]]] = {
    "cpu": ("CPUExecutionProvider", {}),
    # TF32 keeps ten bits of each product, enough to flip close predictions. The default search
    # for a convolution algorithm times them, so its choice, and the rounding, vary between runs.
    "cuda": ("CUDAExecutionProvider", {"use_tf32": "0", "cudnn_conv_algo_search": "HEURISTIC"}),
}


def onnx_scorer(path: Path, device: Device) -> Scorer:
    session = open_session(path, device)
    entry, logits = session.get_inputs()[0], session.get_outputs()[0].name
    size = entry.shape[0]

    def score(batch: Batch) -> Logits:
        scores: Logits = session.run([logits], {entry.name: batch})[0]
        return scores

    def score_in_fixed_batches(batch: Batch) -> Logits:
        count = math.ceil(len(batch) / size)
        parts = np.resize(batch, (count, size, *batch.shape[1:]))  # the last is filled with repeats
        return np.concatenate([score(part) for part in parts])[: len(batch)]

    return score_in_fixed_batches if isinstance(size, int) else score


def open_session(path: Path, device: Device) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = usable_cores()
    options.use_deterministic_compute = True
    # Idle threads would otherwise spin, on the cores that the noise workers and torch need.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    if device == "cuda":
        onnxruntime.preload_dlls()  # the CUDA and cuDNN that pip installed for torch
    session = onnxruntime.InferenceSession(str(path), options, providers=[PROVIDERS[device]])
    session.disable_fallback()
    # A provider that cannot start is replaced by the CPU's, with only a line in the log.
    if (running := session.get_providers()[0]) != PROVIDERS[device][0]:
        raise RobustgateError(
            f"ONNX Runtime could not start on {device}, and offered {running}. Check that "
            "onnxruntime-gpu is installed without onnxruntime beside it, and that the driver "
            "supports its CUDA version; or set the device to cpu."
        )
    return session
