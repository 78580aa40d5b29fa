"""A pull request cannot pass itself: real repositories, cloned as a CI runner clones them."""

import json
import os
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Barrier

import pytest
from ruamel.yaml import YAML

from robustgate.project.check import check
from robustgate.project.comparison import declare_models
from robustgate.project.git import find_commit
from robustgate.project.project import Project
from robustgate.storage.files import sha256_of
from tests.project.support import PARAMS, SUITE, commit, dvc, git, run, write_model, write_policy
from tests.support import edit, refused, write, write_photos

STRICT = {"metric": "clean/top1", "max_drop": "10%"}
OUT = Path("outputs/check")


@pytest.fixture
def origin(tmp_path, monkeypatch):
    """On main, with a good model, `new`. The test then commits the branch."""
    folder = tmp_path / "origin"
    write_photos(folder / "photos", per_class=20)
    write_model(folder, "old", blue=-1, scale=3)
    write_model(folder, "new")
    write(folder / "params.yaml", PARAMS)
    write(folder / "suite.yaml", SUITE)
    write(folder / ".gitignore", "/outputs/\n")
    write_policy(folder, STRICT)
    git(folder, "init", "--quiet", "--initial-branch=main")
    monkeypatch.chdir(folder)
    return folder


def branch(folder):
    base = commit(folder)
    git(folder, "switch", "--quiet", "--create", "change")
    return base


def worsen(folder):
    write_model(folder, "new", blue=-1)


def shallow_clone(origin):
    commit(origin)
    git(origin.parent, "clone", "--quiet", "--depth=1", "--branch=change", origin.as_uri(), "clone")
    return origin.parent / "clone"


def run_action(repository, clone, base, scratch):
    """Each of the action's own commands, but for the installation. Returns the exit codes."""
    steps = YAML(typ="safe").load(repository / ".github/actions/gate/action.yml")["runs"]["steps"]
    env = os.environ | {
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
        "RUNNER_TEMP": str(scratch),
        "GITHUB_STEP_SUMMARY": str(scratch / "summary"),
        "GITHUB_OUTPUT": str(scratch / "output"),
    }
    return [
        subprocess.run(
            ["bash", "-eo", "pipefail", "-c", step["run"]],
            cwd=clone,
            env=env | dict.fromkeys(step["env"], "") | {"BASE_REF": base},
        ).returncode
        for step in steps
        if "run" in step and step["name"] != "Install"
    ]


def test_the_workflow_blocks_a_worse_model_with_a_looser_policy(origin, repository, tmp_path):
    base = branch(origin)
    worsen(origin)
    write_policy(origin, STRICT | {"max_drop": "60%"})
    assert check(Project(), OUT).passed
    clone = shallow_clone(origin)
    assert run_action(repository, clone, base, tmp_path) == [1, 0]
    summary = (tmp_path / "summary").read_text()
    assert re.match(r"## FAIL: onnx:new.onnx \S+ may not replace onnx:new.onnx \S+\n", summary)
    assert "edits policy.yaml" in summary
    assert (tmp_path / "output").read_text() == "outcome=regressed\n"
    assert git(clone, "status", "--porcelain") == ""


@pytest.mark.parametrize(
    ("attempt", "reported"),
    [
        (lambda f: edit(f / "params.yaml", "old.yaml", "none"), "sets baseline to none"),
        (lambda f: edit(f / "params.yaml", "policy.yaml", "lax.yaml"), "sets policy to lax.yaml"),
        (lambda f: edit(f / "params.yaml", "cpu", "cpu\nseed: 3"), "sets seed to 3"),
        (lambda f: edit(f / "params.yaml", "cpu", "cpu\nimages: 1"), "sets images to 1"),
        (lambda f: edit(f / "params.yaml", "photos", "easy"), "sets data to easy"),
        (lambda f: write(f / "suite.yaml", "{}"), "edits suite.yaml"),
        (lambda f: (f / "policy.yaml").unlink(), "edits policy.yaml"),
        (lambda f: shutil.rmtree(f / "photos/blue"), "edits photos"),
    ],
)
def test_every_attempt_is_reported_and_has_no_effect(origin, attempt, reported):
    branch(origin)
    worsen(origin)
    honest = check(Project(), OUT, base_ref="main")
    assert (honest.outcome, honest.base.ignored) == ("regressed", ())
    attempt(origin)
    commit(origin)
    verdict = check(Project(), OUT, base_ref="main")
    assert verdict.findings == honest.findings
    (ignored,) = verdict.base.ignored
    assert ignored.startswith(reported)


