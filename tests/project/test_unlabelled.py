import csv
import shutil
from pathlib import Path

import pytest

import robustgate
from robustgate import Verdict
from robustgate.evaluation.to_label import read_labels, write_to_label
from robustgate.project.pipeline.staleness import current_verdict
from robustgate.project.project import Project
from tests.project.support import PARAMS, SUITE, commit, git, repro, run, write_model, write_policy
from tests.support import COLOURS, refused, write, write_photos

TO_LABEL = Path("outputs/check/to-label.csv")
CLEAN = {"metric": "clean/top1", "max_drop": "10%", "tolerance": "2%"}


@pytest.fixture
def project(tmp_path, monkeypatch):
    """The photos are in one folder. Their names tell the test what they show."""
    monkeypatch.chdir(tmp_path)
    for photo in list(write_photos(tmp_path / "labelled", per_class=60).glob("*/*")):
        write(tmp_path / f"photos/{photo.parent.name}-{photo.name}", photo.read_bytes())
    write_model(tmp_path, "old")
    write_model(tmp_path, "new", blue=-0.1)
    write(tmp_path / "params.yaml", PARAMS + "unlabelled: true\n")
    write(tmp_path / "suite.yaml", SUITE)
    write_policy(tmp_path, CLEAN)
    return tmp_path


def fill(file, label=lambda path: path.split("-")[0].title()):
    """As a spreadsheet saves it where the decimal mark is a comma."""
    rows = list(csv.DictReader(file.read_text().splitlines()))
    lines = ["path;label;note", *(f"{row['path']};{label(row['path'])};seen" for row in rows)]
    file.write_text("\r\n".join(lines), encoding="utf-8-sig")
    return [row["path"] for row in rows]


def test_consistency_is_the_share_of_noisy_answers_that_equal_the_clean_one(project):
    results = robustgate.evaluate("new.yaml", "photos", suite="suite.yaml", unlabelled=True)
    table = results.to_dataframe()
    clean = table[table.condition == "clean"].set_index("image").prediction
    noisy = table[table.condition.str.startswith("corruption")]
    expected = (noisy.prediction.to_numpy() == clean[noisy.image].to_numpy()).mean()
    assert 0.5 < results.metrics["corruption/consistency"] == pytest.approx(expected)
    assert expected < 1
    assert not [name for name in results.metrics if "top" in name]


def test_labels_for_the_disagreements_give_the_labelled_difference(project):
    result = run("check")
    assert (result.exit_code, "to-label.csv" in result.output) == (3, True)
    asked = fill(TO_LABEL)
    assert 10 < len(asked) < 60
    assert run("check").exit_code == 1
    assert all(f"{path},Blue,seen" in TO_LABEL.read_text() for path in asked)

    for name in ("new", "old"):
        robustgate.evaluate(f"{name}.yaml", "labelled", suite="suite.yaml", out=f"with/{name}")
        words = "--data", "photos", "--suite", "suite.yaml", "--unlabelled", "--out", name
        assert run("evaluate", f"{name}.yaml", *words).exit_code == 0
    assert robustgate.gate("new", "old", "policy.yaml", out="out").outcome == "inconclusive"
    fill(Path("out/to-label.csv"))
    (ours,) = robustgate.gate("new", "old", "policy.yaml", out="out").findings
    (theirs,) = robustgate.gate("with/new", "with/old", "policy.yaml").findings
    assert (ours.to_label, ours.lower, ours.upper) == (0, theirs.lower, theirs.upper)


def test_models_that_agree_pass_with_no_label_and_noise_is_judged_on_consistency(project):
    write_model(project, "new", scale=2)
    noise = {"metric": "corruption/*/top1", "max_drop": "10%"}
    write_policy(
        project, CLEAN, noise, {"metric": "clean/top1", "slice": {"class": "*"}, "tolerance": "10%"}
    )
    assert run("check").exit_code == 0
    names = [f.name for f in Verdict.read(TO_LABEL.with_name("verdict.json"), "").findings]
    assert {"corruption/contrast/consistency", "clean/top1[class=blue]"} <= set(names)
    assert TO_LABEL.read_text() == "path,label,candidate,baseline\n"


def test_a_class_that_may_have_collapsed_does_not_pass_for_want_of_labels(project):
    write_model(project, "new", blue=-1)
    write_policy(project, {"metric": "clean/top1", "slice": {"class": "*"}, "tolerance": "10%"})
    assert run("check").exit_code == 3
    fill(TO_LABEL)
    result = run("check")
    assert (result.exit_code, "class=blue" in result.output) == (1, True)


def test_an_unknown_class_is_refused_by_its_line_and_nothing_typed_is_lost(project):
    run("check")
    fill(TO_LABEL, lambda path: "bleu")
    typed, result = TO_LABEL.read_bytes(), run("check")
    assert result.exit_code == 2
    assert all(part in result.output for part in ("line 2", "'bleu'", "'blue'"))
    assert (TO_LABEL.read_bytes(), TO_LABEL.with_name("verdict.json").exists()) == (typed, False)


def test_a_threshold_on_accuracy_is_refused_before_any_work(project, passes):
    write_policy(project, {"metric": "clean/top1", "min": "50%"})
    result = run("check")
    assert (result.exit_code, "Without labels" in result.output, passes) == (2, True, [])


def test_the_pipeline_asks_for_the_same_labels_and_notices_them(project):
    repro()
    assert current_verdict(Project()).outcome == "inconclusive"
    fill(asked := Path("outputs/gate/to-label.csv"))
    with refused("out of date", "labels"):
        current_verdict(Project())
    Path("gates").mkdir()
    shutil.copy(asked, "gates")
    repro()
    assert current_verdict(Project()).outcome == "regressed"


def test_attacks_aim_at_the_models_own_answer(project, tiny):
    results = robustgate.evaluate(
        tiny / "good.yaml", tiny / "photos", suite=tiny / "suite.yaml", unlabelled=True
    )
    small, large = (results.metrics[f"attack/worst/{b}/consistency"] for b in ("small", "large"))
    assert large < results.metrics["attack/worst/consistency"] < small


def test_a_name_that_a_spreadsheet_would_run_stays_text_and_is_read_back(tmp_path):
    write_to_label(file := tmp_path / "to-label.csv", [("=1+1.jpg", "@red", None)], {})
    assert file.read_text().splitlines()[1] == "'=1+1.jpg,,'@red,"
    file.write_text(file.read_text().replace(",,", ",blue,"))
    assert read_labels([file], COLOURS) == {"=1+1.jpg": "blue"}
    other = write(tmp_path / "other.csv", "path,label\n=1+1.jpg,red\n")
    with refused("'red' here and 'blue' before"):
        read_labels([file, other], COLOURS)


def test_a_pull_request_cannot_bring_its_own_labels(project):
    write_model(project, "new")
    git(project, "init", "--quiet", "--initial-branch=main")
    commit(project)
    git(project, "switch", "--quiet", "--create", "change")
    write_model(project, "new", blue=-1)
    assert run("check", "--base-ref", "main").exit_code == 3
    rows = csv.DictReader(TO_LABEL.read_text().splitlines())
    forged = "path,label\n" + "".join(f"{row['path']},{row['candidate']}\n" for row in rows)
    write(TO_LABEL, forged), write(Path("gates/to-label.csv"), forged)
    commit(project)
    result = run("check", "--base-ref", "main")
    assert (result.exit_code, "edits gates/to-label.csv" in result.output) == (3, True)
