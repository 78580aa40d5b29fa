"""A release history that was written in format 1 must open, and go on, in every later release."""

import json
import tarfile

import pytest

from robustgate.models.model import load_model
from tests.project.support import run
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
    declared = stored.declare()
    champion = load_model(declared).info
    assert (champion.title, champion.preprocess.size) == ("classifier v4 (champion)", (32, 32))
    assert [stored.rollback().version for _ in range(2)] == [3, 1]
    assert stored.promote(2, reason="It was the camera").verdict == "pass"
    assert (stored.served(), stored.registered_models()) == (2, [NAME])


def test_the_commands_go_on_from_it(stored, monkeypatch):
    monkeypatch.chdir(stored.home)
    listed = json.loads(run("history", "--json", "--name", NAME).stdout)
    assert (listed["champion"], len(listed["versions"]), len(listed["changes"])) == (4, 4, 5)
    for words, code, said, served in [
        (["history"], 0, "version 4 is the champion", 3),
        (["promote", 4], 0, "already the champion", 4),
        (["rollback"], 0, "classifier/3 is the champion again", 3),
        (["rollback"], 0, "classifier/1 is the champion again", 1),
        (["promote", 3, "--reason", "Again"], 1, "did not pass the gate", 1),
        (["promote", 2], 2, "rolled back by bob", 1),
        (["promote", 2, "--reason", "It was the camera"], 0, "in place of version 1", 2),
    ]:
        result = run(*words, "--name", NAME)
        assert said in result.output
        assert (result.exit_code, stored.served()) == (code, served)
