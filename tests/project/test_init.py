import json
import os
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path
from types import SimpleNamespace

import pytest
from ruamel.yaml import YAML

from robustgate.evaluation.suites import plan_suite
from robustgate.models.declarations import declare
from robustgate.project.comparison import declare_models
from robustgate.project.init import requirements
from robustgate.project.init.scaffold import init
from robustgate.project.project import Project
from tests.project.support import git, run, write_model
from tests.support import edit, refused, write, write_photos

THEIRS = {
    "dvc.yaml": "stages:\n  data:\n    cmd: echo 1 > outputs/plots\n    outs: [outputs/plots]\n",
    "params.yaml": "seed: 42\nmodel: {depth: 18}\n",
    "outputs/plots": "a week's work",
}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """A repository with no commit yet."""
    git(tmp_path, "init", "--quiet")
    monkeypatch.chdir(tmp_path)
    return tmp_path


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and ".git" not in path.parts)
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def test_this_repositorys_root_is_what_init_writes(folder, repository):
    """After editing one at the root, run `make templates`."""
    written = {path.as_posix() for path in init(Path()).written}
    # The root installs robustgate from itself, and has more to ignore.
    own = {".dvc", ".gitignore", "gates/requirements.txt", "gates/constraints.txt"}
    for name in written - own | {".dvc/config"}:
        text = (folder / name).read_text().replace(f'"3.{sys.version_info.minor}"', '"3.11"')
        assert text == (repository / name).read_text(), name
    assert (folder / ".gitignore").read_text() in (repository / ".gitignore").read_text()
    patterns = ("registry/*.yaml", "gates/*.*", ".github/**/*.yml")
    at_root = {p.relative_to(repository).as_posix() for g in patterns for p in repository.glob(g)}
    assert at_root - written == {".github/workflows/tests.yml"}


def test_dvc_does_not_take_the_template_for_a_second_pipeline(repository):
    from dvc.repo import Repo

    with Repo(str(repository)) as repo:
        assert {Path(stage.path) for stage in repo.index.stages} == {repository / "dvc.yaml"}


def test_nothing_is_overwritten_and_a_second_run_only_fills_gaps(folder):
    write(folder / "gates/pr.yaml", "mine")
    write(folder / ".gitignore", "*.pt\r\nmlruns/")
    assert "kept your own gates/pr.yaml" in run("init").output
    assert (folder / "gates/pr.yaml").read_text() == "mine"
    ignored = (folder / ".gitignore").read_bytes()
    assert ignored.startswith(b"*.pt\r\nmlruns/\r\n")
    assert ignored.count(b"mlruns") == 1
    edit(folder / "params.yaml", "seed: 0", "seed: 1")
    before = contents(folder)
    (folder / "gates/check.py").unlink()
    assert init(Path()).written == [Path("gates/check.py")]
    assert contents(folder) == before
    with refused("params.yaml exists already"):
        init(folder, "timm:resnet18")


@pytest.mark.parametrize("name", THEIRS)
def test_a_name_that_is_taken_moves_the_pipeline_into_gates(folder, name):
    write(folder / name, THEIRS[name])
    result = run("init")
    assert "dvc repro gates/dvc.yaml" in result.output
    assert (folder / name).read_text() == THEIRS[name]
    assert declare_models(Project())["candidate"].origin == "registry/resnet50.yaml"
    assert (
        git(folder, "check-ignore", "gates/outputs/plan", "outputs/plots") == "gates/outputs/plan"
    )
    nightly = (folder / ".github/workflows/robustgate-nightly.yml").read_text()
    assert "dvc repro gates/dvc.yaml\n" in nightly
    assert "announce gates/outputs/gate" in nightly
    assert init(Path()).written == []


def test_outputs_that_only_another_clone_has_are_left_alone_too(folder):
    write(folder / ".gitignore", "outputs/\n")
    assert Path("gates/dvc.yaml") in init(Path()).written
    assert (
        "data outputs/val does" in run("evaluate", "timm:a", "--data=outputs/val", "--out=o").output
    )


