"""A team's releases, through the command line, on models that are really measured."""

import json
import re
import shutil
from pathlib import Path

import pytest

from robustgate import Results, Verdict
from robustgate.project import releases
from robustgate.project.authorship import git_tags
from robustgate.project.pipeline import register as stage
from robustgate.project.project import Project
from robustgate.registry.store import open_store
from robustgate.storage.files import sha256_of
from tests.models.support import serving
from tests.project.support import commit, git, repro, run, write_model, write_policy
from tests.registry.servers import held_port
from tests.support import edit, refused, write, write_photos

PARAMS = """\
model: first.yaml
baseline: first.yaml
data: photos
suite: suite.yaml
policy: policy.yaml
device: cpu
gallery: false
"""
FACTORY = """
import torch

class Net(torch.nn.Module):
    def forward(self, images):
        return images.mean((2, 3))
"""


def ok(*arguments, code=0):
    result = run(*arguments)
    assert result.exit_code == code, result.output
    return result.output


def begin(**params):
    assert "run robustgate promote --first --reason" in repro(**params)
    return ok("promote", "--first", "--reason", "What we ship today")


def verdict(folder="outputs/gate"):
    return Verdict.read(Path(folder, "verdict.json"), "")


def history():
    return json.loads(run("history", "--json").stdout)


def furnish(home, monkeypatch):
    """first, second and third give the same answers from different files. worse never says blue."""
    monkeypatch.chdir(home)
    monkeypatch.setenv("ROBUSTGATE_CACHE", str(home.parent / "cache"))
    monkeypatch.setenv("GITHUB_TRIGGERING_ACTOR", "ann")
    write_photos(home / "photos", per_class=20)
    for scale, name in enumerate(("first", "second", "third"), start=1):
        write_model(home, name, scale=scale)
    write_model(home, "worse", blue=-1)
    write(home / "params.yaml", PARAMS)
    write(home / "suite.yaml", "system: {decoders: [opencv]}")
    write_policy(home, {"metric": "clean/top1", "max_drop": "15%"})
    return home


@pytest.fixture
def project(local, monkeypatch):
    return furnish(local.home, monkeypatch)


@pytest.mark.parametrize("store", ["local", pytest.param("remote", marks=pytest.mark.slow)])
def test_promote_block_promote_and_roll_back(store, request, monkeypatch):
    team = request.getfixturevalue(store)
    furnish(team.home, monkeypatch)
    assert begin() == "models:/classifier/1 is the champion.\n"

    assert "/2 is tagged regressed" in repro(model="worse.yaml", baseline="champion")
    assert verdict().baseline.title == "classifier v1 (champion)"
    assert "did not pass the gate: regressed on clean/top1" in ok("promote", code=1)

    assert repro(model="second.yaml").endswith("run robustgate promote\n")
    assert ok("promote") == "models:/classifier/3 is the champion, in place of version 1.\n"
    assert team.served() == 2
    assert "already the champion" in ok("promote")
    assert "keeps its earlier verdict" in repro()

    assert "classifier/1 is the champion again" in ok("rollback", "--reason", "Misses at night")
    assert team.served() == 1
    repro()
    assert "was rolled back by ann (CI)" in ok("promote", code=2)

    table = re.sub(" +", " ", re.sub(r"\d{4}-\d\d-\d\d( \d\d:\d\d)?", "WHEN", ok("history")))
    for line in (
        "classifier: version 1 is the champion",
        "* 1 onnx:first.onnx WHEN 100.0% 100.0% pass against itself",
        "2 onnx:worse.onnx WHEN 66.7% 66.7% regressed against 1",
        "3 onnx:second.onnx WHEN 100.0% 100.0% pass against 1",
        "WHEN first champion 1 pass ann (CI) What we ship today",
        "WHEN promoted 1 3 pass ann (CI)",
        "WHEN rolled back 3 1 ann (CI) Misses at night",
    ):
        assert line in table
    assert (history()["champion"], len(history()["changes"])) == (1, 3)


