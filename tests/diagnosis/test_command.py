import json
from pathlib import Path

import pytest

from robustgate import Explanation
from tests.diagnosis.support import SUITE, jittered, network, never, save
from tests.project.support import PARAMS, commit, git, repro, run, write_policy
from tests.support import edit, write, write_photos


@pytest.fixture
def project(tmp_path, photos, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "params.yaml", PARAMS.replace("photos", str(photos)))
    write(tmp_path / "suite.yaml", SUITE)
    write(tmp_path / ".gitignore", "outputs/\n")
    write_policy(
        tmp_path, {"metric": "corruption/contrast/top1", "max_drop": 0.2, "tolerance": 0.05}
    )
    save(tmp_path, "old", network())
    save(tmp_path, "new", jittered(last_w=never(2)))
    return tmp_path


def explained(*options):
    done = run("explain", *options)
    assert done.exit_code == 0, done.output
    return Explanation.read(Path("outputs/explain/explanation.json"), ""), " ".join(
        done.stdout.split()
    )


def refusal(*options):
    done = run("explain", *options)
    assert done.exit_code == 2, done.output
    return done.stderr


def test_a_blocked_project_is_explained_repaired_and_then_passes(project):
    blocked = run("check")
    assert (blocked.exit_code, blocked.stdout.splitlines()[-1]) == (
        1,
        "To find the cause: robustgate explain",
    )
    assert "robustgate explain" in (project / "outputs/check/report.md").read_text()
    found, said = explained("--repair")
    assert found.conditions == ("corruption/contrast/1", "corruption/contrast/2")
    assert "The cause is the weights: taking last" in said
    assert "PASS: outputs/explain/repaired.yaml may replace" in said
    assert found.repair.verdict.policy == "policy.yaml"
    edit(project / "params.yaml", "new.yaml", "outputs/explain/repaired.yaml")
    passed = run("check")
    assert (passed.exit_code, "robustgate explain" in passed.stdout) == (0, False)


def test_only_chooses_other_conditions(project):
    run("check")
    assert explained("--only", "corruption/brightness/2")[0].conditions == (
        "corruption/brightness/2",
    )
    assert "No condition of the suite matches" in refusal("--only", "corruption/fog/*")


def test_a_verdict_against_a_base_is_explained_against_that_base(project):
    write_photos(project / "photos", per_class=20)
    write(project / "params.yaml", PARAMS.replace("new.yaml", "old.yaml"))
    git(project, "init", "--quiet", "--initial-branch=main")
    commit(project)
    save(project, "old", jittered(last_w=never(2)))
    assert run("check", "--base-ref", "main").exit_code == 1
    commit(project)  # the branch has moved on, and the verdict knows its commit
    found, _ = explained("--repair")
    assert ([own.name for own in found.parts], found.repair.share.recovered) == (["last"], 1)


@pytest.mark.slow
def test_the_pipelines_verdict_against_the_champion_is_explained(project):
    repro(model="old.yaml", baseline="first")
    assert (done := run("promote", "--first", "--reason", "It is the first")).exit_code == 0, (
        done.output
    )
    repro(model="new.yaml", baseline="champion")
    found, _ = explained("--repair")
    assert ([own.name for own in found.parts], found.repair.verdict.passed) == (["last"], True)


def test_a_slice_that_alone_regressed_is_explained_on_its_own_photos(project):
    write_photos(project / "photos", per_class=50)
    write(project / "params.yaml", PARAMS)
    write_policy(project, {"metric": "clean/top1", "slice": {"class": "*"}, "tolerance": 0.1})
    assert run("check").exit_code == 1
    found, _ = explained()
    assert (found.search_images + found.held_out_images, found.loss.candidate) == (50, 0)


def test_a_verdict_in_another_folder_and_of_other_params_is_found(project):
    (project / "params.yaml").rename(project / "other.yaml")
    blocked = run("check", "--params", "other.yaml", "--out", "elsewhere")
    assert blocked.stdout.endswith("robustgate explain --verdict elsewhere\n")
    assert "There is no verdict to explain in outputs/check or outputs/gate" in refusal()
    assert explained("--verdict", "elsewhere", "--no-gallery")[0].cause == "weights"
    assert "data:image/jpeg" not in (project / "outputs/explain/explanation.html").read_text()


@pytest.mark.parametrize("changed", ["candidate", "baseline", "photos", "suite"])
def test_a_verdict_that_is_out_of_date_is_refused(changed, project):
    run("check")
    if changed == "photos":
        write(project / "params.yaml", (project / "params.yaml").read_text() + "images: 90\n")
    elif changed == "suite":
        edit(project / "suite.yaml", ", contrast", "")
    else:
        save(project, {"candidate": "new", "baseline": "old"}[changed], jittered(seed=5))
    assert (
        f"the {changed} changed since it was made. Judge again first: robustgate check" in refusal()
    )


def test_a_verdict_without_a_baseline_is_refused(project):
    edit(project / "params.yaml", "old.yaml", "none")
    write_policy(project, {"metric": "clean/top1", "min": 0.9})
    blocked = run("check")
    assert (blocked.exit_code, "robustgate explain" in blocked.stdout) == (1, False)
    assert "had no baseline" in refusal()


def test_named_models_need_no_project(project, photos, monkeypatch):
    (project / "params.yaml").unlink()
    monkeypatch.setenv("CI", "true")
    found, said = explained(
        "new.yaml", "old.yaml", "--data", photos, "--suite", "suite.yaml", "--images", 90
    )
    assert (found.held_out_images, "Add --repair" in said) == (45, True)
    assert "data:image/jpeg" not in (project / "outputs/explain/explanation.html").read_text()


def test_options_that_would_be_ignored_are_refused(project):
    assert "CANDIDATE, BASELINE and --data together" in refusal("new.yaml", "old.yaml")
    assert "--seed would have no effect" in refusal("--seed", 1)


def test_a_class_name_stays_text_on_the_page(project):
    name = "<img src=x onerror=alert(1)>"
    write_photos(project / "photos", per_class=20).joinpath("blue").rename(
        project / "photos" / name
    )
    for card in (project / "new.yaml", project / "old.yaml"):
        write(card, card.read_text().replace('"blue"', json.dumps(name)))
    explained("new.yaml", "old.yaml", "--data", "photos", "--only", "clean", "--repair")
    page = (project / "outputs/explain/explanation.html").read_text()
    assert ("&lt;img src=x" in page, name in page) == (True, False)
