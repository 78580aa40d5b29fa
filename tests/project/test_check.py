import json
import re
import shutil
from pathlib import Path

import onnx
import pytest

import robustgate
from robustgate import Results, Verdict
from robustgate.project.check import check
from robustgate.project.pipeline.staleness import current_verdict
from robustgate.project.project import Project
from tests.project.support import PARAMS, SUITE, repro, run, write_model, write_policy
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


def reached():
    return Results.load(OUT / "candidate").provenance.sampling.reached


def test_the_first_regression_ends_the_run(project, passes):
    write_model(project, "new", blue=-1)
    write_policy(project, {"metric": "system/top1", "max_drop": "1%"}, CLEAN)
    verdict = check(Project(), OUT)
    system, clean = verdict.findings
    assert (verdict.outcome, clean.outcome) == ("regressed", "regressed")
    assert (system.unfinished, system.blocks) == (True, False)
    assert sum(passes) == verdict.work.needed <= 2 * 150
    assert verdict.work.suite == 2 * (PHOTOS * (1 + 2) + 60 * 3 + 240)


def test_a_run_goes_on_until_it_has_named_the_class_that_collapsed(project):
    write_model(project, "new", blue=-1)
    write_policy(
        project, CLEAN, {"metric": "clean/top1", "slice": {"class": "*"}, "tolerance": "10%"}
    )
    assert [f.slice for f in check(Project(), OUT).findings if f.blocks] == [None, "class=blue"]


def test_a_class_too_small_to_show_in_the_first_photos_is_still_named(project):
    """The baseline gives it as the answer for other photos too, and another check fails early."""
    for photo in (project / "photos").glob("*/*"):
        if photo.parent.name != "blue" or int(photo.stem) < 4:
            write(project / "few" / photo.parent.name / photo.name, photo.read_bytes())
    edit(project / "params.yaml", "data: photos", "data: few")
    write_model(project, "old", blue=0.12)
    write_model(project, "new", blue=-1)
    each_class = {"metric": "clean/top1", "slice": {"class": "*"}, "tolerance": "10%"}
    write_policy(project, CORRUPTION | {"max_rise": "1%"}, each_class)
    blue = next(f for f in check(Project(), OUT).findings if f.slice == "class=blue")
    assert (blue.images, blue.never_predicted, blue.unfinished) == (4, True, False)


def test_a_check_stops_once_it_passes_and_the_rest_go_on(project):
    wide, narrow = ({"metric": f"corruption/{name}/top1"} for name in ("brightness", "contrast"))
    write_policy(project, wide | {"max_drop": "40%"}, narrow | {"max_drop": "4%"})
    assert check(Project(), OUT).passed
    photos = {name: extent.images for name, extent in reached().items()}
    assert photos == {"clean": 50, "corruption/brightness": 25, "corruption/contrast": 125}


def test_a_check_reads_its_own_sample_whatever_others_have_measured(project):
    write_model(project, "new", blue=-0.06)
    mean = CORRUPTION | {"max_drop": "15%"}
    write_policy(project, mean)
    (alone,) = check(Project(), OUT).findings
    write_policy(
        project,
        mean,
        {"metric": "corruption/contrast/top1", "max_drop": "1%", "on_inconclusive": "warn"},
    )
    first, contrast = check(Project(), OUT).findings
    assert contrast.images > 2 * first.images
    assert (first.images, first.candidate, first.lower) == (
        alone.images,
        alone.candidate,
        alone.lower,
    )
    assert Results.load(OUT / "candidate").metrics["corruption/top1"] == first.candidate


def test_a_stopped_run_gives_sample_sizes_and_cannot_be_gated_again(project):
    write_policy(project, CLEAN)
    (finding,) = check(Project(), OUT).findings
    metrics = json.loads((OUT / "candidate/metrics.json").read_text())
    assert metrics["clean/top1/images"] == finding.images == 100
    assert "corruption/top1" not in metrics
    with refused("stops early"):
        robustgate.gate(OUT / "candidate", OUT / "baseline", "policy.yaml")


def test_a_check_gets_photos_that_the_suites_rotation_would_not_give_it(project):
    # Under the suite, brightness/1 has 2/9 of the photos: too few to show a margin of 4 points.
    write_policy(project, {"metric": "corruption/brightness/1/top1", "max_drop": "4%"})
    whole = robustgate.gate(evaluate("new"), evaluate("old"), "policy.yaml")
    assert (whole.outcome, check(Project(), OUT).outcome) == ("inconclusive", "pass")


def test_what_more_conditions_could_not_settle_is_inconclusive_without_them(project):
    write_policy(project, CORRUPTION | {"max_drop": "0.1%"})
    assert run("check", "--out", OUT).exit_code == 3
    (finding,) = Verdict.read(OUT / "verdict.json", "").findings
    assert finding.images_needed > 10 * PHOTOS
    measured = rows(Results.load(OUT / "candidate"))
    assert len(measured) == 50 + 2 * PHOTOS
    assert measured.items() <= rows(evaluate("new")).items()