@pytest.mark.slow
def test_the_pipeline_runs_beside_the_users_own(folder):
    for name, text in THEIRS.items():
        write(folder / name, text)
    write_photos(folder / "photos", per_class=2)
    init(folder, str(write_model(folder / "models", "mine")), data="photos")
    write(folder / "suite.yaml", "system: {decoders: [opencv]}")
    edit(folder / "gates/params.yaml", "suite: pr", "suite: suite.yaml")
    write(folder / "gates/pr.yaml", "checks: [{metric: system/top1, min: 90%}]")
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])

    def shell(*command):
        return subprocess.run(command, env=os.environ | {"PATH": path}, capture_output=True)

    assert b"Run dvc repro gates/dvc.yaml" in shell("python", "gates/check.py").stderr
    assert (done := shell("dvc", "repro", "gates/dvc.yaml")).returncode == 0, done.stderr
    assert shell("python", "gates/check.py").returncode == 0
    assert {name: (folder / name).read_text() for name in THEIRS} == THEIRS


def test_a_folder_that_is_no_repository_becomes_one(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert {Path(".git"), Path(".dvc")} <= set(init(Path()).written)


def test_in_a_subfolder_the_workflows_go_to_the_top(folder, monkeypatch):
    (folder / "vision: cats").mkdir()
    monkeypatch.chdir("vision: cats")
    init(Path())
    gate, nightly = (
        YAML(typ="safe").load(folder / f".github/workflows/robustgate{name}.yml")
        for name in ("", "-nightly")
    )
    assert gate["jobs"]["gate"]["steps"][-1]["with"]["working-directory"] == "vision: cats"
    assert nightly["defaults"]["run"]["working-directory"] == "vision: cats"
    assert nightly["jobs"]["full"]["steps"][-1]["with"]["path"] == "vision: cats/outputs/gate"


def workflows(folder):
    paths = sorted(folder.glob(".github/workflows/*"))
    return {path.name: YAML(typ="safe").load(path) for path in paths}


def gates(folder):
    """The folder that each pull-request job judges, by the name of its check."""
    jobs = [w["jobs"]["gate"] for w in workflows(folder).values() if "pull_request" in w["on"]]
    return {job.get("name", "gate"): job["steps"][-1]["with"]["working-directory"] for job in jobs}


@pytest.mark.parametrize(
    "places", [("cats", "dogs"), (".", "nightly"), ("a/é b", "a/é-b", "a-é/b", "1.0", ".")]
)
def test_each_project_of_a_repository_gets_workflows_of_its_own(folder, places):
    for place in places:
        (folder / place).mkdir(parents=True, exist_ok=True)
        notes = " ".join(init(folder / place).notes)
        assert ("Require its job" in notes) == (place != places[0])
    assert gates(folder) == {"gate": places[0]} | {f"gate ({p})": p for p in places[1:]}
    written = workflows(folder).values()
    assert len({workflow["name"] for workflow in written}) == 3 * len(places)
    others = [w["defaults"]["run"]["working-directory"] for w in written if "defaults" in w]
    assert sorted(others) == sorted(2 * places)
    for place in places:
        done = init(folder / place)
        assert (done.written, done.kept) == ([], [])


def test_an_edited_gate_is_kept_but_another_workflow_of_its_name_is_no_gate(folder):
    init(folder)
    usual = folder / ".github/workflows/robustgate.yml"
    edit(usual, r"working-directory: \.", "working-directory: './'  # ours")
    assert init(folder).written == []
    write(usual, "on: push\njobs: {}")
    assert init(folder).written == [Path(".github/workflows/robustgate.root.yml")]
    assert gates(folder) == {"gate (.)": "."}


def test_a_workflow_that_git_ignores_is_pointed_out(folder):
    assert "not gated" not in run("init").output
    write(folder / ".gitignore", ".*\n")
    assert "git ignores .github/" in run("init").output


def test_the_paths_start_from_the_root_and_not_from_the_current_folder(folder):
    write_model(folder / "below/runs", "shipped")
    write_photos(folder / "below/photos", per_class=20)
    init(folder / "below", "runs/shipped.onnx", data="photos")
    card = declare("registry/model.yaml", folder / "below").card
    assert (card.source, card.classes) == ("onnx:../runs/shipped.onnx", ("red", "green", "blue"))
    assert {path.name for path in folder.iterdir()} == {".git", ".github", "below"}


def test_own_weights_get_a_card_and_the_data_gets_its_suites(folder):
    photos = write_photos(folder / "my photos", per_class=1)
    (photos / "red").rename(photos / "true")
    notes = init(
        folder, "timm:test_resnet", str(write(folder / "runs/#1.pt", "")), str(photos)
    ).notes
    edit(folder / "registry/model.yaml", r"classes: \?\?\?", "classes: [blue, green, true]")
    edit(folder / "registry/model.yaml", r"(?s)preprocess:.*", "")
    params, models = Project().params, declare_models(Project())
    assert models["candidate"] == models["baseline"]
    assert models["candidate"].classes == ("blue", "green", "true")
    assert models["candidate"].card.weights == "../runs/#1.pt"
    assert (params.data, params.policy) == ("my photos", "gates/pr.yaml")
    assert "has ??? for classes, size, mean, std" in notes[0]
    assert "For the pr suite on 3 photos" in notes[1]
    assert [path.name for path in (folder / "registry").iterdir()] == ["model.yaml"]
    nightly = (folder / ".github/workflows/robustgate-nightly.yml").read_text()
    assert "suite=gates/suites/full.yaml," in nightly
    assert plan_suite("gates/suites/full.yaml") == tuple(
        plan for plan in plan_suite("full") if plan.family != "dataset"
    )


def test_a_published_model_keeps_its_own_classes(folder):
    init(folder, "timm:resnet18.a1_in1k", data=str(write_photos(folder / "photos", per_class=1)))
    assert declare(Project().params.model).classes is None


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"model": "best.pt"}, "as --weights"),
        ({"weights": "best.pt"}, "needs --model"),
        ({"model": "timm:resnet18", "weights": "best.pt"}, "no weights file at best.pt"),
        ({"model": "tim:resnet18"}, "Write timm:NAME"),
        ({"data": "photos"}, "photos does not exist"),
        ({"data": "https://me:secret@127.0.0.1/photos.zip"}, "has credentials"),
    ],
)
def test_a_slip_leaves_nothing_behind(folder, arguments, message):
    with refused(message) as caught:
        init(folder, **arguments)
    assert "secret" not in str(caught.value)
    assert contents(folder) == {}


