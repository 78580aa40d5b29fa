"""A release history that was written in format 1 must open, and go on, in every later release."""

import tarfile

import pytest

from robustgate.models.checkpoints import pull_checkpoint
from robustgate.registry.fetching import declare_version
from tests.registry.support import NAME, ProcessGroup


@pytest.fixture
def stored(repository, tmp_path):
    """Its last promotion, of version 4, was killed just after the claim."""
    with tarfile.open(repository / "tests/fixtures/format-1/registry.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    return ProcessGroup(tmp_path, tmp_path / "mlruns")


def test_the_history_means_the_same(stored):
    history = stored.history()
    assert [(v.verdict, v.against, v.metrics["clean/top1"]) for v in history.versions] == [
        *[("pass", None, 0.5), ("pass", 1, 0.5), ("regressed", 1, 0.5), ("pass", 3, 0.5)]
    ]
    assert [(c.action, c.previous, c.version, c.by, c.reason) for c in history.changes] == [
        ("first", None, 1, "ann", "To begin"),
        ("promote", 1, 2, "ann", None),
        ("rollback", 2, 1, "bob", "Misses at night"),
        ("force", 1, 3, "ann", "Urgent"),
        ("promote", 3, 4, "ann", None),
    ]
    assert (history.champion, stored.served()) == (4, 3)


def test_its_bundles_and_verdicts_are_still_accepted(stored):
    champion, _ = pull_checkpoint(declare_version("champion", NAME, stored.home))
    assert (champion.title, champion.preprocess.size) == ("classifier v4 (champion)", (32, 32))
    assert [stored.rollback().version for _ in range(2)] == [3, 1]
    assert stored.promote(2, reason="It was the camera").verdict == "pass"
    assert (stored.served(), stored.registered_models()) == (2, [NAME])