def test_a_waiver_counts_once_it_is_on_the_base_branch(origin):
    branch(origin)
    worsen(origin)
    fingerprint = check(Project(), OUT).candidate.fingerprint
    waiver = {"check": "clean/top1", "reason": "Blue is retired", "expires": "2999-01-01"}
    write_policy(origin, STRICT, waivers=[waiver | {"fingerprint": fingerprint}])
    verdict = check(Project(), OUT, base_ref="main")
    assert verdict.outcome == "regressed"
    assert "adds a waiver for clean/top1" in verdict.base.ignored

    git(origin, "commit", "--quiet", "--message", "Waive", "policy.yaml")
    git(origin, "branch", "--force", "main")
    assert check(Project(), OUT, base_ref="main").passed
    for report in ("report.md", "report.html", "junit.xml", "verdict.json"):
        assert "Blue is retired" in (OUT / report).read_text()


def test_a_change_that_leaves_the_model_alone_can_always_merge(origin):
    write_policy(origin, STRICT, {"metric": "clean/top1", "max": "1%"})
    branch(origin)
    write_policy(origin, STRICT)
    verdict = check(Project(), OUT, base_ref="main")
    assert (verdict.outcome, verdict.work.needed) == ("pass", 0)


def test_the_anchor_is_the_base_branchs(origin):
    write_model(origin, "anchor")
    write_model(origin, "new", blue=-1, scale=2)
    write_policy(origin, STRICT, anchor="anchor.yaml")
    branch(origin)
    worsen(origin)
    write_model(origin, "anchor", blue=-1)
    verdict = check(Project(), OUT, base_ref="main")
    assert [finding.against for finding in verdict.findings if finding.blocks] == ["anchor"]
    assert verdict.base.ignored == ("edits anchor.onnx",)


@pytest.mark.parametrize("ref", ["main", "origin/main"])
def test_a_shallow_clone_fetches_the_branch_and_not_a_tag_of_its_name(origin, monkeypatch, ref):
    base = branch(origin)
    worsen(origin)
    commit(origin)
    git(origin, "tag", "main")
    monkeypatch.chdir(shallow_clone(origin))
    git(".", "tag", ref)
    assert check(Project(), OUT, base_ref=ref).base.commit == base


def test_head_is_this_clones_and_not_the_remotes(origin, monkeypatch):
    commit(origin)
    git(origin.parent, "clone", "--quiet", origin, "clone")
    monkeypatch.chdir(clone := origin.parent / "clone")
    commits = commit(clone), commit(clone)
    assert (find_commit(clone, "HEAD~1"), find_commit(clone, "HEAD")) == commits


def test_a_branch_that_would_break_the_gate_cannot_merge(origin):
    branch(origin)
    write_policy(origin, STRICT | {"metric": "clean/top_1"})
    with refused("would break the gate once merged", "Did you mean 'clean/top1'?"):
        check(Project(), OUT, base_ref="main")
    assert not (OUT / "verdict.json").exists()


