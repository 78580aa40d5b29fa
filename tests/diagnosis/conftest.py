import pytest

import robustgate
from tests.diagnosis.support import SUITE, network, save
from tests.support import write, write_photos


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    return write_photos(tmp_path_factory.mktemp("tints"), per_class=40)


@pytest.fixture
def explain(tmp_path, photos):
    """Explains a card against the unspoilt network, on clean photos unless told otherwise."""
    suite = write(tmp_path / "suite.yaml", SUITE)

    def run(candidate, baseline=None, data=photos, **options):
        options = {
            "suite": suite,
            "only": "clean",
            "device": "cpu",
            "out": tmp_path / "out",
        } | options
        baseline = baseline or save(tmp_path, "old", network())
        return robustgate.explain(candidate, baseline, data, **options)

    return run