def test_a_champion_that_changed_after_the_gate_asks_for_a_new_one(project):
    begin()
    repro(model="second.yaml", baseline="champion")
    repro(model="third.yaml")
    assert "classifier/2 is the champion" in ok("promote", "v2")
    assert "the baseline changed since it was made. Run dvc repro" in ok("promote", code=2)
    assert "Gate it again" in ok("promote", "models:/classifier/3", code=2)
    repro()
    assert "in place of version 2" in ok("promote")


def test_force_needs_a_reason_and_is_recorded(project):
    write_policy(project, {"metric": "clean/top1", "max_drop": "1%"})
    begin()
    repro(model="second.yaml", baseline="champion")
    assert "inconclusive on clean/top1" in ok("promote", code=3)
    assert "Add --reason" in ok("promote", "--force", code=2)
    ok("promote", "--force", "--reason", "Fixes [the] outage")
    assert re.search(r"FORCED +1 +2 +inconclusive +ann \(CI\) +Fixes \[the\] outage", ok("history"))


def test_check_judges_against_the_champion_but_only_the_pipeline_leads_to_a_promotion(project):
    begin()
    edit(project / "params.yaml", "first.yaml\nbaseline: .*", "second.yaml\nbaseline: champion")
    assert "may replace classifier v1 (champion)" in " ".join(ok("check").split())
    assert "Run dvc repro" in ok("promote", code=2)
    for folder in ("candidate", "baseline"):
        shutil.rmtree(project / "outputs" / folder)
    for command in ("promote", "register"):
        assert "robustgate check registers no version" in ok(command, code=2)

    checked = verdict("outputs/check")
    repro()
    assert verdict().baseline.fingerprint == checked.baseline.fingerprint
    assert "in place of version 1" in ok("promote")


@pytest.mark.slow
def test_the_champion_is_rebuilt_with_its_gradients_from_mlflow_alone(team, tiny, monkeypatch):
    home = furnish(team.home, monkeypatch)
    for name in ("good.yaml", "good.safetensors"):
        shutil.copy(tiny / name, home)
    write(
        home / "suite.yaml", "attack: {names: [fgsm], budgets: {large: {linf: 16/255}}, queries: 2}"
    )
    begin(model="good.yaml", baseline="good.yaml")
    original = Results.load("outputs/candidate/results")
    assert original.metrics["attack/fgsm/large/top1"] < original.metrics["clean/top1"]

    for name in ("good.yaml", "good.safetensors"):
        (home / name).unlink()
    shutil.rmtree(home.parent / "cache")
    edit(home / "params.yaml", "good.yaml\nbaseline: .*", "second.yaml\nbaseline: champion")
    repro()
    rebuilt = Results.load("outputs/baseline/results")
    assert rebuilt.provenance.model.fingerprint == original.provenance.model.fingerprint
    assert rebuilt.predictions == original.predictions


@pytest.mark.slow
def test_the_champion_is_measured_again_on_new_photos_after_a_move(project, monkeypatch):
    begin()
    monkeypatch.chdir(moved := project.rename(project.with_name("moved")))
    (moved / "first.onnx").unlink()
    write_photos(moved / "photos", per_class=21, seed=1)
    repro(model="second.yaml", baseline="models:/classifier/1")
    assert (verdict().baseline.title, verdict().images) == ("classifier v1", 63)
    assert "in place of version 1" in ok("promote")
    assert [v["measured_on"][:9] for v in history()["versions"]] == ["63 photos"] * 2


def test_no_store_and_no_champion_are_errors_and_never_no_baseline(project, monkeypatch):
    write_policy(project, {"metric": "clean/top1", "min": "10%"})
    assert "no model named 'classifier'" in repro(2, baseline="champion")
    repro(baseline="none")
    assert "has no champion" in repro(2, baseline="champion")
    assert "has no champion" in ok("check", code=2)
    (project / "mlflow.db").unlink()
    assert "Nothing is registered" in repro(2)
    with held_port(listening=False) as port:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{port}")
        assert "cannot be reached" in repro(2)
    assert not list(project.glob("outputs/**/verdict.json"))


