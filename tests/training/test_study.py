import csv
import json
import shutil
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from robustgate.models.declarations import declare
from robustgate.project.project import Project
from robustgate.project.training import study
from robustgate.reports.study import render_study
from robustgate.spec.config import validate
from robustgate.spec.studies import Study
from robustgate.training.effects import interval, summarise
from robustgate.training.variants import contrasts, variants_of
from tests.evaluation.executors.cluster import ENVIRONMENT, Cluster, can_isolate
from tests.evaluation.processes import finish, start
from tests.project.support import run
from tests.support import make_results, refused, write
from tests.training.support import BASE, same, trained, weights, write_recipe

PLAN = {"recipe": BASE, "evaluate": {"data": "test", "suite": "suite.yaml"}, "seeds": 2}
SPACE = {"width": [4, 8, 16], "depth": [1, 2], "resolution": [8, 16]}


def plan(**keys):
    return validate(PLAN | keys, Study, "study.yaml")


def write_study(**keys):
    write(Path("suite.yaml"), "{canvas: 16, corruption: {names: [contrast], severities: [1]}}")
    return write(Path("study.yaml"), json.dumps(PLAN | keys))


@pytest.mark.slow
def test_a_study_finds_an_effect_and_skips_what_is_done():
    write_recipe()
    write_study(recipe="recipe.yaml", factors={"learning_rate": [1e-9, 0.02]})
    result = run("study", "study.yaml", "--device", "cpu", "--no-mlflow")
    assert "4 runs, with 4 still to train" in result.output, result.output
    with Path("runs/study/effects.csv").open() as file:
        effects = {row["metric"]: row for row in csv.DictReader(file)}
    assert list(effects) == ["clean/top1", "corruption/top1"]
    assert effects["clean/top1"]["change"] == "0.02 against 1e-09"
    assert float(effects["clean/top1"]["effect"]) > 0.4
    report = Path("runs/study/study.md").read_text()

    shutil.rmtree("runs/study/learning_rate-0.02/seed-1")
    assert "with 1 still to train" in run("study", "study.yaml", "--device", "cpu").output
    assert Path("runs/study/study.md").read_text() == report
    assert run("leaderboard", "runs/study").exit_code == 0
    assert r"learning_rate-0.02/seed-1" in Path("leaderboard/leaderboard.md").read_text()


@pytest.mark.slow
def test_each_sample_of_a_search_is_trained_on_its_own(monkeypatch):
    unmeasured = SimpleNamespace(evaluate=lambda _: {"model": make_results({"clean": [1, 0]})})
    monkeypatch.setattr("robustgate.project.training.load_model", lambda *_: None)
    monkeypatch.setattr("robustgate.project.training.Evaluator", lambda *_, **__: unmeasured)
    path = write_study(recipe=BASE | {"epochs": 1}, search={"space": SPACE, "samples": 6})
    findings = study(Project(), path, Path("out"), device="cpu", mlflow=False)
    assert [effect.factor for effect in findings.effects] == list(SPACE)
    for variant in variants_of(plan(search={"space": SPACE, "samples": 6})):
        folder, sample = Path("out", variant.folder, "seed-1"), variant.sample
        assert declare(f"{folder}/card.yaml").card.preprocess.size[0] == sample["resolution"]
        kernels = [len(tensor) for tensor in weights(folder).values() if tensor.ndim == 4]
        assert kernels == [sample["width"]] * sample["depth"]


def test_samples_are_seeded_distinct_and_nested():
    def titles(**keys):
        return [v.title for v in variants_of(plan(search={"space": SPACE, "samples": 8} | keys))]

    assert len(set(titles())) == 8
    assert titles(samples=12)[:8] == titles() != titles(seed=1)


def effects_of(study, score):
    variants = variants_of(study)
    scores = [score(**variant.levels, **variant.sample) for variant in variants]
    return {c[:3]: round(float(np.dot(c.weights, scores)), 9) for c in contrasts(study, variants)}


def test_a_grid_gives_main_effects_and_those_within_each_level():
    def score(mixup, ema):
        return (mixup == "on") * 2 + (ema == "on") * 3 + (mixup == ema == "on") * 10

    factors = {"mixup": [False, True], "ema": ["off", "on"]}
    assert effects_of(plan(factors=factors), score) == {
        ("mixup", "on against off", "all"): 7,
        ("mixup", "on against off", "ema=off"): 2,
        ("mixup", "on against off", "ema=on"): 12,
        ("ema", "on against off", "all"): 8,
        ("ema", "on against off", "mixup=off"): 3,
        ("ema", "on against off", "mixup=on"): 13,
    }
    singly = plan(factors=factors, design="one_at_a_time")
    assert (len(variants_of(singly)), list(effects_of(singly, score).values())) == (3, [2, 3])


