import pytest

from tests.support import write, write_photos
from tests.training.support import FACTORIES, PREPROCESS


@pytest.fixture(autouse=True)
def workshop(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_photos(tmp_path / "train", per_class=32, seed=1)
    write_photos(tmp_path / "test", per_class=10, seed=2)
    write(tmp_path / "nets.py", FACTORIES)
    for name in ("net", "linear"):
        write(tmp_path / f"{name}.yaml", f"source: python:nets:{name}\n{PREPROCESS}")
    return tmp_path