@pytest.mark.slow
def test_results_wait_for_a_server_that_is_down(remote, server, monkeypatch):
    home = furnish(remote.home, monkeypatch)
    with held_port(listening=False) as port:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://ann:hunter2@127.0.0.1:{port}")
        said = [repro(2, baseline="second.yaml")]
        said += [ok(words, code=2) for words in ("register", "promote", "rollback", "history")]
    assert all(f"http://127.0.0.1:{port} cannot be reached" in each for each in said)

    monkeypatch.setenv("MLFLOW_TRACKING_URI", server.uri.replace("//", "//ann:hunter2@"))
    said += [ok("register"), ok("promote", "--first", "--reason", "At last")]
    said += [repro(model="second.yaml", baseline="champion"), ok("history", "--json")]
    assert remote.served() == 1
    files = [path for path in home.parent.rglob("*") if path.is_file()]
    files += [path for path in remote.artifacts.rglob("*") if path.is_file()]
    assert "hunter2" not in repr([said, [path.read_bytes() for path in files]])


def test_register_by_hand_records_no_stale_verdict(project):
    repro()
    (project / "mlflow.db").unlink()
    write_policy(project, {"metric": "clean/top1", "min": "10%"})
    assert "the policy changed" in ok("register", code=2)
    assert [version["verdict"] for version in history()["versions"]] == [None]


def test_the_register_stage_is_spared_only_while_nothing_has_changed(project, monkeypatch):
    said, calls = repro(), []
    monkeypatch.setattr(
        stage, "register", lambda own, real=stage.register: calls.append(1) or real(own)
    )
    write(Path("outputs/gate/.gitignore"), "/verdict.json")  # as DVC may
    ok("stage", "data")
    ok("stage", "gate")
    Path("outputs/versions.json").unlink()
    assert ok("stage", "register") in said
    assert (calls, Path("outputs/versions.json").is_file()) == ([], True)
    next(project.glob("mlruns/**/model.onnx")).unlink()
    ok("stage", "register")
    assert (calls, len(list(project.glob("mlruns/**/model.onnx")))) == ([1], 1)
    ok("promote", "--first", "--reason", "What we ship today")
    assert "promote --first" not in ok("stage", "register")


def test_the_commands_work_without_a_project(project, tmp_path, monkeypatch):
    begin()
    repro(model="second.yaml", baseline="champion")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{project}/mlflow.db")
    for arguments, message in [
        (["promote"], "name a version"),
        (["rollback"], "--name"),
        (["promote", "latest"], "is not a version"),
        (["promote", "models:/classifier/7"], "has no version 7"),
        (["promote", "models:/classifier@best"], "no alias 'best'. It has champion"),
        (["promote", "models:/classifier/2", "--name", "other"], "Leave --name out"),
        (["history", "--name", "clasifier"], "Did you mean 'classifier'?"),
    ]:
        assert message in ok(*arguments, code=2)
    assert "classifier/2 is the champion" in ok("promote", "2", "--name", "classifier")
    assert "classifier/1 is the champion" in ok("rollback", "--name", "classifier")


def test_every_command_follows_the_overrides_of_the_params(project, monkeypatch):
    begin()
    repro(model="second.yaml", baseline="champion")
    write(project / "third.yaml", f"name: other\n{(project / 'third.yaml').read_text()}")
    edit(project / "params.yaml", "second.yaml", "third.yaml")
    assert "no model named 'other'" in ok("history", code=2)
    monkeypatch.setenv("ROBUSTGATE_PARAMS", "model=second.yaml")
    assert "classifier/2 is tagged pass" in ok("register")
    assert "classifier/2 is the champion" in ok("promote")
    assert "classifier/1 is the champion" in ok("rollback")
    assert "classifier/2 is the champion" in ok("promote", "2", "--reason", "Again")
    assert (history()["name"], history()["champion"]) == ("classifier", 2)


