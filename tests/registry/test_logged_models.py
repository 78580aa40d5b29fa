"""A store that a team's own training script filled, and serving what was judged."""

import base64
import json
import os
import re
import subprocess
import sys
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import mlflow
import numpy as np
import onnx
import pytest

import robustgate
from robustgate.models.declarations import declare
from robustgate.project.pipeline.staleness import current_verdict
from robustgate.project.project import Project
from robustgate.registry.store import open_store
from tests.project.support import PARAMS, commit, git, repro, run, write_model, write_policy
from tests.registry.servers import model_server
from tests.support import edit, refused, write, write_photos

CARD = "classes: [red, green, blue]\npreprocess: {crop: 1, interpolation: bilinear}\n"


def card(name, source, rest=CARD):
    return write(Path(f"{name}.yaml"), f"source: {source}\n{rest}")


def train(name="shop", **changes):
    """Log a model as a training script does, and return its run's id."""
    write_model(Path("made"), "net", **changes)
    with open_store(Path.cwd()), mlflow.start_run(experiment_id=training_experiment()) as training:
        model = onnx.load("made/net.onnx")
        mlflow.onnx.log_model(model, name="model", registered_model_name=name, pip_requirements=[])
    return training.info.run_id


def training_experiment():
    found = mlflow.get_experiment_by_name("training")
    place = (
        None if mlflow.get_tracking_uri().startswith("http") else Path("theirs").absolute().as_uri()
    )
    return found.experiment_id if found else mlflow.create_experiment("training", place)


def ok(*arguments, code=0):
    result = run(*arguments)
    assert result.exit_code == code, result.output
    return result.output


def versions():
    return json.loads(run("history", "--name", "shop", "--json").stdout)["versions"]


def furnish(home, monkeypatch):
    """Version 1 is the champion. Version 2 gives the same answers."""
    monkeypatch.chdir(home)
    write_photos(home / "photos", per_class=20)
    write(home / "params.yaml", PARAMS)
    write(home / "suite.yaml", "system: {resizers: [opencv-area]}")
    write_policy(home, {"metric": "clean/top1", "max_drop": 0.15})
    runs = [train(), train(scale=20)]
    with open_store(home) as store:
        store.client.set_registered_model_alias("shop", "champion", "1")
        store.client.rename_experiment(store.experiment_id, "unused")
    card("old", "models:/shop@champion")
    card("new", "models:/shop/2")
    return runs


@pytest.fixture
def runs(local, monkeypatch):
    return furnish(local.home, monkeypatch)


def test_a_teams_own_versions_are_judged_and_promoted_where_they_are(runs):
    assert [version["training_run_id"] for version in versions()] == runs
    advice = repro(2, baseline="champion")
    assert "`source: models:/shop/1`" in advice
    assert "as the baseline" in advice
    before = {path: path.read_bytes() for path in Path("theirs").rglob("*") if path.is_file()}

    repro(baseline="old.yaml")
    assert "models:/shop/2 is the champion, in place of version 1." in ok("promote")
    first, second = versions()
    assert (second["verdict"], second["against"]) == ("pass", 1)
    assert [first["training_run_id"], second["training_run_id"]] == runs
    with open_store(Path.cwd()) as store:
        tags = store.client.get_run(second["run_id"]).data.tags
    assert tags["robustgate.training_run"] == runs[1]
    assert all(path.read_bytes() == content for path, content in before.items())

    # The alias has moved, so the baseline is now what was judged, whatever its old card says.
    edit(Path("old.yaml"), "red, green, blue", "red, blue, green")
    card("new", f"runs:/{train(blue=-1)}/model")
    repro()
    assert "did not pass" in ok("promote", code=1)
    assert [version["against"] for version in versions()] == [None, 1, 2]
    assert "models:/shop/1 is the champion again" in ok("rollback")


def test_a_worse_card_does_not_replace_what_the_champion_was_judged_with(runs):
    repro()
    ok("promote")
    judged = versions()[1]["fingerprint"]
    edit(Path("new.yaml"), "crop: 1", "crop: 0.5")
    repro(baseline="champion")
    assert [version["fingerprint"] == judged for version in versions()] == [False, True, False]


def test_a_version_whose_own_files_have_changed_is_not_promoted(runs):
    repro()
    write_model(Path("made"), "net", blue=-1)
    for path in Path("theirs").rglob("model.onnx"):
        path.write_bytes(Path("made/net.onnx").read_bytes())
    assert "have changed since they were judged" in ok("promote", code=2)


def test_a_card_can_be_corrected_but_a_candidates_cannot_weaken_the_baseline(runs):
    edit(Path("old.yaml"), "crop: 1", "crop: 0.5")
    repro()
    wrong = versions()[0]["fingerprint"]
    edit(Path("old.yaml"), "crop: 0.5", "crop: 1")
    repro()
    right, passed = (version["fingerprint"] for version in versions())
    assert right != wrong
    edit(Path("new.yaml"), "crop: 1", "crop: 0.5")
    repro(baseline="models:/shop/2")
    assert [version["fingerprint"] for version in versions()[:2]] == [right, passed]
    with open_store(Path.cwd()) as store:
        store.client.delete_model_version_tag("shop", "2", "robustgate.verdict")
    edit(Path("new.yaml"), "crop: 0.5", "crop: 0.6")
    repro()
    assert versions()[1]["fingerprint"] == passed