def test_a_search_gives_each_dimensions_effect_for_a_doubling():
    def score(width, depth, resolution):
        return 5 + 2 * np.log2(width) - np.log2(resolution)

    found = effects_of(plan(search={"space": SPACE, "samples": 7}), score)
    assert list(found.values()) == [2, 0, -1]


@pytest.mark.parametrize(("by_seed", "by_photo"), [(0.05, 0), (0, 0.3), (0.02, 0.3)])
def test_intervals_cover_the_truth_whether_seeds_or_photos_vary(by_seed, by_photo):
    rng, covered = np.random.default_rng(0), []
    for _ in range(1000):
        table = 0.1 + rng.normal(0, by_seed, (3, 1)) + rng.normal(0, by_photo, 400)
        _, lower, upper = interval(table + rng.normal(0, 0.1, (3, 400)))
        covered.append(lower <= 0.1 <= upper)
    assert 0.935 < np.mean(covered) < 0.995


def test_seeds_that_disagree_widen_an_interval_that_many_photos_would_narrow():
    _, lower, upper = interval(np.array([[0.0], [0.1], [0.2]]).repeat(10_000, axis=1))
    assert (lower, upper) == pytest.approx((0.1 - 0.2484, 0.1 + 0.2484), abs=1e-3)  # t = 4.303


def test_a_variant_that_masks_its_gradients_gets_no_attack_effect(monkeypatch):
    two = plan(factors={"ema": [False, True]})
    honest, masking = (
        make_results({"clean": [1, 1], "attack/fgsm/small": [0, n]}, str(n)) for n in (0, 1)
    )
    monkeypatch.setattr("robustgate.training.effects.masking_findings", lambda r: r is masking)
    variants = variants_of(two)
    findings = summarise(
        variants, list(contrasts(two, variants)), [[honest] * 2, [honest, masking]]
    )
    assert [effect.metric for effect in findings.effects] == ["clean/top1"]
    assert render_study(findings).count("| masked |") == 2


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({}, "varies nothing"),
        ({"seeds": 1, "factors": {"ema": [0, 0.9]}}, "two or more values"),
        ({"factors": {"ema": [True, "on"]}}, "different levels of ema"),
        ({"factors": {"emma": [0, 0.9]}}, "Did you mean 'ema'?"),
        ({"factors": {"seed": [0, 1]}}, "both seeds and seed"),
        ({"factors": {"ema": [0, 0.9], "b": {"x": {"ema": 0}, "y": {}}}}, "both ema and b"),
        ({"factors": {f"f{n}": [0, 1] for n in range(40)}}, "one_at_a_time"),
        ({"search": {"space": SPACE, "samples": 13}}, "takes 4 to 12"),
        ({"search": {"space": {"height": [1, 2]}, "samples": 2}}, "should take height"),
        ({"factors": {"distill": [False, "zoo:resnet18"]}}, "lacks the model's classes"),
        ({"factors": {"ema": [0, 0.9]}, "evaluate": {"data": "sample"}}, "no such class"),
        ({"factors": {"data": ["train", "test"]}}, "Remove them"),
        (
            {"factors": {"reparameterize": [0, 1]}, "recipe": BASE | {"model": "linear.yaml"}},
            "no conv",
        ),
    ],
)
def test_a_bad_study_is_refused_before_any_training(keys, message):
    with refused(message):
        study(Project(), write_study(**keys), Path("out"), device="cpu", mlflow=False)
    assert not Path("out").exists()


@pytest.mark.ray
def test_ray_trains_the_same_models_without_a_shared_disk(workshop):
    if not can_isolate():
        pytest.skip("needs Linux's user namespaces, to hide files and the network from Ray")
    teacher = trained("teacher")
    taught = {"model": f"{teacher}/card.yaml", "distill": f"{teacher}/card.yaml"}
    write_study(recipe=BASE | {"epochs": 1}, factors={"help": {"none": {}, "taught": taught}})
    command = ["study", "study.yaml", "--device=cpu", "--no-mlflow"]
    finish(start(workshop, *command, "--out=local", OMP_NUM_THREADS="1"))
    with closing(Cluster(hidden=workshop)) as cluster:
        cluster.add("head"), cluster.add()
        own = ENVIRONMENT | {"TMPDIR": str(workshop), "RAY_TMPDIR": str(cluster.folder)}
        finish(
            start(workshop, *command, "--out=ray", "--executor=ray", prefix=cluster.inside, **own)
        )
    folders = list(Path("local").glob("*/seed-*"))
    assert len(folders) == 4
    for folder in folders:
        assert same(weights(folder), weights("ray" / folder.relative_to("local")))
    assert Path("ray/study.md").read_text() == Path("local/study.md").read_text()
