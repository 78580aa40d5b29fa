"""What a candidate is held to when the user names nothing: the model before it, and the first."""

from pathlib import Path

import pytest

from robustgate import Verdict
from robustgate.project.project import Project
from tests.project.support import PARAMS, commit, dvc, git, repro, run, write_model, write_policy
from tests.support import edit, write, write_photos

MARGIN = {"metric": "clean/top1", "max_drop": "12%"}
# Each loses about 8 points on the one before.
STEPS = (-0.091, -0.123, -0.158)


@pytest.fixture
def home(tmp_path, monkeypatch):
    folder = tmp_path / "home"
    write_photos(folder / "photos", per_class=100)
    write_model(folder, "new")
    write(folder / "params.yaml", PARAMS.replace("old.yaml", "shipped"))
    write(folder / "suite.yaml", "canvas: 32\n")
    write(folder / ".gitignore", "/outputs/\n/ml*\n")
    write_policy(folder, MARGIN)
    git(folder, "init", "--quiet", "--initial-branch=main")
    monkeypatch.chdir(folder)
    return folder


def check(*options, code):
    result = run("check", *options)
    assert result.exit_code == code, result.output
    return Verdict.read(Path("outputs/check/verdict.json"), "") if code != 2 else result.output


def pipeline():
    repro()
    return Verdict.read(Path("outputs/gate/verdict.json"), "")


def blocked_by(verdict):
    return {finding.against for finding in verdict.findings if finding.blocks}


def test_a_first_release_says_so_before_and_after_its_commit(home):
    assert "as a first release" in run("check").output
    commit(home)
    write(home / "new.yaml", (home / "new.yaml").read_text() + "# a remark\n")
    assert check(code=0).first_release


def test_a_first_release_with_its_classes_in_the_wrong_order_is_refused(home):
    edit(home / "new.yaml", "red, green, blue", "green, blue, red")
    assert "in the wrong order" in check(code=2)


@pytest.mark.parametrize("baseline", ["shipped", "new.yaml", "./new.yaml"])
def test_the_baseline_is_the_last_other_model_in_git(home, baseline):
    edit(home / "params.yaml", "shipped", baseline)
    write_model(home, "new", blue=STEPS[-1])
    commit(home)
    write_model(home, "new")
    best = commit(home)
    write_model(home, "new", blue=STEPS[-1], scale=2)
    for _ in range(3):  # edited, committed, and followed by a commit that leaves it alone
        verdict = check(code=1)
        assert verdict.baseline.title.endswith(f"at git:{best[:12]}")
        assert blocked_by(verdict) == {"baseline"}
        commit(home)


def test_weights_that_dvc_tracks_are_followed_too(home):
    dvc(home, "init")
    dvc(home, "add", "new.onnx")
    commit(home)
    write_model(home, "new", blue=-1)
    dvc(home, "add", "new.onnx")
    commit(home)
    assert blocked_by(check(code=1)) == {"baseline"}


def test_a_first_release_that_was_never_committed_or_promoted_is_still_the_baseline(home):
    assert pipeline().first_release
    assert pipeline().first_release
    write_model(home, "new", blue=-1)
    verdict = pipeline()
    assert (verdict.outcome, verdict.baseline.title) == ("regressed", "classifier v1")


def test_an_earlier_model_that_cannot_be_had_is_no_first_release_unless_a_person_says_so(home):
    write(home / ".gitignore", "/outputs/\n*.onnx\n")
    commit(home)
    assert check(code=0).first_release
    write_model(home, "next", blue=STEPS[-1])
    edit(home / "params.yaml", "new.yaml", "next.yaml")
    assert "set `baseline: first`" in check(code=2)
    edit(home / "params.yaml", "shipped", "first")
    assert check(code=0).first_release


def test_commits_of_the_sample_or_of_an_unfinished_card_are_no_releases(home):
    edit(home / "params.yaml", "data: photos", "data: sample")
    write_model(home, "new", scale=5)
    commit(home)
    edit(home / "params.yaml", "data: sample", "data: photos")
    edit(home / "new.yaml", "classes", "clases")
    commit(home)
    write_model(home, "new")
    assert check(code=0).first_release
    commit(home)
    git(home, "switch", "--quiet", "--create", "change")
    write_model(home, "new", scale=2)
    assert check("--base-ref", "main", code=0).anchor is None


