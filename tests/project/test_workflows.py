"""The CI jobs' own commands, in fresh clones of a project whose weights come from a DVC stage."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from robustgate.project.init.scaffold import init
from tests.project.support import SUITE, commit, dvc, git, run, write_model, write_policy
from tests.registry.conftest import running_server, server  # noqa: F401
from tests.support import edit, write, write_photos

TRAINING = """
stages:
  train:
    cmd: cp recipe.onnx models/net.onnx
    deps: [recipe.onnx, data/train]
    outs: [models/net.onnx]
"""
load = YAML(typ="safe").load


def train(origin, **changes):
    """Commit a new model, and push its weights."""
    write_model(origin.parent / "made", "net", **changes)
    shutil.copy(origin.parent / "made/net.onnx", origin / "recipe.onnx")
    dvc(origin, "repro", "train")
    dvc(origin, "push", "train", "data.dvc")
    return commit(origin)


@pytest.fixture
def origin(tmp_path):
    (origin := tmp_path / "origin").mkdir()
    git(origin, "init", "--quiet", "--initial-branch=main")
    write_photos(origin / "data/test", per_class=40)
    write(origin / "data/train/large.bin", "the training set")
    write(origin / "dvc.yaml", TRAINING)
    write_model(origin / "models", "net")
    init(origin, "models/net.yaml", data="data/test")
    write(origin / "suite.yaml", SUITE)
    write_policy(origin, {"metric": "clean/top1", "max_drop": 0.1})
    edit(origin / "gates/params.yaml", "suite: pr", "suite: suite.yaml")
    edit(origin / "gates/params.yaml", "policy: gates/pr.yaml", "policy: policy.yaml")
    dvc(origin, "remote", "add", "--default", "store", str(tmp_path / "remote"))
    dvc(origin, "add", "data")
    train(origin)
    return origin


def clone(origin, name, *options):
    git(origin.parent, "clone", "--quiet", *options, origin.as_uri(), name)
    return origin.parent / name


def shell(script, folder, **variables):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    env = os.environ | {"PATH": path, "RUNNER_TEMP": str(folder.parent), "CI": "true"} | variables
    command = ["bash", "-eo", "pipefail", "-c", script]
    return subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)


def script_of(steps, *names):
    return "\n".join(step["run"] for step in steps if step.get("name", "").startswith(names))


def test_only_what_the_gate_reads_is_pulled(origin, monkeypatch):
    monkeypatch.chdir(fresh := clone(origin, "fresh"))
    assert run("pull").stdout.splitlines() == ["pulled models/net.onnx", "pulled data/test"]
    assert len(list(fresh.glob("data/test/*/*.jpg"))) == 120
    assert not (fresh / "data/train").exists()
    assert run("pull").exit_code == 0


def test_a_pull_that_fails_costs_no_file(origin, monkeypatch):
    monkeypatch.chdir(fresh := clone(origin, "fresh"))
    mine = [write(fresh / name, "a week's work") for name in ("models/net.onnx", "data/train/new")]
    photo = (origin / "data/test/red/1.jpg").read_bytes()
    next(f for f in origin.parent.glob("remote/files/*/*/*") if f.read_bytes() == photo).unlink()
    result = run("pull")
    assert (result.exit_code, "DVC could not pull data/test" in result.stderr) == (2, True)
    assert [file.read_text() for file in mine] == ["a week's work"] * 2


def test_a_label_file_its_photos_and_weights_behind_a_link_are_pulled(origin, monkeypatch):
    write(origin / "data/labels.csv", "path,label\ntest/red/1.jpg,red\n")
    edit(origin / "gates/params.yaml", "data: data/test", "data: data/labels.csv")
    (origin / "models/latest.onnx").symlink_to("net.onnx")
    edit(origin / "models/net.yaml", "net.onnx", "latest.onnx")
    dvc(origin, "add", "data")
    dvc(origin, "push", "data.dvc")
    commit(origin)
    monkeypatch.chdir(fresh := clone(origin, "fresh"))
    assert run("pull").stdout.split()[1::2] == [
        "models/net.onnx",
        "data/labels.csv",
        "data/test/red",
    ]
    assert not (fresh / "data/train").exists()
    assert run("pull", "data/train").stdout == "pulled data/train\n"


@pytest.mark.slow
def test_a_pull_request_is_judged_against_what_it_was_merged_into(origin):
    stale = git(origin, "rev-parse", "HEAD")
    git(origin, "switch", "--quiet", "--create", "change")
    head = train(origin, blue=-1)
    git(origin, "switch", "--quiet", "main")
    base = commit(origin)
    git(origin, "switch", "--quiet", "--create", "merged")
    git(origin, "merge", "--quiet", "--no-ff", "--no-edit", "change")

    check = script_of(load(origin / ".github/actions/gate/action.yml")["runs"]["steps"], "Check")
    done = shell(check, clone(origin, "job", "--depth=1"), EVENT_BASE=stale, EVENT_HEAD=head)
    assert done.returncode == 1, done.stderr
    assert f"at {base[:12]}" in done.stdout

    init(origin, ci="gitlab")
    jobs = load(origin / "gates/gitlab-ci.yml")
    script, job = "\n".join(jobs["robustgate gate"]["script"]), clone(origin, "gitlab", "-bchange")
    done = shell(script, job, CI_PROJECT_DIR=str(job), CI_MERGE_REQUEST_TARGET_BRANCH_NAME="main")
    assert done.returncode == 1, done.stderr
    assert (job / jobs["robustgate gate"]["artifacts"]["reports"]["junit"]).is_file()


@pytest.mark.slow
def test_each_of_two_projects_blocks_its_own_regression(tmp_path):
    (origin := tmp_path / "origin").mkdir()
    git(origin, "init", "--quiet", "--initial-branch=main")
    projects = {"robustgate.yml": "cats", "robustgate.dogs.yml": "dogs"}
    for seed, name in enumerate(projects.values()):
        write_photos(origin / name / "photos", per_class=40, seed=seed)
        write_model(origin / name, "net")
        init(origin / name, "net.yaml", data="photos")
        write(origin / name / "suite.yaml", SUITE)
        write_policy(origin / name, {"metric": "clean/top1", "max_drop": 0.1})
        edit(origin / name / "params.yaml", "suite: pr", "suite: suite.yaml")
        edit(origin / name / "params.yaml", "policy: gates/pr.yaml", "policy: policy.yaml")
    base = commit(origin)
    check = script_of(load(origin / ".github/actions/gate/action.yml")["runs"]["steps"], "Check")
    for worse in projects.values():
        git(origin, "switch", "--quiet", "--create", worse, base)
        write_model(origin / worse, "net", blue=-1)
        head, job, codes = commit(origin), clone(origin, f"job-{worse}"), {}
        for workflow in projects:
            steps = load(job / ".github/workflows" / workflow)["jobs"]["gate"]["steps"]
            folder = steps[-1]["with"]["working-directory"]
            variables = {"EVENT_BASE": base, "EVENT_HEAD": head, "RUNNER_TEMP": f"{job}-{folder}"}
            codes[folder] = shell(check, job / folder, **variables).returncode
        assert codes == {name: int(name == worse) for name in projects.values()}


@pytest.mark.slow
@pytest.mark.usefixtures("server")
def test_after_a_merge_a_good_model_is_promoted_and_at_night_a_worse_one_fails(origin):
    def job(workflow, name, params):
        (own,) = load(origin / f".github/workflows/robustgate-{workflow}.yml")["jobs"].values()
        script = script_of(own["steps"], "Pull", "Measure")
        return shell(script, clone(origin, name), ROBUSTGATE_PARAMS=params)

    first = shell("dvc repro gates/dvc.yaml; robustgate promote --first --reason Ships", origin)
    assert first.returncode == 0, first.stderr
    train(origin, scale=2)
    good = job("promote", "good", "baseline=champion")
    assert good.returncode == 0, good.stderr
    assert "/2" in good.stdout.splitlines()[-1]
    train(origin, blue=-1)
    worse = job("nightly", "worse", "images=90")
    assert worse.returncode == 1, worse.stderr