@pytest.mark.parametrize(
    ("origin", "line", "warned"),
    [
        (None, "robustgate==1.2", False),
        ({"url": "file:///w/r.whl", "archive_info": {}}, "robustgate @ file:///w/r.whl", True),
        (
            {"url": "https://example.com/r.git", "vcs_info": {"vcs": "git", "commit_id": "abc"}},
            "robustgate @ git+https://example.com/r.git@abc",
            False,
        ),
    ],
)
def test_the_workflows_install_the_robustgate_that_wrote_them(monkeypatch, origin, line, warned):
    installed = SimpleNamespace(version="1.2", read_text=lambda _: origin and json.dumps(origin))
    monkeypatch.setattr(requirements, "distribution", lambda _: installed)
    text, warning = requirements.requirements()
    assert (text.splitlines()[-1], bool(warning)) == (line, warned)


def test_ci_installs_the_versions_that_init_found(folder):
    init(folder)
    assert "--constraint constraints.txt\n" in (folder / "gates/requirements.txt").read_text()
    pins = (folder / "gates/constraints.txt").read_text().splitlines()
    assert {f"{name}=={version(name).split('+')[0]}" for name in ("torch", "pathspec")} <= set(pins)
    assert not [pin for pin in pins if pin.startswith("robustgate") or "+" in pin]


def test_a_champion_that_ci_could_not_find_is_pointed_out(folder, monkeypatch):
    assert "MLFLOW_TRACKING_URI" not in run("init").output
    edit(folder / "params.yaml", "baseline: \\S+", "baseline: champion")
    assert "CI cannot find `baseline: champion`" in run("init").output
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "http://127.0.0.1:1")
    assert "CI cannot find" not in run("init").output


def test_gitlab_gets_a_pipeline_in_place_of_the_workflows(folder):
    assert run("init", "--ci", "gitlab").exit_code == 0
    assert init(folder).written == []
    assert not (folder / ".github").exists()
    load = YAML(typ="safe").load
    assert load(folder / ".gitlab-ci.yml") == {"include": [{"local": "gates/gitlab-ci.yml"}]}

    (second := folder / "vision: cats").mkdir()
    notes = " ".join(init(second, ci="gitlab").notes)
    assert "not gated until .gitlab-ci.yml has" in notes
    assert "vision: cats/gates/gitlab-ci.yml" in notes
    ours, theirs = (load(root / "gates/gitlab-ci.yml") for root in (second, folder))
    assert (len(ours), ours.keys() & theirs.keys()) == (3, set())
    shared = ours[ours["robustgate gate (vision: cats)"]["extends"]]
    assert shared["variables"]["PROJECT_FOLDER"] == "vision: cats"