def test_a_factory_installed_from_the_repository_is_each_sides_own(origin, monkeypatch):
    factory = """
import torch

class Net(torch.nn.Module):
    def forward(self, images):
        return images.mean((2, 3)) + torch.tensor([0.0, 0.0, 0.0])
"""
    write(origin / "libs/team_nets.py", factory)
    monkeypatch.syspath_prepend(origin / "libs")
    edit(origin / "new.yaml", "onnx:new.onnx", "python:team_nets:Net")
    branch(origin)
    edit(origin / "libs/team_nets.py", r"0.0\]", "-1.0]")
    assert check(Project(), OUT, base_ref="main").outcome == "regressed"


def test_a_factory_may_not_do_without_a_file_that_the_checkout_lacks(origin):
    factory = """
import os, torch

class Net(torch.nn.Module):
    def forward(self, images):
        return images.mean((2, 3)) * (1 if os.path.exists("tuned.bin") else -1)
"""
    write(origin / "net.py", factory)
    write(origin / ".gitignore", "/outputs/\ntuned.bin\n")
    edit(origin / "new.yaml", "onnx:new.onnx", "python:net:Net")
    branch(origin)
    write(Path("tuned.bin"), "")
    with refused("On main", "reads tuned.bin, which is not in git"):
        check(Project(), OUT, base_ref="main")


def test_what_has_no_base_is_refused(origin, monkeypatch, tmp_path):
    empty = git(origin, "commit-tree", "-m", "Start", git(origin, "write-tree"))
    branch(origin)
    with refused("there is no params.yaml", "Merge the set-up first"):
        check(Project(), OUT, base_ref=empty)
    with refused("'mian' is not in this clone"):
        check(Project(), OUT, base_ref="mian")
    for ref in ("", "--upload-pack=x"):
        with refused("not a git ref"):
            check(Project(), OUT, base_ref=ref)
    shutil.rmtree(".git")
    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(tmp_path))
    with refused("in a git clone"):
        check(Project(), OUT, base_ref="main")


def test_weights_that_nothing_tracks_must_be_pinned(origin):
    write(origin / ".gitignore", "/outputs/\n*.onnx\n")
    branch(origin)
    with refused("On main", "new.onnx is tracked by neither git nor DVC"):
        check(Project(), OUT, base_ref="main")
    pin = f"sha256: {sha256_of(origin / 'new.onnx')}\n"
    write(origin / "new.yaml", (origin / "new.yaml").read_text() + pin)
    git(origin, "branch", "--force", "main", commit(origin))
    assert check(Project(), OUT, base_ref="main").passed
    worsen(origin)
    with refused("On main", "pins the weights"):
        check(Project(), OUT, base_ref="main")


@pytest.mark.parametrize("place", ["photos", "../elsewhere/photos"])
def test_photos_outside_git_are_used_but_not_those_that_the_branch_adds(origin, place):
    (origin / place).parent.mkdir(exist_ok=True)
    (origin / "photos").rename(origin / place)
    write(origin / ".gitignore", "/outputs/\n/photos/\n")
    edit(origin / "params.yaml", "photos", place)
    branch(origin)
    worsen(origin)
    write_photos(origin / "photos/red/more", per_class=5, seed=9)
    git(origin, "add", "--force", "photos/red/more")
    verdict = check(Project(), OUT, base_ref="main")
    assert (verdict.outcome, verdict.images) == ("regressed", 60)


def test_a_label_file_is_the_base_branchs(origin):
    lines = [f"{path.relative_to(origin)},{path.parent.name}\n" for path in origin.rglob("*.jpg")]
    write(origin / "labels.csv", "path,label\n" + "".join(lines))
    write(origin / ".gitignore", "/outputs/\n/photos/\n")
    edit(origin / "params.yaml", "photos", "labels.csv")
    branch(origin)
    worsen(origin)
    edit(origin / "labels.csv", ".*blue\n", "")
    verdict = check(Project(), OUT, base_ref="main")
    assert (verdict.outcome, verdict.base.ignored) == ("regressed", ("edits labels.csv",))


def test_a_project_in_a_subfolder(origin, monkeypatch, tmp_path):
    (origin / ".git").rename(tmp_path / ".git")
    branch(origin)
    worsen(origin)
    assert check(Project(), OUT, base_ref="main").outcome == "regressed"


