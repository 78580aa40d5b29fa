import pytest

from robustgate.spec.params import load_params
from tests.support import refused, write

PARAMS = {"model": "a.yaml", "baseline": "b.yaml", "data": "sample", "policy": "p.yaml"}


def load(folder, **changes):
    text = "".join(f"{key}: {value}\n" for key, value in (PARAMS | changes).items())
    return load_params(write(folder / "params.yaml", text))


def test_the_words_for_all_and_none(tmp_path):
    params = load(tmp_path, images="all", baseline="None")
    assert (params.images, params.baseline) == (None, None)
    assert load(tmp_path, baseline="Champion").baseline == "champion"
    assert load(tmp_path, images="1e3").images == 1000


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"baseline": ""}, "baseline is empty"),
        ({"images": 0}, "images is 0"),
        ({"images": "true"}, "whole number"),
        ({"device": "gpu"}, "'auto', 'cpu' or 'cuda'"),
        ({"sead": 1}, "Did you mean 'seed'?"),
    ],
)
def test_bad_params(tmp_path, changes, message):
    with refused("params.yaml", message):
        load(tmp_path, **changes)
