import pytest
import torch

from robustgate.models import devices
from robustgate.models.devices import gpu_count, resolve_device
from robustgate.models.network import full_precision
from robustgate.models.runtime import open_session, provider
from tests.support import refused, write_colour_onnx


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
    with refused("could not start on cuda", "runtime to torch"):
        open_session(tmp_path / "model.onnx", "cuda")


def test_tf32_is_off_in_torch_and_restored_afterwards():
    assert torch.backends.cudnn.allow_tf32
    with full_precision():
        assert not torch.backends.cudnn.allow_tf32
        assert not torch.backends.cuda.matmul.allow_tf32
    assert torch.backends.cudnn.allow_tf32


@pytest.mark.parametrize(
    "setting",
    [
        "backends.fp32_precision = 'tf32'",
        "backends.cudnn.conv.fp32_precision = 'ieee'",
        "backends.cuda.matmul.fp32_precision = 'tf32'",
        "backends.mkldnn.matmul.fp32_precision = 'bf16'",
        "backends.cudnn.allow_tf32 = False; torch.set_float32_matmul_precision('medium')",
    ],
)
def test_a_callers_choice_of_precision_is_suspended_and_kept(setting):
    backends = torch.backends
    switches = [backends.cudnn.conv, backends.cuda.matmul, backends.mkldnn.matmul]
    with full_precision():  # which also undoes the setting for other tests
        exec(setting)
        before = [switch.fp32_precision for switch in switches]
        with full_precision():
            assert {switch.fp32_precision for switch in switches} <= {"ieee", "none"}
            assert not backends.cudnn.allow_tf32
            assert not backends.cuda.matmul.allow_tf32
        assert [switch.fp32_precision for switch in switches] == before
    assert backends.cudnn.allow_tf32
    assert torch.get_float32_matmul_precision() == "highest"


def test_only_half_precision_may_use_the_tensor_cores():
    assert [provider("cuda", own)[1]["use_tf32"] for own in ("float32", "float16")] == ["0", "1"]


def test_attention_has_a_repeatable_gradient_and_is_restored_afterwards():
    with full_precision():
        assert not torch.backends.cuda.mem_efficient_sdp_enabled()
    assert torch.backends.cuda.mem_efficient_sdp_enabled()