def test_dvc_gives_back_the_weights_and_photos_that_the_branch_replaced(
    origin, monkeypatch, tmp_path
):
    dvc(origin, "init")
    dvc(origin, "remote", "add", "--default", "store", str(tmp_path / "remote"))
    dvc(origin, "add", "new.onnx", "photos")
    dvc(origin, "push")
    branch(origin)
    worsen(origin)
    shutil.rmtree(origin / "photos/blue")
    dvc(origin, "add", "new.onnx", "photos")
    dvc(origin, "push")
    monkeypatch.chdir(clone := shallow_clone(origin))
    dvc(clone, "pull")
    verdict = check(Project(), OUT, base_ref="origin/main")
    assert (verdict.outcome, verdict.images) == ("regressed", 60)
    assert verdict.base.ignored == ("edits photos",)

    worse = (clone / "new.onnx").read_bytes()
    write_model(clone, "new")
    with refused("new.onnx is still origin/main's file", "dvc pull"):
        check(Project(), OUT, base_ref="origin/main")

    write(clone / "new.onnx", worse)
    shutil.rmtree(tmp_path / "remote")
    shutil.rmtree(".dvc/cache")
    with refused("DVC could not fetch new.onnx", "dvc push"):
        check(Project(), OUT, base_ref="origin/main")


@pytest.mark.parametrize("link", ["copy", "symlink"])
def test_weights_left_by_any_other_revision_are_refused_and_new_ones_judged(origin, link):
    dvc(origin, "init")
    write(origin / ".dvc/config", f"[cache]\ntype = {link}\n")
    (origin / "new.onnx").rename(origin / "run.onnx")
    (origin / "new.onnx").symlink_to("run.onnx")

    def train(**shape):
        write_model(origin.parent, "trained", **shape)
        (origin / "run.onnx").unlink()
        shutil.copy(origin.parent / "trained.onnx", origin / "run.onnx")

    dvc(origin, "add", "run.onnx")
    branch(origin)
    left = []
    for shape in ({"scale": 2}, {"blue": -1}):
        shutil.copy(origin / "run.onnx", origin.parent / f"{len(left)}", follow_symlinks=False)
        left.append(origin.parent / f"{len(left)}")
        train(**shape)
        dvc(origin, "add", "run.onnx")
    for file, whose in zip(left, ("still main's file", "another revision's file"), strict=True):
        file.replace(origin / "run.onnx")
        with refused("run.onnx is", whose, "dvc checkout"):
            check(Project(), OUT, base_ref="main")
    train(blue=-2)
    assert check(Project(), OUT, base_ref="main").outcome == "regressed"


@pytest.mark.parametrize("name", ["params.yaml", "policy.yaml", "new.onnx"])
def test_a_link_does_not_lead_the_base_into_the_working_folder(origin, name):
    real = (origin / name).rename(origin / f"real-{name}")
    (origin / name).symlink_to(real)
    branch(origin)
    write(real, real.read_bytes() + b"\n")
    edit(origin / "new.yaml", "bilinear", "bicubic")  # an unchanged model may mend the policy
    with refused("On main", f"real-{name}", "working folder"):
        check(Project(), OUT, base_ref="main")


@pytest.mark.parametrize(
    ("file", "old", "new"),
    [("new.yaml", "onnx:", "onnx:file://{}/"), ("params.yaml", "photos", "file://{}/photos")],
)
def test_a_file_url_does_not_lead_the_base_into_the_working_folder(origin, file, old, new):
    edit(origin / file, old, new.format(origin))
    branch(origin)
    worsen(origin)
    with refused("On main", "branch"):
        check(Project(), OUT, base_ref="main")


