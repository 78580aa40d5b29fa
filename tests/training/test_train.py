import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import robustgate
from robustgate.evaluation.executors.ray_cluster import contents_of
from robustgate.models.declarations import declare
from robustgate.project.project import Project
from robustgate.project.training import train
from robustgate.registry.store import open_store
from robustgate.spec.config import load_yaml
from robustgate.spec.recipes import Recipe, Training
from robustgate.training.distributed import ProcessGroup
from robustgate.training.loop import fit
from robustgate.training.on_ray import _store
from tests.evaluation.executors.cluster import can_isolate
from tests.evaluation.processes import finish, start
from tests.project.support import run
from tests.support import edit, refused, write, write_colour_onnx
from tests.training.support import (
    PREPROCESS,
    accuracy,
    fresh_photos,
    job_of,
    network,
    same,
    trained,
    weights,
    write_recipe,
)

EVERYTHING = dict.fromkeys(
    ["mixup", "cutmix", "auto_augment", "augmix", "label_smoothing", "ema", "dropout"], True
) | {"reparameterize": True, "adversarial": True, "epochs": 3}

# Saves after every step, and dies in the middle of the second epoch.
KILLED = """
import signal
from robustgate.training import trainer
from robustgate.training import loop
loop._SECONDS_BETWEEN_SAVES, step = 0, trainer.Trainer.step
def doomed(self, number, batch):
    if number == 8:
        os.kill(os.getpid(), signal.SIGKILL)
    return step(self, number, batch)
trainer.Trainer.step = doomed
"""


def test_the_card_goes_straight_into_the_gate_and_the_curves_into_mlflow(workshop):
    write_recipe(label_smoothing=True)
    for _ in range(2):
        result = run("train", "recipe.yaml", "--device", "cpu")
        assert result.exit_code == 0, result.output
    moved = shutil.move("runs/recipe", "elsewhere")
    Path("nets.py").unlink()
    results = robustgate.evaluate(f"{moved}/card.yaml", "test", only="clean", device="cpu")
    policy = write(Path("policy.yaml"), "checks: [{metric: clean/top1, min: 90%}]")
    assert robustgate.gate(results, None, policy).passed
    about = results.provenance.model.about
    assert (about.parameters, about.training) == (216 + 576 + 2 * 16 + 27, "label_smoothing")
    assert about.flops == 64 * (216 + 576) + 24

    record = Training.read(Path(moved, "training.json"), "")
    with open_store(workshop) as store:
        (logged,) = store.client.search_runs([store.experiment_id])
        losses = store.client.get_metric_history(logged.info.run_id, "train/loss")
        kept = store.files(logged.info.artifact_uri).list_artifacts()
    assert [metric.value for metric in losses] == [epoch.loss for epoch in record.epochs]
    assert (len(losses), logged.info.status, kept[0].path) == (6, "FINISHED", "card.yaml")
    assert logged.data.params["label_smoothing"] == "0.1"
    assert logged.data.tags["weights_sha256"] == results.provenance.model.weights_sha256


@pytest.mark.slow
def test_the_seed_decides_the_weights_and_the_workers_do_not():
    first = weights(trained("first", **EVERYTHING))
    train(Project(), Path("first.yaml"), Path("again"), device="cpu", workers=2, mlflow=False)
    assert same(first, weights(Path("again")))
    assert not same(first, weights(trained("other", seed=1, **EVERYTHING)))


@pytest.mark.slow
def test_a_killed_run_resumes_to_the_same_weights(workshop):
    whole = trained("whole", **EVERYTHING)
    command = ["train", "whole.yaml", "--out", "cut", "--no-mlflow", "--device", "cpu"]
    finish(start(workshop, *command, prelude=KILLED), code=-signal.SIGKILL)
    assert not Path("cut/card.yaml").exists()
    assert "from step 8" in run(*command).output
    assert same(weights(whole), weights(Path("cut")))
    curves = (Training.read(f / "training.json", "").epochs for f in (whole, Path("cut")))
    assert len({tuple(epoch.loss for epoch in curve) for curve in curves}) == 1
    assert not Path("cut/resume.pt").exists()


