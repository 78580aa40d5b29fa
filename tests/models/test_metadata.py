from argparse import Namespace

import onnx
import pytest
import torch
from safetensors.torch import load_file, save_file

from robustgate.models.metadata import stated_classes, stated_preprocess
from tests.models.support import PREPROCESS, pulled
from tests.support import edit, refused, write, write_colour_onnx


@pytest.mark.parametrize(
    "metadata",
    [
        {"names": "{0: 'dog', 1: 'cat'}"},
        {"labels": '["dog", "cat"]'},
        {"labels": "dog, cat"},
        {"classes": "dog\ncat\n"},
        {"id2label": '{"1": "cat", "0": "dog"}'},
        {"class_to_idx": {"cat": 1, "dog": 0}},
        {"labels": torch.ones(2), "hyper_parameters": {"classes": ("dog", "cat")}},
        {"args": Namespace(class_names=["dog", "cat"])},
    ],
)
def test_classes_are_read_as_training_tools_write_them(metadata):
    assert stated_classes(metadata) == ("dog", "cat")


@pytest.mark.parametrize(
    "value", [2, "2", "labels.txt", [0, 1], {"cat": 0, "dog": 2}, ["cat"], "{", {"a": "b"}]
)
def test_what_is_no_list_of_names_states_nothing(value):
    assert stated_classes({"classes": value}) is None


def test_preprocessing_is_read_where_a_card_could_hold_it():
    args = Namespace(input_size=[3, 64, 48], img_size=None, mean=None, std=None, interpolation="")
    assert stated_preprocess({"args": args}) == {"size": (64, 48)}
    assert stated_preprocess({"mean": "0.5", "std": "[0.25]"}) == {"mean": (0.5,), "std": (0.25,)}
    assert stated_preprocess({"mean": [128] * 3, "std": [0.5] * 3}) == {}


def test_a_card_may_rename_an_onnx_files_classes_but_not_reorder_them(tmp_path):
    write_colour_onnx(tmp_path / "m.onnx")
    graph = onnx.load(tmp_path / "m.onnx")
    onnx.helper.set_model_props(graph, {"names": "['red', 'green', 'blue']"})
    onnx.save(graph, tmp_path / "m.onnx")
    card = write(tmp_path / "card.yaml", f"source: onnx:m.onnx\nclasses: [r, g, b]\n{PREPROCESS}")
    assert pulled(card)[0].classes == ("r", "g", "b")
    edit(card, "r, g, b", "red, blue, green")
    with refused("m.onnx says that its output 1 is 'green', but its card has 'blue'"):
        pulled(card)


@pytest.mark.parametrize("file", ["best.pt", "best.safetensors"])
def test_new_weights_with_another_order_do_not_load_under_the_old_card(tmp_path, tiny, file):
    state = load_file(tiny / "good.safetensors")
    torch.save({"model": state, "classes": ["blue", "green", "red"]}, tmp_path / "best.pt")
    save_file(state, tmp_path / "best.safetensors", {"classes": "blue, green, red"})
    text = (tiny / "good.yaml").read_text().replace("good.safetensors", file)
    card = write(tmp_path / "card.yaml", text)
    with refused(f"{file} says that its output 0 is 'blue'"):
        pulled(card)[1].on("cpu")
    edit(card, "red, green, blue", "blue, green, red")
    pulled(card)[1].on("cpu")
