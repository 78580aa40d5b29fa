"""Files written in format 1 must open, with the same meaning, in every later release."""

import json
import tarfile

import mlflow
import numpy as np
import pytest

import robustgate
from robustgate import Results, Verdict
from robustgate.evaluation.suites import plan_suite
from robustgate.gates.policy import load_policy
from robustgate.models.declarations import declare
from robustgate.models.model import Model
from robustgate.registry.registration import register
from robustgate.registry.store import open_store
from robustgate.spec.config import load_yaml
from robustgate.spec.params import load_params
from robustgate.spec.recipes import Training
from robustgate.spec.studies import Study
from robustgate.training.variants import recipe_for, variants_of
from tests.project.support import run
from tests.support import edit, refused, write


@pytest.fixture
def stored(repository, monkeypatch):
    monkeypatch.chdir(folder := repository / "tests/fixtures/format-1")
    return folder


def test_card_params_and_suite(stored):
    card = declare("card.yaml").card
    assert (card.classes, card.preprocess.size) == (("red", "green", "blue"), (32, 48))
    params = load_params(stored / "params.yaml")
    assert (params.baseline, params.images, params.seed) == (None, 10, 7)
    plans = [(p.family, len(p.conditions), p.per_image, p.images) for p in plan_suite("suite.yaml")]
    assert plans == [
        ("clean", 1, None, None),
        ("corruption", 2, 1, 10),
        ("perturbation", 1, None, None),
        ("system", 2, None, None),
        ("attack", 3, None, 5),
        ("dataset", 1, None, None),
    ]


def test_recipe_study_and_training_record(stored):
    study = load_yaml(stored / "study.yaml", Study, "study")
    variants = variants_of(study)
    assert (study.seeds, len(variants)) == ((3, 5), 9)
    assert variants[3].folder.startswith("cutmix-on+family-small+resolution-")
    recipe = recipe_for(study, variants[3], stored / "study.yaml")
    assert (recipe.mixup, recipe.cutmix, recipe.rates["lr"]) == (0.2, 1, 0.1)
    assert (recipe.distill.temperature, recipe.adversarial.budget) == (4, 2 / 255)
    record = Training.read(stored / "training.json", "")
    assert (record.images, len(record.epochs), record.recipe.adversarial.steps) == (15_000, 5, 3)


def test_results_policy_and_verdict(stored):
    assert Results.load("candidate").metrics["attack/fgsm/small/top1"] == 0.3
    verdict = Verdict.read(stored / "verdict.json", "")
    assert verdict.passed
    assert load_policy(stored / "policy.yaml").digest() == verdict.policy_sha256
    with refused("checks[1] has max_rise", "Write max_drop"):  # which no worse model could fail
        robustgate.gate("candidate", "baseline", "policy.yaml")


def test_the_gate_command_gives_the_stored_findings(stored, tmp_path):
    sound = write(tmp_path / "policy.yaml", (stored / "policy.yaml").read_bytes())
    edit(sound, "max_rise", "max_drop")
    result = run("gate", "candidate", "baseline", "--policy", sound, "--out", tmp_path / "out")
    assert result.exit_code == 0, result.output
    again, verdict = (Verdict.read(at / "verdict.json", "") for at in (tmp_path / "out", stored))
    for now, then in zip(again.findings, verdict.findings, strict=True):
        if then.rule != "max_rise":
            assert now == then.model_copy(update={"moot": None})
        assert (now.candidate, now.baseline) == (then.candidate, then.baseline)
    assert (again.candidate, again.baseline) == (verdict.candidate, verdict.baseline)


def test_mlflow_store(stored, tmp_path):
    with tarfile.open("store.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    results = Results.load("candidate")
    bare = results.provenance.model.model_copy(update={"source": "onnx:model.onnx"})
    files = Model(bare, stored / "model.onnx", None)
    with open_store(tmp_path) as store:
        entry = register(store, results, files, {})
        (logged,) = store.client.search_runs([store.experiment_id])
        (version,) = store.client.search_model_versions()
        model = mlflow.pyfunc.load_model("models:/classifier/1")
    assert (entry.version, entry.run_id) == (1, logged.info.run_id)
    assert version.tags["robustgate.verdict"] == "pass"
    assert model.predict(np.ones((1, 3, 32, 32), np.float32))["logits"].tolist() == [[1, 1, 1]]


@pytest.fixture
def project(repository, tmp_path, monkeypatch):
    with tarfile.open(repository / "tests/fixtures/format-1/project.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_a_projects_release_goes_on(project):
    def champion_after(*words):
        result = run(*words)
        assert result.exit_code == 0, result.output
        return json.loads(run("history", "--json").stdout)["champion"]

    sides = "outputs/candidate/results", "outputs/baseline/results"
    assert champion_after("gate", *sides, "--policy", "policy.yaml", "--out", "again") == 1
    again, stored = (
        Verdict.read(project / f"{f}/verdict.json", "") for f in ("again", "outputs/gate")
    )
    assert again.findings == stored.findings
    assert champion_after("promote", 2) == 2
    assert champion_after("rollback") == 1


def test_a_projects_champion_is_rebuilt_with_its_gradients_and_blocks_a_worse_model(project):
    def attacked(folder):
        table = Results.load(folder).to_dataframe()
        return set(
            table[table.condition == "attack/fgsm/large"][["image", "right"]].itertuples(False)
        )

    (project / "first.safetensors").unlink()
    edit(project / "params.yaml", "second.yaml", "worse.yaml")
    result = run("check")
    assert result.exit_code == 1, result.output
    assert "classifier v1 (champion)" in " ".join(result.output.split())

    edit(project / "policy.yaml", "clean/top1", "attack/fgsm/large/top1")
    run("check", "--out", "attacked")
    again = attacked("attacked/baseline")
    assert again <= attacked("outputs/baseline/results")
    assert {right for _, right in again} == {True, False}
