"""What `init` writes into a card is stated by the model, or proved on the photos, or a blank."""

import re
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from ruamel.yaml import YAML
from safetensors.torch import load_file

from robustgate.models.declarations import declare
from robustgate.models.model import load_model
from robustgate.project.init.card import project_name
from robustgate.project.init.card_and_params import CARD, Draft, fill_in
from robustgate.project.init.scaffold import TEMPLATES
from robustgate.project.project import Project
from robustgate.project.revision.checkout import open_revision
from robustgate.spec.cards import BLANK
from tests.project.support import commit, git, write_model
from tests.support import COLOURS, edit, encode, refused, write, write_photos

IMAGENET = {"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_photos(tmp_path / "photos", per_class=20)
    return tmp_path


def drafted(model, weights=None, data="photos"):
    own = Draft(Path.cwd(), Path("params.yaml"), (TEMPLATES / "params.yaml").read_text())
    fill_in(own, model, weights, data, unlabelled=False)
    if CARD in own.files:
        write(CARD, own.files[CARD])
    return own


def card(*arguments, **options):
    return YAML(typ="safe").load(drafted(*arguments, **options).files[CARD])


def write_linear(weight, bias=None, **metadata):
    """model.onnx, whose logits are a linear function of the channel means."""
    weight = np.float32(weight)
    graph = onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["" : 18]>
        linear (float[N, {weight.shape[1]}, 32, 32] images) => (float[N, {len(weight)}] logits) {{
            pooled = GlobalAveragePool(images)
            means = Flatten(pooled)
            logits = Gemm<transB = 1>(means, weight, bias)
        }}
    """)
    bias = np.zeros(len(weight), np.float32) if bias is None else np.float32(bias)
    for name, value in (("weight", weight), ("bias", bias)):
        graph.graph.initializer.append(onnx.numpy_helper.from_array(value, name))
    onnx.helper.set_model_props(graph, metadata)
    onnx.save(graph, "model.onnx")
    return "model.onnx"


def write_greys(levels, photos=12):
    rng = np.random.default_rng(0)
    for name, level in levels.items():
        for number in range(photos):
            pixels = rng.uniform(level - 9, level + 9, (32, 32, 1)).repeat(3, axis=2)
            write(Path(f"greys/{name}/{number}.png"), encode(pixels.astype(np.uint8)))
    return "greys"


def write_nearest(levels, mean, std):
    """It answers the nearest level of grey, and expects its input to be normalised."""
    centres = (np.array(list(levels))[:, None] / 255 - mean) / std
    return write_linear(2 * centres, -(centres**2).sum(axis=1))


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 1, 0), (2, 0, 1)], ids=str)
def test_the_order_of_classes_is_the_one_that_the_photos_prove(order):
    text = drafted(write_linear(np.eye(3)[list(order)])).files[CARD]
    info = load_model(str(CARD)).info
    assert info.classes == tuple(COLOURS[channel] for channel in order)
    assert (info.preprocess.mean, info.preprocess.std) == ((0, 0, 0), (1, 1, 1))
    assert "on 60 photos, and it was right on 60" in text


@pytest.mark.parametrize(
    "weight",
    [np.zeros((3, 3)), [[1, 0, 0], [0, 1, 1], [0, 0, 0]], np.eye(4, 3)],
    ids=["one answer", "two classes as one", "a class without photos"],
)
def test_an_order_that_the_photos_do_not_prove_is_a_blank_that_stops_every_command(weight):
    own = drafted(write_linear(weight))
    assert "has ??? for classes, crop, interpolation, mean, std" in own.notes[-1]
    with refused("registry/model.yaml has ??? for classes, crop,", "in the order of the outputs"):
        declare(str(CARD))


def test_a_few_photos_prove_nothing(folder):
    write_photos(folder / "few", per_class=1)
    assert card(write_linear(np.eye(3)[::-1]), data="few")["classes"] == BLANK


def test_a_card_is_refused_until_its_last_blank_is_filled():
    drafted(write_linear(np.eye(3)), data=None)
    values = {"classes": "[r, g, b]", "crop": 1, "interpolation": "box", "mean": 0, "std": 1}
    for key, value in values.items():
        with refused(f"has ??? for {key}"):
            declare(str(CARD))
        edit(CARD, re.escape(f"{key}: ???"), f"{key}: {value}")
    assert load_model(str(CARD)).info.classes == ("r", "g", "b")


@pytest.mark.parametrize(
    "trained",
    [IMAGENET, {"mean": [0.5] * 3, "std": [0.5] * 3}, {"mean": [0] * 3, "std": [1 / 255] * 3}],
    ids=["ImageNet", "-1 to 1", "0 to 255"],
)
def test_the_normalisation_is_the_one_that_the_photos_prove(trained):
    levels = {"dark": 40, "dim": 70, "light": 180, "lit": 210}
    found = card(write_nearest(levels.values(), **trained), data=write_greys(levels))
    assert found["classes"] == list(levels)
    for key, values in trained.items():
        assert found["preprocess"][key] == pytest.approx(values, rel=1e-5)


def test_a_normalisation_that_is_none_of_the_usual_ones_is_a_blank():
    levels = {"dark": 40, "dim": 70, "light": 180, "lit": 210}
    model = write_nearest(levels.values(), mean=[0.3] * 3, std=[0.3] * 3)
    assert card(model, data=write_greys(levels))["preprocess"]["mean"] == BLANK


def test_two_normalisations_that_do_equally_well_leave_a_blank():
    levels = {"dark": 60, "light": 190}
    found = card(write_nearest(levels.values(), **IMAGENET), data=write_greys(levels, photos=30))
    assert (found["classes"], found["preprocess"]["mean"]) == (list(levels), BLANK)


def test_a_default_normalisation_that_is_only_unbeaten_needs_many_photos(folder):
    write_photos(folder / "few", per_class=10)
    found = card(write_linear(np.eye(3)), data="few")
    assert (found["classes"], found["preprocess"]["mean"]) == ([*COLOURS], BLANK)


def test_a_model_with_one_channel_and_one_output_gets_a_card_that_loads():
    drafted(write_linear([[-1]]), data=write_greys({"dark": 60, "light": 190}))
    info = load_model(str(CARD)).info
    assert (info.classes, info.preprocess.mean) == (("light", "dark"), (0.5, 0.5, 0.5))


def test_an_onnx_files_own_names_need_no_photos_but_must_not_contradict_them():
    assert card(write_linear(np.eye(3), names="red,green,blue"), data=None)["classes"] == [*COLOURS]
    CARD.unlink()
    assert card(write_linear(np.eye(3), names="red,blue,green"))["classes"] == BLANK


def test_an_imagenet_model_on_a_few_of_its_classes_keeps_them_all(folder):
    for colour, wnid in zip(COLOURS, ("n01440764", "n01443537", "n01484850"), strict=True):
        (folder / "photos" / colour).rename(folder / "photos" / wnid)
    assert "classes" not in card(write_linear(np.eye(1000, 3), [0] * 3 + [-999] * 997))
    assert len(load_model(str(CARD)).info.classes) == 1000


def test_a_checkpoint_is_taken_at_its_word(tiny):
    saved = {"class_to_idx": {"blue": 2, "green": 1, "red": 0}, "config": {"img_size": 32}}
    saved |= {"mean": [0.5] * 3, "std": [0.5] * 3, "model": load_file(tiny / "good.safetensors")}
    torch.save(saved, "best.pt")
    found = card("timm:test_resnet", "best.pt", data=None)
    assert found["classes"] == [*COLOURS]
    assert found["preprocess"] == {"size": [32, 32], "mean": [0.5] * 3, "std": [0.5] * 3}


def test_fine_tuned_weights_do_not_get_the_architectures_size_unproved(tiny):
    """They were trained at 32 pixels, and the architecture's own size is 160."""
    found = card("timm:test_resnet", str(tiny / "good.safetensors"))
    assert (found["classes"], found["preprocess"]["size"]) == ([*COLOURS], BLANK)


def test_a_factory_is_tried_too(folder):
    code = "nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten())"
    write(folder / "nets.py", f"from torch import nn\n\ndef build():\n    return {code}\n")
    assert drafted("python:nets:build").has_gradients
    assert declare(str(CARD)).classes == COLOURS


def test_weights_at_a_url_are_not_fetched():
    own = drafted("timm:test_resnet", "file:///nowhere/best.pt")
    assert "for classes, size, mean, std" in own.notes[-1]
    assert "its weights are at a URL" in own.notes[-1]


def test_a_bare_onnx_file_has_no_gradients_however_it_is_named(folder):
    assert not drafted(str(write_model(folder, "bare"))).has_gradients
    assert not drafted("bare.onnx").has_gradients


@pytest.mark.parametrize(
    ("place", "name"),
    [("doors", "doors"), ("_é (v2)!", "_é-v2"), ("classifier", "classifier-model"), ("+", "model")],
)
def test_the_model_is_named_after_its_folder(folder, monkeypatch, place, name):
    (folder / place).mkdir()
    monkeypatch.chdir(place)
    assert card(write_linear(np.eye(3)), data=None)["name"] == name


def test_the_name_has_the_repositorys_own_and_the_projects_folder(folder):
    git(folder, "init", "--quiet")
    git(folder, "remote", "add", "origin", "git@example.com:team/factory.git")
    assert project_name(folder / "photos/red") == "factory-photos-red"


def test_an_earlier_draft_is_stopped_until_it_gives_a_normalisation(folder):
    path = write_model(folder, "model")
    unanswered = (
        "  # Unless the model normalises its input itself, give what it was trained with:\n"
        "  # mean: [0.485, 0.456, 0.406]\n  # std: [0.229, 0.224, 0.225]\n"
    )
    edit(path, "preprocess.*\n", f"preprocess:\n  crop: 1\n  interpolation: box\n{unanswered}")
    with refused("model.yaml still has the preprocess that init guessed", "`mean: 0`"):
        declare("model.yaml")
    git(folder, "init", "--quiet")
    commit(folder)
    with open_revision(folder, "HEAD") as revision:
        assert Project(revision.root, revision).declare("model.yaml").classes == COLOURS
    edit(path, r"# (mean|std): .*", r"\1:")
    with refused("preprocess.mean is empty"):
        declare("model.yaml")
    edit(path, "mean:\n  std:", "mean: 0\n  std: 1")
    assert declare("model.yaml").card.preprocess.std == (1,)