def test_two_runs_export_one_base_revision_once(origin, monkeypatch):
    branch(origin)
    edit(origin / "params.yaml", "old.yaml", "git:main")
    both, exports, load = Barrier(2), [], Project.load_model
    monkeypatch.setattr(Project, "load_model", lambda *given: exports.append(given) or load(*given))

    def baseline(_):
        both.wait()
        return declare_models(Project())["baseline"]

    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(baseline, range(2))
    assert (first, len(exports)) == (second, 1)
    assert sha256_of(Path(first.weights_path)) == first.card.sha256


def test_a_project_is_checked_from_any_folder(origin, monkeypatch):
    branch(origin)
    worsen(origin)
    monkeypatch.chdir(origin.parent)
    assert check(Project(origin), OUT, base_ref="main").outcome == "regressed"


def test_the_baseline_is_built_from_the_base_branchs_code(origin):
    factory = """
import torch
from offsets import BLUE

class Net(torch.nn.Module):
    def forward(self, images):
        return images.mean((2, 3)) + torch.tensor([0.0, 0.0, BLUE])
"""
    write(origin / "net.py", factory)
    write(origin / "offsets.py", "BLUE = 0.0\n")
    edit(origin / "new.yaml", "onnx:new.onnx", "python:net:Net")
    branch(origin)
    write(origin / "offsets.py", "BLUE = -1.0\n")
    assert check(Project(), OUT, base_ref="main").outcome == "regressed"


def test_a_git_baseline_is_the_model_that_the_ref_declares(origin):
    branch(origin)
    good = check(Project(), OUT).candidate.fingerprint
    worsen(origin)
    edit(origin / "params.yaml", "old.yaml", "git:main")
    verdict = check(Project(), OUT)
    assert (verdict.outcome, verdict.baseline.fingerprint) == ("regressed", good)
    assert verdict.baseline.title.endswith(".onnx at git:main")
    assert json.loads((OUT / "verdict.json").read_text())["base"] is None


def test_a_workflow_can_set_params_for_one_run(origin, monkeypatch):
    monkeypatch.setenv("ROBUSTGATE_PARAMS", "images=7, baseline=new.yaml")
    assert (Project().params.images, declare_models(Project())["baseline"].origin) == (
        7,
        "new.yaml",
    )
    for text, message in [("sead=1", "Did you mean 'seed'?"), ("seed: 1", "Write it like")]:
        monkeypatch.setenv("ROBUSTGATE_PARAMS", text)
        with refused("ROBUSTGATE_PARAMS", message):
            declare_models(Project())


def test_the_command_in_a_report_has_the_overrides_and_the_log_no_password(origin, monkeypatch):
    monkeypatch.setenv("ROBUSTGATE_PARAMS", "images=7, seed=2")
    assert (
        check(Project(), OUT).command
        == "export ROBUSTGATE_PARAMS='images=7, seed=2'; robustgate check"
    )
    for key in ("data=", "model=onnx:"):
        monkeypatch.setenv("ROBUSTGATE_PARAMS", f"{key}http://ann:sesame@127.0.0.1/file")
        output = run("check").output
        assert "has credentials" in output
        assert "sesame" not in output


@pytest.mark.parametrize("link", ["ignored", "absolute", "inner"])
def test_a_link_does_not_give_the_base_the_branchs_photos(origin, link):
    (origin / "photos").rename(store := origin / "store")
    if link == "inner":
        (origin / "photos").mkdir()
        for folder in store.iterdir():
            (origin / "photos" / folder.name).symlink_to(folder)
    else:
        (origin / "photos").symlink_to("store" if link == "ignored" else store)
    write(origin / ".gitignore", "/outputs/\n" + "/photos\n" * (link == "ignored"))
    branch(origin)
    worsen(origin)
    assert check(Project(), OUT, base_ref="main").outcome == "regressed"
    for photo in sorted(store.glob("blue/*"))[1:]:
        photo.unlink()
    commit(origin)
    with refused("A link leads to store", "this branch has changed"):
        check(Project(), OUT, base_ref="main")
