"""A version is promoted only on its own project's terms, and only by its own project."""

import shutil

import pytest

from tests.project.support import commit, git, repro, write_policy
from tests.registry.test_commands import begin, furnish, history, ok
from tests.support import edit, write

LAX = {"metric": "clean/top1", "min": "50%"}


@pytest.fixture
def regressed(local, monkeypatch):
    """Version 1 is the champion, and version 2 has lost a class."""
    home = furnish(local.home, monkeypatch)
    begin()
    repro(model="worse.yaml", baseline="champion")
    return home


def test_a_run_with_other_terms_leaves_the_verdict_alone(regressed, monkeypatch):
    write_policy(regressed / "lax", LAX)
    monkeypatch.setenv("ROBUSTGATE_PARAMS", "policy=lax/policy.yaml")
    assert "allows no promotion" in repro()
    assert "allows no promotion" in ok("promote", code=2)
    ok("promote", 2, code=1)
    ok("promote", "models:/classifier/2", code=1)


def test_a_policy_that_was_edited_for_one_run_allows_no_promotion(regressed):
    strict = (regressed / "policy.yaml").read_text()
    write_policy(regressed, LAX)
    repro()
    write(regressed / "policy.yaml", strict)
    assert "the policy differed" in ok("promote", 2, code=2)


def test_photos_that_were_moved_away_for_one_run_allow_no_promotion(regressed, tmp_path):
    shutil.move(regressed / "photos/blue", tmp_path / "blue")
    repro()
    shutil.move(tmp_path / "blue", regressed / "photos/blue")
    assert "the photos differed" in ok("promote", 2, code=2)


def test_asking_for_the_champion_as_the_baseline_is_no_trial(local, monkeypatch):
    furnish(local.home, monkeypatch)
    begin()
    monkeypatch.setenv("ROBUSTGATE_PARAMS", "baseline=champion, model=second.yaml, seed=0")
    repro()
    assert "in place of version 1" in ok("promote")


@pytest.mark.parametrize("ids", [("doors", "hinges"), (None, None), (None, "hinges")])
@pytest.mark.slow
def test_a_second_project_cannot_use_the_first_ones_name(local, monkeypatch, tmp_path, ids):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{local.home / 'mlflow.db'}")

    def start(folder, project):
        (home := tmp_path / folder).mkdir()
        furnish(home, monkeypatch)
        write(home / ".gitignore", f"/outputs/\n# {folder}\n")
        if project:
            edit(home / "params.yaml", "device: cpu", f"device: cpu\nproject: {project}")
        git(home, "init", "--quiet")
        commit(home)
        return home

    doors = start("doors", ids[0])
    begin()
    start("hinges", ids[1])
    for baseline in ("shipped", "champion", "first.yaml"):
        refusal = repro(2, model="second.yaml", baseline=baseline)
        assert "is another project's" in refusal
    for command in (["rollback"], ["promote", 1]):
        assert "is another project's" in ok(*command, code=2)
    assert len(history()["versions"]) == 1

    commit(doors)
    git(tmp_path, "clone", "--quiet", "--depth=1", doors.as_uri(), "colleague")
    monkeypatch.chdir(tmp_path / "colleague")
    repro(model="second.yaml", baseline="shipped")
    assert "in place of version 1" in ok("promote")

    monkeypatch.chdir(tmp_path / "hinges")
    line = repro(2).partition("write `")[2].partition("`")[0]
    edit(tmp_path / "hinges/params.yaml", r"device: cpu(\nproject: .*)?", f"device: cpu\n{line}")
    repro()