@pytest.mark.slow
def test_two_processes_under_torchrun_train_what_one_does():
    if not can_isolate():
        pytest.skip("needs Linux's user namespaces, to keep torchrun's store on loopback")
    edit(Path("net.yaml"), r"\Z", "options: {norm: false}")  # a batch norm sees only its own part
    alone = trained("alone", optimizer="sgd", epochs=2)
    launch = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--no-python"]
    main = [sys.executable, "-c", "from robustgate.cli.main import app; app()"]
    words = ["train", "alone.yaml", "--out=shared", "--no-mlflow", "--device=cpu"]
    isolated = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && "$@"', "-"]
    done = subprocess.run(
        [*isolated, *launch[:-1], "--master-addr=127.0.0.1", launch[-1], *main, *words],
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"},
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("Wrote") == 1
    assert same(weights(alone), weights(Path("shared")), atol=1e-5)


def test_photos_that_the_evaluation_uses_are_refused_under_any_name(repository):
    shutil.copy("test/red/3.jpg", "train/blue/renamed.jpg")
    with refused("1 photo", "blue/renamed.jpg = red/3.jpg", "Remove them"):
        trained("leak")
    with refused("held_out"):
        trained("unnamed", held_out=[])
    shutil.copy(repository / "dvc.yaml", "dvc.yaml")
    write(
        Path("params.yaml"),
        "{model: net.yaml, baseline: none, data: test, images: 1, policy: p.yaml}",
    )
    with refused("blue/renamed.jpg = red/3.jpg"):
        trained("in_a_project", held_out=[])
    edit(Path("params.yaml"), "data: test", "data: sample, suite: night.yaml")
    write(Path("night.yaml"), "dataset: {sources: {night: test, a: imagenet_a}}")
    with refused("blue/renamed.jpg = red/3.jpg"):
        trained("shifted", held_out=[])
    assert not Path("runs").exists()


def test_a_run_that_failed_at_once_makes_way_for_the_corrected_recipe():
    with refused("runs/retry", "Lower learning_rate"):
        trained("retry", model="linear.yaml", learning_rate=1e30)
    assert weights(trained("retry", model="linear.yaml", epochs=1))


def test_editing_the_factory_during_a_run_does_not_strand_it():
    job = job_of(epochs=1)
    fit(
        job,
        Path("out"),
        ProcessGroup("cpu"),
        report=lambda _: edit(Path("nets.py"), r"\Z", "# more\n"),
    )
    assert "# more" not in Path("out/nets.py").read_text()
    with refused("other code"):
        job_of(epochs=1).progress_in(Path("out"))


@pytest.mark.parametrize("name", ["card.yaml", "weights.safetensors", "nets.py", "training.json"])
def test_the_users_files_in_the_folder_of_an_unfinished_run_are_kept(name):
    job, folder = job_of(epochs=1), Path("out")
    job.start.write(folder / "training.json")
    theirs = write(folder / name, '{"val_loss": 0.31}')
    with refused(name, "--out"):
        fit(job, folder, ProcessGroup("cpu"))
    assert theirs.read_text() == '{"val_loss": 0.31}'


def test_a_run_that_was_killed_while_it_wrote_its_model_starts_again():
    job, folder = job_of(epochs=1), Path("out")
    record = fit(job, folder, ProcessGroup("cpu"))
    record.model_copy(update={"weights_sha256": None}).write(folder / "training.json")
    assert fit(job, folder, ProcessGroup("cpu")).weights_sha256 == record.weights_sha256


def test_a_run_that_comes_back_from_ray_replaces_nothing_of_the_users():
    job = job_of(epochs=1)
    record = fit(job, Path("node"), ProcessGroup("cpu"))
    _store(contents_of(Path("node")), Path("out"))
    assert job.progress_in(Path("out")) == record
    assert same(weights(Path("out")), weights(Path("node")))
    theirs = write(Path("theirs/card.yaml"), "mine")
    with refused("did not write: card.yaml"):
        _store(contents_of(Path("node")), theirs.parent)
    assert theirs.read_text() == "mine"


def test_nothing_is_overwritten():
    folder = trained("first", epochs=1)
    kept = weights(folder)
    with refused("recipe differed in epochs", "--out"):
        trained("first", epochs=2)
    with refused("did not write", "empty folder"):
        train(Project(), Path("first.yaml"), Path("test"), mlflow=False)
    assert same(kept, weights(folder))
    write(folder / "weights.safetensors", "damaged")
    with refused("has changed"):
        trained("first", epochs=1)


@pytest.mark.parametrize(
    "source",
    ["timm:test_vit", "saved", pytest.param("torchvision:resnet18", marks=pytest.mark.slow)],
)
@pytest.mark.slow
def test_every_kind_of_torch_source_trains_and_loads_back(source):
    if source == "saved":
        import transformers

        config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8], depths=[1])
        transformers.ResNetForImageClassification(config).save_pretrained("saved")
        source = "transformers:saved"
    write(Path("net.yaml"), f"source: {source}\n{PREPROCESS}")
    folder = trained("own", learning_rate=0.003, epochs=10, dropout=0.1)
    assert declare(str(folder / "card.yaml")).classes == ("blue", "green", "red")
    assert accuracy(network(folder), *fresh_photos()) > 0.8


def test_layers_that_a_factory_freezes_stay_as_they_are():
    edit(
        Path("nets.py"),
        r"\Z",
        "\ndef probe():\n    m = net()\n    m[0].requires_grad_(False)\n    return m\n",
    )
    edit(Path("net.yaml"), "nets:net", "nets:probe")
    short, long = (weights(trained(f"e{epochs}", epochs=epochs)) for epochs in (1, 2))
    assert torch.equal(short["0.weight"], long["0.weight"])
    assert not torch.equal(short["3.weight"], long["3.weight"])


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"mixpu": True}, "Did you mean 'mixup'?"),
        ({"adversarial": 8}, "Write 8/255"),
        ({"label_smoothing": 10}, "Write 0.1 or 10%"),
        ({"mixup": True, "batch_size": 15}, "even batch_size"),
        ({"batch_size": 128}, "96 photos, too few"),
        ({"distill": True}, "teacher is missing"),
        ({"pretrained": True}, "names no weights"),
        ({"model": "onnx:colour.onnx"}, "needs torch models"),
        ({"model": "five.yaml"}, "has 5 outputs"),
        ({"learning_rate": 1e30, "model": "linear.yaml"}, "Lower learning_rate"),
    ],
)
def test_a_bad_recipe_is_refused_with_its_remedy(keys, message):
    write_colour_onnx(Path("colour.onnx"))
    write(Path("five.yaml"), Path("linear.yaml").read_text() + "options: {outputs: 5}")
    with refused(message):
        trained("bad", **keys)


def test_switches_can_be_written_as_people_write_them():
    text = (
        "\ufeffmodel: a\r\ndata: b\r\nmixup: On\r\nema: no\r\naugmix: yes\r\nadversarial: 2/255\r\n"
    )
    recipe = load_yaml(write(Path("typed.yaml"), text), Recipe, "recipe")
    assert (recipe.mixup, recipe.ema, recipe.augmix) == (0.2, 0, True)
    assert (recipe.adversarial.budget, recipe.adversarial.steps) == (2 / 255, 3)
    assert Recipe.model_validate_json(json.dumps(recipe.plain())) == recipe
