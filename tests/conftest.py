import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings

from robustgate.data.published import PUBLISHED
from robustgate.evaluation.gallery import CI_VARIABLES
from tests.support import COLOURS, SMALL_SUITE, tinted, write, write_photos

# Tests run side by side, and torch's idle threads would spin on each other's cores.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="fail a test that would be skipped")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and item.config.getoption("no_skips"):
        report.outcome, report.longrepr = "failed", f"It may not be skipped. {report.longrepr[-1]}"
    return report


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "browser" in item.fixturenames:
            item.add_marker(pytest.mark.browser)


def pytest_ignore_collect(collection_path, config):
    """`pytest -m gpu` opens no other test file, so it runs where MLflow and DVC are absent."""
    if config.getoption("markexpr") != "gpu":
        return None
    files = collection_path.rglob("test_*.py") if collection_path.is_dir() else [collection_path]
    return None if any(b"pytest.mark.gpu" in file.read_bytes() for file in files) else True


@pytest.fixture(scope="session", autouse=True)
def _isolated(tmp_path_factory):
    """No test may touch the user's cache, their MLflow server, or a data set's public host."""
    with pytest.MonkeyPatch.context() as patch:
        for name, published in PUBLISHED.items():
            patch.setitem(PUBLISHED, name, replace(published, url="unreachable-in-tests:"))
        patch.setenv("ROBUSTGATE_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        for name in ("MLFLOW_TRACKING_URI", "DVC_ROOT", "FORCE_COLOR"):
            patch.delenv(name, raising=False)
        for name in ("ROBUSTGATE_DEBUG", "ROBUSTGATE_PARAMS", *CI_VARIABLES):
            patch.delenv(name, raising=False)
        yield


@pytest.fixture(scope="session")
def repository():
    return Path(__file__).parent.parent


@pytest.fixture(scope="session")
def test_data():
    if not (folder := os.environ.get("ROBUSTGATE_TEST_DATA")):
        pytest.skip("ROBUSTGATE_TEST_DATA does not name the photos and reference outputs")
    return Path(folder)


@pytest.fixture(scope="session")
def sample_photos():
    from robustgate.data.decoding import decode_pillow
    from robustgate.data.sources import open_source

    sample = open_source("sample")
    return [decode_pillow((sample.files.root / f.path).read_bytes()) for f in sample.labelled()]


@pytest.fixture
def passes(monkeypatch):
    """Grows by the size of each batch that a model is asked about."""
    from robustgate.models.predictor import Predictor

    sizes, logits = [], Predictor.logits
    monkeypatch.setattr(
        Predictor, "logits", lambda self, x: sizes.append(len(x)) or logits(self, x)
    )
    return sizes


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """A folder with photos/, suite.yaml, and two cards for a very small ResNet.

    good.yaml has been trained to tell the three tints apart. bad.yaml never answers blue.
    """
    import timm
    import torch
    from safetensors.torch import save_file

    from robustgate.models.preprocess import to_batch

    folder = tmp_path_factory.mktemp("tiny")
    write_photos(folder / "photos", per_class=6)
    write(folder / "suite.yaml", SMALL_SUITE)

    torch.manual_seed(0)
    rng = np.random.default_rng(1)
    network = timm.create_model("test_resnet", num_classes=3)
    optimiser = torch.optim.Adam(network.parameters(), 2e-3)
    for _ in range(60):
        labels = rng.integers(3, size=32)
        images = torch.from_numpy(to_batch([tinted(rng, label, (32, 32)) for label in labels]))
        loss = torch.nn.functional.cross_entropy(
            network((images - 0.5) / 0.5), torch.tensor(labels)
        )
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()

    for name in ("good", "bad"):
        save_file(network.state_dict(), folder / f"{name}.safetensors")
        write(
            folder / f"{name}.yaml",
            f"source: timm:test_resnet\nweights: {name}.safetensors\n"
            f"classes: [{', '.join(COLOURS)}]\n"
            "preprocess: {size: 32, mean: [0.5, 0.5, 0.5], std: [0.5, 0.5, 0.5]}\n",
        )
        network.fc.bias.data[2] -= 100
    return folder
