import json
import shutil
from pathlib import Path

import pytest

import robustgate
from robustgate import Results
from robustgate.project.check import check
from robustgate.project.project import Project
from tests.project.support import PARAMS, SUITE, run, write_model, write_policy
from tests.support import edit, refused, write, write_photos

PHOTOS = 300
CLEAN = {"metric": "clean/top1", "max_drop": "5%"}
CORRUPTION = {"metric": "corruption/top1", "max_drop": "5%"}
OUT = Path("out")


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return write_photos(tmp_path_factory.mktemp("photos"), per_class=PHOTOS // 3)


@pytest.fixture
def project(photos, tmp_path, monkeypatch):
    """Its candidate is another file than its baseline, and gives the same answers."""
    monkeypatch.setenv("ROBUSTGATE_CACHE", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "photos").symlink_to(photos)
    write_model(tmp_path, "old")
    write_model(tmp_path, "new", scale=2)
    write(tmp_path / "params.yaml", PARAMS)
    write(tmp_path / "suite.yaml", SUITE)
    write_policy(tmp_path, CLEAN, CORRUPTION)
    return tmp_path


def evaluate(name, **options):
    return robustgate.evaluate(f"{name}.yaml", "photos", **{"suite": "suite.yaml"} | options)


def rows(results):
    return {(row["image"], row["condition"]): row for row in results.predictions.to_pylist()}


def test_the_first_regression_ends_the_run(project, passes):
    write_model(project, "new", blue=-1)
    write_policy(project, CORRUPTION, CLEAN)
    verdict = check(Project(), OUT)
    corruption, clean = verdict.findings
    assert (verdict.outcome, clean.outcome, clean.images) == ("regressed", "regressed", 100)
    assert (corruption.unfinished, corruption.candidate, corruption.blocks) == (True, None, False)
    assert sum(passes) == verdict.work.needed == 2 * 100
    assert verdict.work.suite == 2 * (PHOTOS * (1 + 2) + 60 * 3 + 240)


def test_a_likely_regression_is_followed_before_cheaper_checks_are_finished(project):
    write_model(project, "new", blue=-1)
    green = {"metric": "clean/top1", "slice": {"class": "green"}, "max_drop": "1%"}
    write_policy(project, green, CORRUPTION)
    clean, corruption = check(Project(), OUT).findings
    assert corruption.outcome == "regressed"
    assert clean.unfinished
    assert clean.images < PHOTOS / 3 / 2


def test_another_family_never_carries_the_clean_photos_past_a_look(project):
    write_policy(project, CLEAN | {"max_drop": "12%"}, {"metric": "system/change_rate", "max": 0})
    assert check(Project(), OUT).findings[0].images == 100


def test_a_check_stops_once_it_passes_and_the_rest_go_on(project):
    wide, narrow = ({"metric": f"corruption/{name}/top1"} for name in ("brightness", "contrast"))
    write_policy(project, wide | {"max_drop": "40%"}, narrow | {"max_drop": "4%"})
    verdict = check(Project(), OUT)
    assert verdict.passed
    reached = Results.load(OUT / "candidate").provenance.reached
    assert reached["corruption/brightness/1"].images <= 100
    assert reached["corruption/contrast/1"].images == PHOTOS
    assert not any(name.startswith(("system", "corruption/gaussian")) for name in reached)


def test_a_stopped_run_gives_sample_sizes_and_cannot_be_gated_again(project):
    write_policy(project, CLEAN | {"max_drop": "12%"})
    (finding,) = check(Project(), OUT).findings
    metrics = json.loads((OUT / "candidate/metrics.json").read_text())
    assert metrics["clean/top1/images"] == finding.images == 100
    assert "corruption/top1" not in metrics
    with refused("stops early"):
        robustgate.gate(OUT / "candidate", OUT / "baseline", "policy.yaml")


def test_when_the_photos_run_out_each_gets_more_conditions(project):
    # Under the suite, brightness/1 has 2/9 of the photos: too few to show a margin of 4 points.
    one = {"metric": "corruption/brightness/1/top1", "max_drop": "4%"}
    write_policy(project, one)
    assert (
        robustgate.gate(evaluate("new"), evaluate("old"), "policy.yaml").outcome == "inconclusive"
    )
    verdict = check(Project(), OUT)
    assert verdict.passed
    assert verdict.findings[0].images == PHOTOS
    write_policy(project, one | {"on_inconclusive": "warn"})
    (warning,) = check(Project(), OUT).findings
    assert (warning.outcome, warning.images) == ("inconclusive", pytest.approx(67, abs=1))


def test_what_all_the_conditions_cannot_settle_is_inconclusive(project):
    write_policy(project, CORRUPTION | {"max_drop": "0.1%"})
    result = run("check")
    assert result.exit_code == 3
    (finding,) = json.loads(Path("outputs/check/verdict.json").read_text())["findings"]
    assert finding["images_needed"] > 10 * PHOTOS
    edit(project / "suite.yaml", ", per_image: 2", "")
    grid = rows(evaluate("new", only="corruption/*"))
    measured = rows(Results.load("outputs/check/candidate"))
    assert len(measured) == 50 + 9 * PHOTOS
    assert measured.items() <= grid.items()


def test_thresholds_get_the_gates_answer(project):
    write_model(project, "new", blue=-0.08)
    names = ["clean/top1", "corruption/top1", "system/worst/top1", "system/change_rate"]
    whole = evaluate("new", cache=False).metrics
    write_policy(project, *({"metric": name, "min": whole[name]} for name in names))
    verdict = check(Project(), OUT)
    assert verdict.passed
    assert [finding.candidate for finding in verdict.findings] == [whole[name] for name in names]
    write_policy(project, {"metric": names[1], "min": whole[names[1]] + 1e-6})
    assert check(Project(), OUT).outcome == "regressed"


@pytest.mark.parametrize(
    ("limit", "outcome", "images"), [(0.1, "pass", 50), (0.9, "regressed", 100)]
)
def test_a_threshold_stops_once_the_other_photos_cannot_change_it(project, limit, outcome, images):
    write_model(project, "new", blue=-1)
    write_policy(project, {"metric": "clean/top1", "min": limit})
    (finding,) = check(Project(), OUT).findings
    assert (finding.outcome, finding.images) == (outcome, images)


def test_an_unchanged_model_passes_at_once(project, passes):
    shutil.copy("old.onnx", "new.onnx")
    result = run("check")
    assert (result.exit_code, passes) == (0, [])
    write_policy(project, CLEAN, {"metric": "corruption/top1", "max": "1%"})
    assert run("check").exit_code == 1


def test_the_baselines_rows_are_reused_from_a_check_or_a_whole_evaluation(project, passes):
    first = check(Project(), OUT).work
    write_model(project, "new", scale=3)
    assert (first.cached, check(Project(), OUT).work.cached) == (0, first.needed / 2)
    shutil.rmtree("cache")
    evaluate("old"), evaluate("new"), passes.clear()
    write_policy(project, CLEAN, {"metric": "corruption/top1", "min": "10%"})
    assert check(Project(), OUT).passed
    assert passes == []


def test_a_waived_regression_does_not_end_the_run(project):
    write_model(project, "new", blue=-1)
    fingerprint = check(Project(), OUT).candidate.fingerprint
    waiver = {"reason": "Blue is retired", "fingerprint": fingerprint, "expires": "2999-01-01"}
    write_policy(project, CLEAN, CORRUPTION, waivers=[waiver | {"check": "clean/top1"}])
    assert [(f.outcome, f.blocks) for f in check(Project(), OUT).findings] == [
        ("regressed", False),
        ("regressed", True),
    ]


def test_slices_and_an_anchor(project):
    write_model(project, "anchor")
    write_model(project, "old", blue=-1)
    write_model(project, "new", blue=-1, scale=2)
    write_policy(project, CLEAN | {"slice": {"class": "*"}}, anchor="anchor.yaml")
    verdict = check(Project(), OUT)
    assert [(f.slice, f.against) for f in verdict.findings if f.blocks] == [
        ("class=blue", "anchor")
    ]
    assert Results.load(OUT / "anchor").sha256 == verdict.anchor.results_sha256


def test_a_shifted_set_is_read_only_if_a_check_needs_it(project):
    write(project / "suite.yaml", "dataset: {sources: {night: night, gone: gone}}")
    write_photos(project / "night", per_class=40, seed=1)
    rules = [{"metric": f"dataset/night/{name}", "max_drop": "30%"} for name in ("top1", "aurra")]
    write_policy(project, *rules)
    assert [(f.outcome, f.images) for f in check(Project(), OUT).findings] == [
        ("pass", 50),
        ("pass", 120),
    ]


def test_a_check_that_cannot_judge_leaves_its_reason_and_no_earlier_pass(project, passes):
    assert run("check", "--out", OUT).exit_code == 0
    passes.clear()
    write(project / "suite.yaml", "attack: {names: [fgsm], budgets: {small: {linf: 1/255}}}")
    write_policy(project, CLEAN, {"metric": "attack/fgsm/small/top1", "max_drop": "5%"})
    assert (run("check", "--out", OUT).exit_code, passes) == (2, [])
    (left,) = (path for path in OUT.rglob("*") if path.is_file())
    assert "no gradients" in left.read_text()


def test_attacks_give_the_gates_rows_and_masking_fails_them(project, tiny):
    shutil.copytree(tiny, project / "tiny")
    write(project / "suite.yaml", (tiny / "suite.yaml").read_text() + "  images: 60\n")
    edit(project / "params.yaml", "new.yaml\nbaseline: old", "tiny/good.yaml\nbaseline: tiny/bad")
    write_policy(project, {"metric": "attack/worst/small/wcar", "max_drop": "50%"})
    assert check(Project(), OUT).passed
    whole = evaluate("tiny/good", only="attack/*", cache=False)
    assert rows(Results.load(OUT / "candidate")).items() <= rows(whole).items()

    factory = """
import torch

class Soft(torch.nn.Module):
    def forward(self, images):
        return (20 * images.mean((2, 3))).softmax(1)
"""
    write(project / "soft.py", factory)
    edit(project / "new.yaml", "onnx:new.onnx", "python:soft:Soft")
    edit(project / "params.yaml", "tiny/good", "new")
    (finding,) = check(Project(), OUT).findings
    assert finding.blocks
    assert "masks its gradients" in finding.reason


@pytest.mark.slow
def test_resnet18_is_rejected_as_resnet50s_successor_in_3000_passes(
    project, repository, test_data, passes
):
    write(
        project / "params.yaml",
        "model: timm:resnet18.a1_in1k\nbaseline: timm:resnet50.a1_in1k\nsuite: pr\ndevice: cpu\n"
        f"data: {test_data}/data/photos\npolicy: {repository}/gates/pr.yaml\n",
    )
    assert check(Project(overrides={"gallery": False}), OUT).outcome == "regressed"
    assert sum(passes) <= 3000
