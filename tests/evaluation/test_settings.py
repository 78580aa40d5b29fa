from pathlib import Path

import pytest

from robustgate.evaluation.settings import Settings
from tests.support import describe_model


@pytest.mark.parametrize(
    ("side", "cpu", "cuda"), [(32, 64, 512), (224, 8, 64), (256, 8, 64), (448, 2, 16), (4096, 1, 1)]
)
def test_the_batch_adapts_to_the_device_and_the_input_unless_it_is_given(side, cpu, cuda):
    preprocess = describe_model().preprocess.model_copy(update={"size": (side, side)})
    assert [Settings(0, d, Path()).batch(preprocess) for d in ("cpu", "cuda")] == [cpu, cuda]
    assert Settings(0, "cuda", Path(), batch_size=5).batch(preprocess) == 5
