import numpy as np
import pytest
import torch

import robustgate
from robustgate.models import devices
from robustgate.models.devices import gpu_count, resolve_device
from robustgate.models.network import full_precision
from robustgate.models.runtime import open_session
from tests.support import refused, write_colour_onnx

needs_gpu = pytest.mark.skipif(not gpu_count(), reason="there is no CUDA GPU")


@pytest.mark.parametrize(
    ("gpus", "choice", "device"),
    [(0, "auto", "cpu"), (1, "auto", "cuda"), (1, "cpu", "cpu"), (1, "cuda", "cuda")],
)
def test_the_choice_of_device(monkeypatch, gpus, choice, device):
    monkeypatch.setattr(devices, "gpu_count", lambda: gpus)
    assert resolve_device(choice) == device


def test_cuda_without_a_gpu_is_an_error(monkeypatch):
    monkeypatch.setattr(devices, "gpu_count", lambda: 0)
    with refused("no CUDA GPU"):
        resolve_device("cuda")


@pytest.mark.skipif(gpu_count(), reason="CUDA would start")
@pytest.mark.filterwarnings("ignore:Specified provider")
def test_onnx_runtimes_quiet_fall_back_to_the_cpu_is_caught(tmp_path):
    write_colour_onnx(tmp_path / "model.onnx")
    with refused("could not start on cuda"):
        open_session(tmp_path / "model.onnx", "cuda")


def test_tf32_is_off_in_torch_and_restored_afterwards():
    assert torch.backends.cudnn.allow_tf32
    with full_precision():
        assert not torch.backends.cudnn.allow_tf32
        assert not torch.backends.cuda.matmul.allow_tf32
    assert torch.backends.cudnn.allow_tf32


@pytest.mark.gpu
@needs_gpu
def test_onnx_runtime_runs_on_cuda_without_tf32(tmp_path):
    write_colour_onnx(tmp_path / "model.onnx")
    session = open_session(tmp_path / "model.onnx", "cuda")
    assert session.get_provider_options()["CUDAExecutionProvider"]["use_tf32"] == "0"


@pytest.mark.gpu
@needs_gpu
def test_the_gpu_agrees_with_the_cpu(tiny):
    cpu, cuda = (
        robustgate.evaluate(
            tiny / "good.yaml", tiny / "photos", suite=tiny / "suite.yaml", device=d
        )
        for d in ("cpu", "cuda")
    )
    assert cuda.provenance.device == "cuda"
    assert np.mean(cpu.outcomes.top1 == cuda.outcomes.top1) > 0.98