def test_the_flip_rate_takes_a_few_frames_of_each_of_many_photos(project, passes):
    write(
        project / "suite.yaml",
        "canvas: 32\nperturbation: {names: [rotate, shot_noise], images: 20}",
    )
    write_policy(project, {"metric": "perturbation/flip_rate", "max_rise": "5%"})
    verdict = check(Project(), OUT)
    assert (verdict.outcome, verdict.findings[0].images) == ("pass", 100)
    assert sum(passes) <= verdict.work.needed == 2 * (50 + 100 * 4)


@pytest.mark.parametrize("budget", [2, 130, 333])
def test_a_budget_that_runs_out_is_kept_and_is_never_a_pass(project, passes, budget):
    write_policy(project, CLEAN, CORRUPTION, on_inconclusive="warn")
    result = run("check", "--budget", budget, "--out", OUT)
    verdict, said = Verdict.read(OUT / "verdict.json", ""), " ".join(result.output.split())
    assert (result.exit_code, sum(passes)) == (3, verdict.work.needed)
    assert budget - 4 < verdict.work.needed <= budget
    assert f"The budget of {budget} passes ran out" in said
    assert "corruption/top1. A budget of about" in said
    assert f"robustgate check --budget {budget}" in said


def test_the_budget_that_a_verdict_asks_for_is_enough(project):
    write(project / "params.yaml", PARAMS + "budget: 300\n")
    work = check(Project(), OUT).work
    assert run("check", "--budget", work.needed + work.more).exit_code == 0
    assert run("check", "--budget", 1).exit_code == 2


@pytest.mark.parametrize("blue", [-0.06, -0.1])
def test_check_and_the_pipeline_reach_one_verdict_whatever_is_cached(project, blue):
    write_model(project, "new", blue=blue)
    write_policy(
        project, CLEAN, {"metric": "corruption/*/top1", "max_drop": "9%", "tolerance": "3%"}
    )
    said = run("check", "--out", OUT).output
    cold = Verdict.read(OUT / "verdict.json", "")
    assert re.search(r"passes so far.* About [\d,]+ passes and \d+ s left", said)
    shutil.rmtree("cache")
    evaluate("old")
    repro()
    for verdict in (current_verdict(Project()), check(Project(), OUT)):
        assert (verdict.findings, verdict.work.needed) == (cold.findings, cold.work.needed)


def test_the_pipeline_records_no_more_photos_than_the_suite_says(project):
    edit(project / "suite.yaml", "per_image: 2", "per_image: 2, recorded: 40")
    repro()
    readings = Results.load("outputs/candidate/results").readings
    assert (readings["corruption/top1"].photos, readings["system/top1"].photos) == (40, PHOTOS)
    assert current_verdict(Project()).findings[1].images == 100


def test_a_model_with_a_class_that_the_baseline_lacks_goes_through_the_pipeline(project):
    graph = """
        <ir_version: 10, opset_import: ["" : 18]>
        two (float[batch, 3, 32, 32] images) => (float[batch, 2] logits) <int64[2] kept = {0, 1}>
        {
            pooled = GlobalAveragePool(images)
            means = Flatten(pooled)
            logits = Gather<axis = 1>(means, kept)
        }
    """
    onnx.save(onnx.parser.parse_model(graph), "old.onnx")
    edit(project / "old.yaml", ", blue", "")
    repro()
    verdict = current_verdict(Project())
    assert verdict.passed
    assert (verdict.findings[-1].rule, verdict.findings[-1].images) == ("added_class", PHOTOS / 3)
    edit(project / "params.yaml", "new.yaml\nbaseline: old", "old.yaml\nbaseline: new")
    result = run("check")
    assert (result.exit_code, "drops the class blue" in result.output) == (1, True)


def test_thresholds_get_the_gates_answer(project):
    write_model(project, "new", blue=-0.08)
    names = ["clean/top1", "corruption/top1", "system/worst/top1", "system/change_rate"]
    whole = evaluate("new", cache=False).metrics
    write_policy(
        project, *({"metric": n, "max" if "rate" in n else "min": whole[n]} for n in names)
    )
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
    write_model(project, "old", blue=-0.08), write_model(project, "new", blue=-0.08)
    write_policy(project, CLEAN, {"metric": "corruption/top1", "min": "99%"})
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
        ("pass", 120),
        ("pass", 120),
    ]
    write_policy(project, rules[0])
    assert check(Project(), OUT).findings[0].images == 25


def test_a_check_that_cannot_judge_leaves_its_reason_and_no_earlier_pass(project, passes):
    assert run("check", "--out", OUT).exit_code == 0
    passes.clear()
    write(project / "suite.yaml", "attack: {names: [fgsm], budgets: {small: {linf: 1/255}}}")
    write_policy(project, CLEAN, {"metric": "attack/fgsm/small/top1", "max_drop": "5%"})
    assert (run("check", "--out", OUT).exit_code, passes) == (2, [])
    (left,) = (path for path in OUT.rglob("*") if path.is_file())
    assert "no gradients" in left.read_text()


@pytest.mark.slow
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
