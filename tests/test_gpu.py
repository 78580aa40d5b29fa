"""`make test-gpu`: what only a GPU can show. It needs neither MLflow nor DVC."""

import numpy as np
import onnxruntime
import pytest
import torch

import robustgate
from robustgate.models.batching import Batcher
from robustgate.models.devices import gpu_count
from robustgate.models.network import full_precision
from robustgate.models.preprocess import to_batch
from robustgate.models.runtime import onnx_scorer, open_session
from robustgate.models.transfer import to_images, upload
from robustgate.results.masking import masking_findings
from tests.support import write, write_colour_onnx

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not gpu_count(), reason="there is no CUDA GPU")]

CROPS = list(np.random.default_rng(0).integers(256, size=(64, 32, 32, 3), dtype=np.uint8))


HAS_PROVIDER = "CUDAExecutionProvider" in onnxruntime.get_available_providers()
needs_provider = pytest.mark.skipif(not HAS_PROVIDER, reason="ONNX Runtime is not a CUDA build")


def evaluate(tiny, **options):
    runtime = "onnx" if HAS_PROVIDER else "torch"
    options = {"suite": tiny / "suite.yaml", "device": "cuda", "runtime": runtime} | options
    return robustgate.evaluate(tiny / "good.yaml", tiny / "photos", **options)


def agreement(first, second):
    """Which wrong class an attack reaches is up to rounding, so this compares right and wrong."""
    return np.mean(first.to_dataframe()["right"] == second.to_dataframe()["right"])


@needs_provider
def test_onnx_runtime_runs_on_cuda_without_tf32(tmp_path):
    write_colour_onnx(tmp_path / "model.onnx")
    session = open_session(tmp_path / "model.onnx", "cuda")
    assert session.get_provider_options()["CUDAExecutionProvider"]["use_tf32"] == "0"


def test_bytes_become_the_same_floats_as_on_the_host():
    images = to_images(upload(CROPS, "cuda"))
    assert images.is_cuda
    assert np.array_equal(images.cpu().numpy(), to_batch(CROPS))


@needs_provider
def test_onnx_runtime_waits_for_torchs_queued_kernels(tmp_path):
    write_colour_onnx(tmp_path / "model.onnx")
    score = onnx_scorer(tmp_path / "model.onnx", "cuda")
    images, ballast = to_images(upload(CROPS, "cuda")), torch.ones(4096, 4096, device="cuda")
    score(images)
    for _ in range(20):
        ballast = ballast @ ballast / 4096
    assert score(images.mul_(0.5)) == pytest.approx(np.mean(CROPS, axis=(1, 2)) / 510, abs=1e-5)


def test_a_full_gpu_halves_the_batch():
    share, batcher = torch.cuda.mem_get_info()[1] // 3, Batcher(4)

    def work(items):
        torch.empty(len(items) * share, dtype=torch.uint8, device="cuda")
        return items

    assert np.concatenate(batcher.map(work, [0, 1, 2, 3])).tolist() == [0, 1, 2, 3]
    assert batcher.size < 4
    torch.cuda.empty_cache()


@pytest.mark.parametrize("runtime", [pytest.param("onnx", marks=needs_provider), "torch"])
@pytest.mark.parametrize("precision", ["float32", "float16"])
def test_the_gpu_agrees_with_the_cpu(tiny, runtime, precision):
    cuda = evaluate(tiny, runtime=runtime, precision=precision)
    assert (cuda.provenance.device, masking_findings(cuda)) == ("cuda", [])
    assert agreement(evaluate(tiny, device="cpu"), cuda) > 0.98


def test_a_rerun_is_identical(tiny):
    assert evaluate(tiny, cache=False) == evaluate(tiny, cache=False)


def test_every_attack_runs(tiny, tmp_path):
    names = "fgsm, pgd_linf, pgd_l2, pgd_l1, mim_linf, ddn_l2, autoattack_linf, square_linf"
    budgets = "{large: {linf: 32/255, l2: 8, l1: 400}}"
    suite = write(tmp_path / "s.yaml", f"attack: {{names: [{names}], budgets: {budgets}}}")
    cpu, cuda = (evaluate(tiny, suite=suite, device=device) for device in ("cpu", "cuda"))
    assert agreement(cpu, cuda) > 0.9


def test_gradients_through_attention_repeat():
    queries = torch.randn(8, 4, 1024, 64, device="cuda", requires_grad=True)

    def gradient():
        with full_precision():
            attended = torch.nn.functional.scaled_dot_product_attention(queries, queries, queries)
            return torch.autograd.grad(attended.square().sum(), queries)[0]

    assert all(torch.equal(gradient(), gradient()) for _ in range(5))
