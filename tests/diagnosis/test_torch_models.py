"""Models that are exported, each of which takes seconds."""

import json

import pytest
import timm
import torch
from safetensors.torch import load_file, save_file

import robustgate
from robustgate.models.model import load_model
from tests.diagnosis.support import PREPROCESS
from tests.support import COLOURS, refused, write

FACTORY = """
import torch
from torch import nn

def build(activation="ReLU"):
    net = nn.Sequential(
        nn.Conv2d(3, 3, 1, bias=False), nn.BatchNorm2d(3), getattr(nn, activation)(),
        nn.Conv2d(3, 3, 1), nn.BatchNorm2d(3),
        nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(3, 3),
    )
    net[0].weight.data = (torch.eye(3) - 1 / 3)[:, :, None, None]
    net[3].weight.data, net[7].weight.data = torch.eye(3)[:, :, None, None], torch.eye(3)
    net[3].bias.data[:], net[7].bias.data[:] = 0, 0
    return net
"""


def changed(tiny, folder, name, change, **preprocess):
    """The good model with every weight rounded, and then changed."""
    state = load_file(tiny / "good.safetensors")
    state = {key: own.bfloat16().to(own.dtype) for key, own in state.items()}
    change(state)
    save_file(state, folder / f"{name}.safetensors")
    card = {"source": "timm:test_resnet", "weights": f"{name}.safetensors", "classes": COLOURS}
    own = {"size": 32, "mean": [0.5] * 3, "std": [0.5] * 3} | preprocess
    return write(folder / f"{name}.yaml", json.dumps(card | {"preprocess": own}))


def stale(state):
    state["bn1.running_mean"] += 3 * state["bn1.running_var"].sqrt()


def test_statistics_are_told_from_weights_and_only_they_are_repaired(explain, tiny, tmp_path):
    found = explain(changed(tiny, tmp_path, "new", stale), tiny / "good.yaml", repair=True)
    assert (found.cause, [own.name for own in found.parts]) == ("weights", ["bn1"])
    assert "running statistics" in found.parts[0].detail
    ours, theirs = load_file(tmp_path / "new.safetensors"), load_file(tiny / "good.safetensors")
    repaired = load_file(tmp_path / "out/weights.safetensors")
    taken = {key for key in ours if not ours[key].equal(repaired[key])}
    assert taken == {"bn1.running_mean", "bn1.running_var"}
    assert all(repaired[key].equal(theirs[key]) for key in taken)
    assert found.repair.verdict.passed


@pytest.mark.slow
def test_a_file_is_compared_with_its_twin_and_the_twin_with_the_baseline(explain, tiny, tmp_path):
    def never_blue(state):
        state["fc.bias"][2] -= 100

    twin = changed(tiny, tmp_path, "twin", never_blue)
    write(tmp_path / "new.onnx", load_model(str(twin)).onnx.read_bytes())
    card = write(tmp_path / "new.yaml", "source: onnx:new.onnx\ntwin: twin.yaml\n")
    found = explain(card, tiny / "good.yaml", repair=True)
    assert (found.cause, [own.name for own in found.parts]) == ("weights", ["fc"])
    assert found.repair.verdict.passed
    assert load_file(tmp_path / "out/repaired-twin/weights.safetensors")["fc.bias"][2] > -50


@pytest.mark.slow
def test_modules_are_explained_and_left_as_they_are(explain, tiny, tmp_path, photos):
    modules = [timm.create_model("test_resnet", num_classes=3) for _ in range(2)]
    for module, name in zip(modules, ("bad", "good"), strict=True):
        module.load_state_dict(load_file(tiny / f"{name}.safetensors"))
    preprocess = {"size": 32, "mean": 0.5, "std": 0.5}
    found = explain(*modules, classes=COLOURS, preprocess=preprocess, repair=True)
    assert ([own.name for own in found.parts], found.repair.verdict.passed) == (["fc"], True)
    assert modules[0].training
    assert modules[0].fc.bias[2] < -50


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["weights", "graph"])
def test_a_factorys_repair_loads_without_the_project(fault, explain, tmp_path, photos, monkeypatch):
    write(tmp_path / "models/tints.py", FACTORY)
    card = {"source": "python:tints:build", "classes": COLOURS, "preprocess": PREPROCESS}
    old = write(tmp_path / "models/old.yaml", json.dumps(card))
    if fault == "weights":
        exec(FACTORY, names := {})
        state = names["build"]().state_dict()
        state["3.weight"] = state["3.weight"] * torch.tensor([1, 1, -1]).view(3, 1, 1, 1)
        save_file(state, tmp_path / "models/new.safetensors")
    change = (
        {"weights": "new.safetensors"}
        if fault == "weights"
        else {"options": {"activation": "Softshrink"}}
    )
    found = explain(
        write(tmp_path / "models/new.yaml", json.dumps(card | change)), old, repair=True
    )
    assert found.cause == fault
    (tmp_path / "models").rename(tmp_path / "gone")
    results = robustgate.evaluate(
        tmp_path / "out/repaired.yaml", photos, only="clean", device="cpu"
    )
    assert results.metrics["clean/top1"] == 1


@pytest.mark.slow
def test_a_torch_model_is_repaired_from_a_bare_onnx_file(explain, tiny, tmp_path):
    write(tmp_path / "old.onnx", load_model(str(tiny / "good.yaml")).onnx.read_bytes())
    found = explain(changed(tiny, tmp_path, "new", stale), f"onnx:{tmp_path}/old.onnx", repair=True)
    assert (found.cause, len(found.parts), found.repair.verdict.passed) == ("weights", 1, True)


@pytest.mark.slow
def test_modules_with_equal_weights_and_other_code_are_compared(explain):
    exec(FACTORY, names := {})
    modules = names["build"]("Softshrink"), names["build"]()
    found = explain(*modules, classes=COLOURS, preprocess=PREPROCESS, repair=True)
    assert (found.cause, len(found.parts), found.repair.share.recovered) == ("graph", 1, 1)
    assert (found.candidate.title, found.baseline.title) == ("the candidate", "the baseline")


WITH_A_PRIOR = """
class Prior(nn.Module):
    def __init__(self, blue):
        super().__init__()
        self.register_buffer("prior", torch.tensor([0.01, 0.02, blue]), persistent=False)

    def forward(self, logits):
        return logits + self.prior

def with_prior(blue=0.03):
    return build().append(Prior(blue))
"""


@pytest.mark.slow
def test_a_buffer_that_is_not_saved_is_repaired_in_an_onnx_file(explain, tmp_path):
    write(tmp_path / "tints.py", FACTORY + WITH_A_PRIOR)
    card = {"source": "python:tints:with_prior", "classes": COLOURS, "preprocess": PREPROCESS}
    new = write(tmp_path / "new.yaml", json.dumps(card | {"options": {"blue": -9.0}}))
    found = explain(new, write(tmp_path / "old.yaml", json.dumps(card)), repair=True)
    assert (found.cause, found.repair.share.recovered) == ("weights", 1)
    assert "source: onnx:repaired.onnx" in (tmp_path / "out/repaired.yaml").read_text()


@pytest.mark.slow
def test_the_cause_is_written_even_if_the_repair_has_no_room(explain, tiny, tmp_path):
    mine = write(tmp_path / "out/weights.safetensors", "mine")
    with refused("weights.safetensors", "would be lost"):
        explain(tiny / "bad.yaml", tiny / "good.yaml", repair=True)
    assert json.loads((tmp_path / "out/explanation.json").read_text())["parts"][0]["name"] == "fc"
    assert mine.read_text() == "mine"
