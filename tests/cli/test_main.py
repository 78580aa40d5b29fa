import json

import pytest
from PIL import Image
from typer.testing import CliRunner

from robustgate import api
from robustgate.cli.main import app
from tests.support import make_results, write

REPORTS = {"verdict.json", "report.md", "report.html", "junit.xml"}


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    make_results({"clean": [1] * 70 + [0] * 30}, "worse").save("worse")
    make_results({"clean": [1] * 90 + [0] * 10}, "better").save("better")
    return lambda *arguments: CliRunner().invoke(app, list(map(str, arguments)))


def gate(run, folder, *sides, rule):
    write(folder / "policy.yaml", f"checks: [{{metric: clean/top1, {rule}}}]")
    return run("gate", *sides, "--policy", "policy.yaml", "--out", "out")


@pytest.mark.parametrize(
    ("sides", "rule", "code", "outcome"),
    [
        (["better", "worse"], "max_drop: 2%", 0, "pass"),
        (["worse", "better"], "max_drop: 2%", 1, "regressed"),
        (["worse", "better"], "max_drop: 20%", 3, "inconclusive"),
        (["worse"], "min: 80%", 1, "regressed"),
    ],
)
def test_the_exit_code_follows_the_verdict(run, tmp_path, sides, rule, code, outcome):
    assert gate(run, tmp_path, *sides, rule=rule).exit_code == code
    assert {path.name for path in (tmp_path / "out").iterdir()} == REPORTS
    assert json.loads((tmp_path / "out/verdict.json").read_text())["outcome"] == outcome


def test_a_gate_that_cannot_judge_leaves_no_earlier_pass(run, tmp_path):
    assert gate(run, tmp_path, "better", rule="min: 50%").exit_code == 0
    assert gate(run, tmp_path, "missing", rule="min: 50%").exit_code == 2
    assert not list((tmp_path / "out").iterdir())


@pytest.mark.parametrize("crash", [EOFError(), KeyError("x")])
def test_a_crash_is_not_a_regression(run, tmp_path, monkeypatch, crash):
    def apply_policy(*arguments):
        raise crash

    monkeypatch.setattr(api, "apply_policy", apply_policy)
    result = gate(run, tmp_path, "better", rule="min: 50%")
    assert result.exit_code == 2
    assert "ROBUSTGATE_DEBUG=1" in result.stderr
    monkeypatch.setenv("ROBUSTGATE_DEBUG", "1")
    assert "Traceback" in gate(run, tmp_path, "better", rule="min: 50%").stderr


def test_evaluate_needs_no_project(run, tiny, tmp_path):
    options = ["--data", tiny / "photos", "--suite", tiny / "suite.yaml", "--images", 9]
    result = run("evaluate", tiny / "good.yaml", *options, "--only", "*/fog/*", "--out", "new")
    assert result.exit_code == 0
    assert "clean/top1       100.0%" in result.stdout
    assert "Only */fog/* ran" in result.stdout
    written = {path.name for path in (tmp_path / "new").iterdir()}
    assert written == {"predictions.parquet", "metrics.json", "provenance.json"}


@pytest.mark.parametrize(
    ("model", "data", "out", "message"),
    [
        ("timm:resnet18", "gone", "out", "The data gone does not exist"),
        ("broken.yaml", "sample", "out", "broken.yaml, line 1"),
        ("gone.yaml", "sample", "out", "no model card at gone.yaml"),
        ("timm:resnet81", "sample", "out", "timm has no model 'resnet81'"),
        ("{tiny}/good.yaml", "sample", "out", "the model has no such class"),
        ("{tiny}/good.yaml", "{tiny}/photos", "broken.yaml", "broken.yaml: File exists"),
    ],
)
def test_a_mistake_gives_one_message(run, tiny, tmp_path, model, data, out, message):
    write(tmp_path / "broken.yaml", "source: timm: resnet18")
    result = run(
        "evaluate", model.format(tiny=tiny), "--data", data.format(tiny=tiny), "--out", out
    )
    assert result.exit_code == 2
    (line,) = result.output.splitlines()
    assert message in line


def test_a_contact_sheet(run, tiny, tmp_path):
    assert run("sheet", tiny / "photos/red/0.jpg", "--out", "sheet.jpg").exit_code == 0
    with Image.open(tmp_path / "sheet.jpg") as sheet:
        assert (sheet.width // 224, sheet.height // 252) == (10, 19)
    assert run("sheet", tiny / "photos/red/1.jpg", "--out", "sheet.jpg").exit_code == 0
    theirs = write(tmp_path / "holiday.jpg", photo := (tiny / "photos/red/2.jpg").read_bytes())
    assert "would be lost" in run("sheet", "sheet.jpg", "--out", theirs).stderr
    assert theirs.read_bytes() == photo
    assert "would replace" in run("sheet", "sheet.jpg", "--out", "sheet.jpg").stderr
    assert "cannot be used" in run("sheet", tiny / "good.yaml").stderr
