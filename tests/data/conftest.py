import pytest

from robustgate.data import sources
from robustgate.storage import downloads


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("ROBUSTGATE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(downloads, "_PAUSE_SECONDS", 0)
    monkeypatch.setattr(sources, "_AS_TYPED", {})
    return tmp_path / "cache"