def test_the_teams_champion_can_be_the_first_release(runs):
    repro(model="old.yaml", baseline="shipped")
    assert current_verdict(Project()).first_release
    card("new", f"runs:/{runs[1]}/model")
    repro(model="new.yaml")
    ok("promote", "2")
    assert [version["verdict"] for version in versions()] == ["pass", "pass"]


def test_a_model_that_was_only_logged_is_registered_where_it_lies(team, monkeypatch):
    runs = furnish(team.home, monkeypatch)
    run_id = train(name=None, scale=3)
    card("new", f"runs:/{run_id}/model", f"name: shop\n{CARD}")
    repro()
    repro()
    assert [version["training_run_id"] for version in versions()] == [*runs, run_id]


def test_an_alias_cannot_stand_for_a_base_revisions_model(runs):
    edit(Path("params.yaml"), "model: new.yaml", "model: old.yaml")
    git(Path(), "init", "--quiet")
    write(Path(".gitignore"), "mlflow.db*\n")
    assert "may be moved" in ok("check", "--base-ref", commit(Path()), code=2)
    card("old", "models:/shop/1")
    git(Path(), "commit", "--quiet", "--all", "--amend", "--no-edit")
    base = git(Path(), "rev-parse", "HEAD")
    train(blue=-1)
    card("old", "models:/shop/3")
    ok("check", "--base-ref", base, code=1)


def test_a_version_that_has_been_judged_needs_nothing_more_in_its_card(runs):
    repro()
    card("new", "models:/shop/2", rest="")
    git(Path(), "init", "--quiet")
    write(Path(".gitignore"), "mlflow.db*\noutputs\n")
    ok("check", "--base-ref", commit(Path()))


def test_what_cannot_be_found_or_described_is_named(runs):
    with refused("no version 9"):
        declare("models:/shop/9")
    with refused("no model at", "/weights"):
        declare(f"runs:/{runs[0]}/weights")
    with refused("Remove name"):
        declare(str(card("new", "models:/shop/2", "name: other")))
    with refused("card", "crop"):
        robustgate.evaluate("models:/shop/1", "photos")


@pytest.mark.slow
def test_a_pickled_version_needs_trust(runs):
    import torch

    network = torch.nn.Sequential(torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten())
    with open_store(Path.cwd()), mlflow.start_run(experiment_id=training_experiment()):
        options = {"serialization_format": "pickle", "pip_requirements": []}
        mlflow.pytorch.log_model(network, name="model", registered_model_name="shop", **options)
    described = CARD.replace("crop", "size: 32, crop")
    card("new", "models:/shop/3", described)
    assert "`trusted: true`" in repro(2)
    card("new", "models:/shop/3", f"{described}trusted: true")
    repro()
    ok("promote")
    assert declare("models:/shop@champion").has_gradients


def test_a_promotion_says_what_changes_for_those_who_serve_it(runs):
    repro()
    ok("promote")
    write_model(Path(), "next")
    edit(Path("next.yaml"), "green, blue]", "green, navy]\nname: shop")
    Path("photos/blue").rename("blue")
    repro(model="next.yaml")
    said = ok("promote", "--force", "--reason", "A new name")
    assert "It adds the classes navy.\nIt drops the classes blue." in said


def test_the_stored_model_takes_photos_without_robustgate(runs):
    repro()
    script = f"""
import sys
sys.modules["robustgate"] = sys.modules["torch"] = sys.modules["filelock"] = None
import mlflow
model = mlflow.pyfunc.load_model({versions()[1]["serve"]!r})
print(model.predict([open("photos/blue/0.jpg", "rb").read()]).to_json(orient="records"))
"""
    env = os.environ | {"MLFLOW_TRACKING_URI": "sqlite:///mlflow.db"}
    (answer,) = json.loads(subprocess.check_output([sys.executable, "-c", script], env=env))
    rows = robustgate.Results.load("outputs/candidate/results").to_dataframe()
    judged = rows.set_index(["image", "condition"]).loc["blue/0.jpg", "clean"]
    assert (answer["class"], answer["score"]) == ("blue", pytest.approx(judged["confidence"]))
    assert sum(answer["scores"].values()) == pytest.approx(1)


@pytest.mark.slow
def test_a_version_on_a_server_is_promoted_and_answers_over_http(remote, monkeypatch):
    furnish(remote.home, monkeypatch)
    repro()
    uri = re.search(r"--model-uri (\S+)", ok("promote"))[1]
    photo = base64.b64encode(Path("photos/green/0.jpg").read_bytes()).decode()
    tensor = np.zeros((1, 3, 32, 32)) + np.reshape([0.1, 0.2, 0.3], (3, 1, 1))
    with model_server(uri, remote.home) as address:

        def post(body):
            headers = {"Content-Type": "application/json"}
            with urlopen(Request(address, json.dumps(body).encode(), headers)) as answer:
                return json.load(answer)["predictions"]

        for body in (
            {"inputs": [photo]},
            {"inputs": photo},
            {"instances": [{"b64": photo}]},
            {"dataframe_records": [{"image": photo}]},
        ):
            assert [answer["class"] for answer in post(body)] == ["green"]
        for body in ({"inputs": tensor.tolist()}, {"inputs": {"images": tensor.tolist()}}):
            assert post(body)["logits"] == [pytest.approx([2, 4, 6], abs=1e-3)]
        with pytest.raises(HTTPError, match="400"):
            post({"inputs": ["bm8gcGhvdG8="]})
    assert len(versions()) == 2
