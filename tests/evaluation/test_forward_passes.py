import pytest

from robustgate.evaluation.forward_passes import batch_size
from robustgate.spec.run_config import RunConfig
from tests.support import describe_model


@pytest.mark.parametrize(
    ("side", "cpu", "cuda"), [(32, 64, 512), (224, 8, 64), (256, 8, 64), (448, 2, 16), (4096, 1, 1)]
)
def test_the_batch_adapts_to_the_device_and_the_input_unless_it_is_given(side, cpu, cuda):
    preprocess = describe_model().preprocess.model_copy(update={"size": (side, side)})
    assert [batch_size(RunConfig(device=d), preprocess) for d in ("cpu", "cuda")] == [cpu, cuda]
    assert batch_size(RunConfig(device="cuda", batch_size=5), preprocess) == 5
