"""The examples of `docs/architecture.md`, put into a copy of the package where they say."""

import re
import shutil

import pytest

from robustgate.results.results import Results
from robustgate.storage.files import package_folder
from tests.evaluation.processes import colour_project, finish, start
from tests.support import write

EXAMPLE = re.compile(r"(?ms)^```\w+\n# ([\w/.]+)(?:, (before|in) ([^\n]+))?\n(.*?)^```$")
PARAMS = "{model: card.yaml, baseline: none, data: photos, suite: suite.yaml, policy: policy.yaml}"


@pytest.fixture
def extend(repository, tmp_path, monkeypatch):
    """Adds the examples whose files match, and returns the files that it changed."""
    page = (repository / "docs/architecture.md").read_text()
    examples = EXAMPLE.findall(page)
    assert len(examples) == page.count("```") // 2 - 1  # the first block is the diagram
    package = shutil.copytree(package_folder("robustgate"), tmp_path / "code/robustgate")
    monkeypatch.setenv("PYTHONPATH", str(package.parent))

    def extend(pattern):
        chosen = [example for example in examples if re.match(pattern, example[0])]
        for name, where, anchor, code in chosen:
            if where:
                text = (package / name).read_text()
                found = re.search(rf"(?m)^{re.escape(anchor)}\b(.*= [({{[])?", text)
                at = found.start() if where == "before" else found.end()
                code = text[:at] + code + text[at:]
            write(package / name, code)
        return {example[0] for example in chosen}

    return extend


@pytest.mark.slow
def test_a_new_family_is_one_file(extend, tmp_path):
    assert extend("families/") == {"families/swap.py"}
    command = colour_project(tmp_path)
    write(tmp_path / "suite.yaml", "swap: {orders: [rgb, bgr]}")
    finish(start(tmp_path, *command, "--out", "out"))

    # Read by this process, which does not have the family. Only green survives the swap.
    metrics = Results.load(tmp_path / "out").metrics
    assert [round(3 * metrics[f"swap{own}/top1"]) for own in ("/rgb", "/bgr", "")] == [3, 1, 2]

    write(tmp_path / "policy.yaml", "checks: [{metric: swap/*/top1, min: 0.5}]")
    write(tmp_path / "params.yaml", PARAMS)
    finish(start(tmp_path, "gate", "out", "--policy=policy.yaml", "--out=verdict"), code=1)
    finish(start(tmp_path, "check"), code=1)
    assert "swap/bgr/top1" in (tmp_path / "outputs/check/report.html").read_text()

    write(tmp_path / "suite.yaml", "swap: {orders: [brg]}")
    assert "swap.orders[0] is 'brg'" in finish(start(tmp_path, *command, "--out", "out"), code=2)


@pytest.mark.slow
def test_a_corruption_an_attack_a_metric_and_a_source(extend, tmp_path):
    assert len(extend("(?!families/)")) == 6
    colour_project(tmp_path)
    for photo in list(tmp_path.glob("photos/*/*")):
        write(tmp_path / f"flat/{photo.parent.name}_{photo.name}", photo.read_bytes())
    attack = "attack: {names: [random_linf], budgets: {small: {linf: 2/255}}}"
    write(tmp_path / "suite.yaml", f"corruption: {{names: [banding]}}\n{attack}")
    given = ["--data=flat:flat", "--suite=suite.yaml", "--device=cpu", "--out=out"]
    finish(start(tmp_path, "evaluate", "card.yaml", *given))

    assert '"clean/confident_error": 0.0' in (tmp_path / "out/metrics.json").read_text()
    results = Results.load(tmp_path / "out")
    assert results.metrics["clean/top1"] == results.metrics["attack/random_linf/small/top1"] == 1
    confidences = results.to_dataframe().groupby("condition")["confidence"].sum()
    for noisy in ("corruption/banding/5", "attack/random_linf/small"):
        assert confidences[noisy] != confidences["clean"]