def drift(home):
    """Main has lost a little since its first commit, and the branch loses a little more."""
    commit(home)
    write_model(home, "new", blue=STEPS[0])
    base = commit(home)
    git(home, "switch", "--quiet", "--create", "change")
    write_model(home, "new", blue=STEPS[1])
    commit(home)
    return base


def test_a_pull_request_is_held_to_the_first_commit_even_from_a_shallow_clone(home, monkeypatch):
    drift(home)
    git(home.parent, "clone", "--quiet", "--depth=1", "--branch=change", home.as_uri(), "clone")
    monkeypatch.chdir(home.parent / "clone")
    result = run("check", "--base-ref", "main")
    assert result.exit_code in (1, 3), result.output
    assert "Only the anchor blocks this model" in result.output


@pytest.mark.parametrize("anchor", ["none", "git:{}"])
def test_a_person_moves_the_anchor_in_a_pull_request_of_its_own(home, anchor):
    base = drift(home)
    git(home, "switch", "--quiet", "--create", "move", "main")
    write_policy(home, MARGIN, anchor=anchor.format(base))
    commit(home)
    check("--base-ref", "main", code=0)
    git(home, "switch", "--quiet", "change")
    assert check("--base-ref", "move", code=0).passed


def test_an_anchor_that_cannot_be_loaded_cannot_be_merged(home):
    commit(home)
    write_policy(home, MARGIN, anchor="missing.yaml")
    assert "would break the gate once merged" in check("--base-ref", "main", code=2)


def test_a_champion_is_held_to_the_first_champion(home):
    pipeline()
    assert run("promote", "--first", "--reason", "It ships").exit_code == 0
    write_model(home, "new", blue=STEPS[0])
    assert pipeline().anchor is None
    assert run("promote").exit_code == 0
    write_model(home, "new", blue=STEPS[1])
    verdict = pipeline()
    assert (verdict.anchor.title, blocked_by(verdict)) == ("classifier v1", {"anchor"})
    assert run("promote").exit_code in (1, 3)


def test_the_pull_request_that_mends_a_refused_policy_can_merge_but_brings_no_model(home):
    write_policy(home, {"metric": "clean/top1", "max_drop": 0.6})
    commit(home)
    assert "allows 60 points" in check("--base-ref", "main", code=2)
    write_policy(home, MARGIN)
    check("--base-ref", "main", code=0)
    write_model(home, "new", scale=2)
    assert "allows 60 points" in check("--base-ref", "main", code=2)


@pytest.mark.parametrize(
    "ship", [pipeline, lambda: commit(Path())], ids=["registered", "committed"]
)
def test_only_one_model_is_a_first_release_under_baseline_first(home, ship):
    edit(home / "params.yaml", "shipped", "first")
    ship()
    write_model(home, "new", blue=-1)
    assert not check(code=1).first_release


def test_a_new_name_does_not_make_a_first_release(home):
    pipeline()
    write(home / "new.yaml", write_model(home, "new", blue=-1).read_text() + "name: other\n")
    assert "write `name: classifier` in the card" in check(code=2)


def test_a_run_with_another_baseline_is_a_trial(home, monkeypatch):
    for baseline, is_trial in {
        "champion": False,
        "shipped": False,
        "first": True,
        "a.yaml": True,
    }.items():
        monkeypatch.setenv("ROBUSTGATE_PARAMS", f"baseline={baseline}")
        assert Project().is_trial == is_trial


def test_an_unchanged_model_passes_a_sliced_check_against_the_anchor(home):
    write_model(home, "old", scale=2)
    check_on_anchor = MARGIN | {"slice": {"class": "*"}, "against": "anchor"}
    write_policy(home, check_on_anchor, anchor="old.yaml")
    commit(home)
    check("--base-ref", "main", code=0)
