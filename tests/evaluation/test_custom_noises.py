"""The user's own noise, on a model whose logits are the channel means."""

from pathlib import Path

import pytest

import robustgate
from tests.project.support import PARAMS, commit, git, repro, run, write_model, write_policy
from tests.support import edit, refused, write, write_photos

SUITE = "custom:\n  tint: {function: 'python:noises:tint', severities: [0, 2]}\n"
NOISES = """
import numpy as np
from settings import CHANNEL

def tint(photo, severity, rng):
    noisy = photo.copy()
    noisy[..., CHANNEL] //= 1 + severity
    return noisy
"""


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.setenv("ROBUSTGATE_CACHE", str(tmp_path / "cache"))
    (home := tmp_path / "project").mkdir()
    monkeypatch.chdir(home)
    write_photos(home / "photos", per_class=20)
    write_model(home, "old")
    write(home / "suite.yaml", SUITE)
    write(home / "noises.py", NOISES)
    write(home / "settings.py", "CHANNEL = [2]")
    return home


def evaluate():
    return robustgate.evaluate("old.yaml", "photos", suite="suite.yaml", device="cpu")


def test_it_is_measured_cached_and_measured_again_once_its_code_changes(project, passes):
    first = evaluate()
    expected = {"custom/tint/0/top1": 1, "custom/tint/2/top1": 2 / 3, "custom/top1": 5 / 6}
    assert {name: first.metrics[name] for name in expected} == pytest.approx(expected)
    passes.clear()
    assert (evaluate(), passes) == (first, [])
    write(project / "settings.py", "CHANNEL = [0, 1]")
    second = evaluate()
    assert second.metrics["custom/tint/2/top1"] == pytest.approx(1 / 3)
    policy = write_policy(project, {"metric": "custom/top1", "max_drop": 0.1})
    with refused("conditions differ"):
        robustgate.gate(second, first, policy)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("body", "fault"),
    [
        ("raise KeyError('lens')", "KeyError: 'lens'"),
        ("return photo[1:]", "in the shape that it was given"),
        ("return photo / 255", "float64"),
        ("return None", "NoneType"),
        ("photo //= 2; return photo", "changes its input"),
        ("return photo // np.uint8(np.random.default_rng().integers(1, 256, photo.shape))", "seed"),
        ("return photo if len(photo) > 100 else photo[1:]", "[39, 48, 3]"),
    ],
)
def test_a_faulty_function_is_named_and_nothing_of_it_is_kept(project, body, fault):
    write(project / "noises.py", f"import numpy as np\ndef tint(photo, severity, rng): {body}")
    with refused("The noise tint (python:noises:tint)", fault):
        evaluate()
    assert not list(project.parent.glob("cache/shards/*/*"))


def test_a_missing_function_is_named(project):
    edit(project / "suite.yaml", "noises:tint", "noises:tin")
    with refused("The noise tint", "no attribute 'tin'"):
        evaluate()


@pytest.mark.slow
def test_a_pull_request_is_judged_under_the_bases_noise(project):
    """The base's noise takes blue away, and the branch's does nothing."""
    write(project / "noises.py", NOISES.replace("//= 1 + severity", "-= 8 * severity"))
    write(project / "params.yaml", PARAMS.replace("new.yaml", "old.yaml"))
    write_policy(project, {"metric": "custom/tint/2/top1", "max_drop": 0.1, "tolerance": 0})
    git(project, "init", "--quiet")
    base = commit(project)
    write_model(project, "old", blue=-0.1)
    write(project / "settings.py", "CHANNEL = []")
    assert run("check", "--base-ref", base).exit_code == 1
    rows = robustgate.Results.load("outputs/check/candidate").to_dataframe()
    right = rows.pivot(index="image", columns="condition", values="right").dropna().sum()
    assert right["custom/tint/2"] < right["clean"]


@pytest.mark.slow
def test_the_bases_noise_may_not_do_without_files_that_git_lacks(project):
    write(project / "settings.py", "import glob\nCHANNEL = [2] * len(glob.glob('masks/*'))")
    write(project / "masks/one", "")
    write(project / ".gitignore", "masks")
    write(project / "params.yaml", PARAMS.replace("new.yaml", "old.yaml"))
    write_policy(project, {"metric": "custom/top1", "max_drop": 0.1})
    git(project, "init", "--quiet")
    base = commit(project)
    write_model(project, "old", scale=2)
    assert "reads masks, which is not in git" in run("check", "--base-ref", base).output


@pytest.mark.slow
def test_the_pipelines_verdict_is_out_of_date_once_the_noise_changes(project):
    write_model(project, "new", scale=2)
    write(project / "params.yaml", PARAMS)
    write_policy(project, {"metric": "custom/top1", "max_drop": 0.2})
    repro()
    write(project / "settings.py", "CHANNEL = [1]")
    assert "the suite changed" in run("register").output


@pytest.mark.slow
def test_the_documented_torchvision_noise_repeats(project, repository):
    page = (repository / "docs/suites.md").read_text().partition("## Your own noise")[2]
    for name, language in (("suite.yaml", "yaml"), ("noises.py", "python")):
        write(Path(name), page.split(f"```{language}\n")[1].split("```")[0])
    first, again = (
        robustgate.evaluate("old.yaml", "photos", suite="suite.yaml", cache=False) for _ in range(2)
    )
    assert first.predictions == again.predictions
    assert first.metrics["custom/top1"] < first.metrics["clean/top1"]