def test_a_remedy_names_the_projects_own_params_and_pipeline(project):
    (project / "gates").mkdir()
    (project / "params.yaml").rename(project / "gates/params.yaml")
    with refused("`baseline: shipped` in gates/params.yaml, run dvc repro gates/dvc.yaml,"):
        releases.history(Project(), None)
    with refused("Run dvc repro gates/dvc.yaml at"):
        releases.promote(Project(), None, None, None, first=False, force=False)


def test_a_run_records_its_commit_and_whether_the_inputs_differ(project):
    def recorded():
        tags = git_tags(project)
        return tags.get("mlflow.source.git.commit"), tags.get("mlflow.source.git.dirty")

    assert recorded() == (None, None)
    git(project, "init", "--quiet")
    write(project / "gates/dvc.lock", "before")
    head = commit(project)
    write(project / "gates/dvc.lock", "after")
    assert recorded() == (head, "false")
    write(project / "suite.yaml", "canvas: 32")
    assert recorded() == (head, "true")


def test_the_manuals_recipe_gives_the_answers_that_were_judged(project, repository):
    edit(project / "first.yaml", "crop: 1,", "crop: 0.8, mean: [0.5, 0.45, 0.4],")
    begin()
    (recipe,) = re.findall(
        r"```python\n(.*?)```", (repository / "docs/mlflow.md").read_text(), re.S
    )
    rows = Results.load("outputs/candidate/results").to_dataframe().query("condition == 'clean'")
    with open_store(project):
        exec(recipe, names := {})
    for row in rows.itertuples():
        name, confidence = names["classify"](project / "photos" / row.image)
        assert (name, confidence) == (row.prediction_name, pytest.approx(row.confidence, abs=1e-6))


def test_the_pipeline_fetches_the_url_as_written_and_only_if_it_is_pinned(project, monkeypatch):
    monkeypatch.setenv("SIGNED", "sig=sesame")
    with serving(project, lambda request: request.path.endswith("?sig=sesame")) as (host, _):
        edit(project / "first.yaml", "first.onnx", f"http://{host}/first.onnx?$SIGNED")
        assert "is not pinned" in repro(code=2)
        edit(
            project / "first.yaml",
            "classes",
            f"sha256: {sha256_of(project / 'first.onnx')}\nclasses",
        )
        repro()
    assert not [p for p in Path("outputs").rglob("*.json") if "sesame" in p.read_text()]


@pytest.mark.slow
def test_a_stored_baseline_leaves_no_path_of_this_machines_cache(project, tmp_path, monkeypatch):
    write(project / "net.py", FACTORY)
    edit(project / "first.yaml", "onnx:first.onnx", "python:net:Net")
    write(
        project / "suite.yaml", "attack: {names: [fgsm], budgets: {a: {linf: 1/255}}, queries: 1}"
    )
    begin()
    (project / "net.py").unlink()
    repro(model="second.yaml", baseline="champion")
    run("check")
    assert Path("outputs/check/baseline/provenance.json").is_file()
    assert not [p for p in Path("outputs").rglob("*.json") if str(tmp_path) in p.read_text()]
    shutil.rmtree(tmp_path / "cache")
    ok("stage", "evaluate")


@pytest.mark.slow
def test_a_version_stored_with_its_whole_package_passes_on_only_what_it_loads(project, monkeypatch):
    write(project / "net.py", FACTORY)
    edit(project / "first.yaml", "onnx:first.onnx", "python:net:Net")
    with monkeypatch.context() as patch:
        package = {"net.py": FACTORY.encode(), "passwords.py": b""}
        patch.setattr("robustgate.models.bundle.needed_code", lambda *_: package)
        begin()
    assert list(project.rglob("passwords.py"))
    repro(model="second.yaml", baseline="champion")
    assert [path.name for path in Path("outputs").rglob("*.py")] == ["net.py"]


def test_torch_cannot_score_an_onnx_file_and_the_plan_says_so(project):
    write(project / "params.yaml", PARAMS + "runtime: torch\n")
    assert "which torch cannot score" in ok("stage", "data", code=2)
