"""How the benchmark judges its figures. Nothing here is timed."""

import pytest

import robustgate
from benchmarks.speed import __main__ as bench
from benchmarks.speed.figures import Figure
from benchmarks.speed.table import synthesise
from tests.support import make_results, write, write_photos


@pytest.mark.parametrize(
    ("figure", "outcome"),
    [
        (Figure("", [7, 8, 30], "x", 8, 20), "holds"),
        (Figure("", [7, 7.9, 30], "x", 8, 20), "MISSED"),
        (Figure("", [21], "x", 8, 20), "aim reached"),
        (Figure("", [21], "x", 8, 20, fault="it is weaker"), "MISSED: it is weaker"),
        (Figure("", [0.02], "%", 0.05, 0.01, lower_is_better=True), "holds"),
        (Figure("", [0.06], "%", 0.05, 0.01, lower_is_better=True), "MISSED"),
        (Figure("", [float("nan")], "x", 8, 20), "MISSED"),
        (Figure("", [3], " s"), ""),
    ],
)
def test_the_median_is_judged(figure, outcome):
    assert (figure.outcome, figure.missed) == (outcome, "MISSED" in outcome)


@pytest.mark.parametrize(
    ("model", "share", "code"), [("resnet18", 0.9, 0), ("resnet18", 0.8, 1), ("resnet50", 0.8, 0)]
)
def test_a_miss_on_resnet18_fails_the_run(model, share, code, tmp_path, monkeypatch, capsys):
    figure = Figure("The grid", [0.7, share, 0.95], "%", 0.85)
    monkeypatch.setitem(bench.ROWS, "grid", lambda rig: iter([figure]))
    data = write_photos(tmp_path, per_class=1)
    assert bench.main(["--rows", "grid", "--models", model, "--data", str(data)]) == code
    assert f"| The grid | {share:.0%} (70% to 95%) | 85% |" in capsys.readouterr().out


def test_the_synthetic_table_is_one_that_the_gate_accepts(tmp_path):
    like = make_results({"clean": [1]}).provenance
    ours, theirs = (synthesise(like, 300, seed) for seed in (1, 2))
    assert len(ours.predictions) == 300 * 100
    policy = write(tmp_path / "policy.yaml", "checks: [{metric: corruption/top1, max_drop: 5%}]")
    (finding,) = robustgate.gate(ours, theirs, policy).findings
    assert finding.outcome == "pass"
    assert finding.lower < finding.upper
