import argparse
import datetime
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import save
from torch import nn

from robustgate.models.weights import load_weights
from tests.support import refused, write

STATE = {"weight": torch.arange(6.0).view(2, 3), "bias": torch.tensor([1.0, 2.0])}
OTHER = {name: -tensor for name, tensor in STATE.items()}


def prefixed(prefix):
    return {prefix + name: tensor for name, tensor in STATE.items()}


def load(folder, content, key=None, name="best.ckpt"):
    path, module = folder / name, nn.Linear(3, 2)
    if isinstance(content, bytes):
        write(path, content)
    else:
        torch.save(content, path)
    load_weights(module, path, key, name)
    return module.state_dict()


@pytest.mark.parametrize(
    "content",
    [
        STATE,
        {"state_dict": STATE, "epoch": 3, "args": argparse.Namespace(lr=0.1)},
        {"model": prefixed("module."), "optimizer": {"state": {}, "param_groups": []}},
        prefixed("_orig_mod.module."),
        prefixed("model."),
        {name: tensor.half() for name, tensor in STATE.items()},
    ],
)
def test_the_usual_ways_to_save_give_the_same_weights(tmp_path, content):
    torch.testing.assert_close(load(tmp_path, content), STATE)


def test_safetensors_are_known_by_their_name(tmp_path):
    torch.testing.assert_close(load(tmp_path, save(STATE), name="a.safetensors"), STATE)
    for content in (save(STATE)[:-4], STATE):
        with refused("not a whole safetensors file"):
            load(tmp_path, content, name="a.safetensors")
    with refused("not a whole torch file", "in .safetensors"):
        load(tmp_path, save(STATE))


def test_the_card_chooses_between_plain_and_averaged_weights(tmp_path):
    both = {"state_dict": OTHER, "state_dict_ema": STATE}
    torch.testing.assert_close(load(tmp_path, both, "state_dict_ema"), STATE)
    with refused("state_dict, state_dict_ema", "weights_key: state_dict"):
        load(tmp_path, both)
    with refused("Did you mean 'state_dict_ema'?"):
        load(tmp_path, both, "statedict_ema")


AVERAGED = prefixed("module.") | {"n_averaged": torch.tensor(9)}
LIGHTNING = {f"model.{n}": t for n, t in OTHER.items()} | {
    f"model_ema.{n}": t for n, t in AVERAGED.items()
}


@pytest.mark.parametrize(
    ("content", "key"),
    [
        ({"model": OTHER, "model_ema": AVERAGED}, "model_ema"),
        ({"model": OTHER, "ema": {"module": STATE, "updates": 9}}, "ema.module"),
        ({"state_dict": LIGHTNING}, "state_dict.model_ema"),
        (LIGHTNING, "model_ema"),
    ],
)
def test_averaged_weights_are_noticed_however_they_are_kept(tmp_path, content, key):
    with refused("several sets", key, "weights_key: "):
        load(tmp_path, content)
    torch.testing.assert_close(load(tmp_path, content, key), STATE)


def test_an_optimisers_tensors_are_not_taken_for_weights(tmp_path):
    optimiser = {"state": {0: {"step": torch.tensor(9.0), "exp_avg": STATE["bias"]}}}
    torch.testing.assert_close(load(tmp_path, {"model": STATE, "optimizer": optimiser}), STATE)
    with refused("Remove weights_key"):
        load(tmp_path, STATE, "model")


@pytest.mark.filterwarnings("ignore")
def test_torchscript_is_named(tmp_path):
    torch.jit.trace(nn.Linear(3, 2), torch.zeros(3)).save(tmp_path / "traced.pt")
    with refused("is TorchScript", "state_dict() alone"):
        load(tmp_path, (tmp_path / "traced.pt").read_bytes())


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"weight": STATE["weight"]}, "missing: bias"),
        (STATE | {"scale": torch.ones(1)}, "extra: scale"),
        (STATE | {"bias": torch.ones(5)}, "bias is [5], not [2]"),
        ({"model": STATE, "when": Fraction(1, 3)}, "pickled fractions.Fraction"),
        (nn.Linear(3, 2), "state_dict() alone"),
        ([1, 2], "no state dict"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (b"", "not a whole"),
        (b"<html>404</html>", "not a whole"),
        (save(STATE)[:-4], "not a whole"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_nothing_is_loaded_loosely(tmp_path, content, message):
    with refused("best.ckpt", message):
        load(tmp_path, content)


@pytest.mark.parametrize(
    "state",
    [
        prefixed("net."),
        prefixed("backbone.") | {"criterion.weight": torch.ones(2), "val_acc.total": torch.ones(1)},
        prefixed("model.encoder._orig_mod.") | {"loss_fn.pos_weight": torch.ones(1)},
    ],
)
def test_the_network_is_found_inside_a_lightning_module(tmp_path, state):
    torch.testing.assert_close(load(tmp_path, {"epoch": 1, "state_dict": state}), STATE)


def test_layers_beside_the_network_are_dropped_only_if_the_card_says_so(tmp_path):
    state = prefixed("backbone.") | {"head.weight": torch.ones(2, 2)}
    with refused("head.weight", "`weights_key: backbone`", "write a factory"):
        load(tmp_path, {"state_dict": state})
    for content, key in [
        (state, "backbone"),
        ({"state_dict": state}, "backbone"),
        ({"state_dict": state, "ema": OTHER}, "state_dict.backbone"),
    ]:
        torch.testing.assert_close(load(tmp_path, content, key), STATE)


def test_numbers_and_paths_beside_the_weights_are_passed_over(tmp_path):
    beside = {
        "best": np.float64(0.75),
        "confusion": np.eye(2, dtype=np.int32),
        "names": np.array(["cat", "dog"]),
        "args": argparse.Namespace(out=Path("runs"), started=datetime.datetime(2020, 1, 1)),
    }
    torch.testing.assert_close(load(tmp_path, {"state_dict": STATE} | beside), STATE)
