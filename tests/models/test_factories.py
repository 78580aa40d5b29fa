"""Two checkouts' factories in one process, as when a branch is compared with its base."""

import sys
from contextlib import chdir
from importlib import import_module

import pytest
import torch

from robustgate.models.declarations import declare
from robustgate.models.network import build_network
from tests.models.support import PREPROCESS, pulled
from tests.support import edit, write

FACTORY = """
import torch
import early
from loose import parts

class Net(torch.nn.Module):
    def forward(self, images):
        import late
        return torch.tensor([[OWN, early.VALUE, parts.VALUE, late.VALUE]] * len(images))
"""


def checkout(folder, value, home):
    write(folder / home / "shop/__init__.py", "")
    write(folder / home / "shop/net.py", f"{FACTORY}\nOWN = {value}")
    for name in (f"{home}/early.py", f"{home}/late.py", "loose/parts.py"):
        write(folder / name, f"VALUE = {value}")
    text = f"source: python:shop.net:Net\nclasses: [a, b, c, d]\n{PREPROCESS}"
    write(folder / "registry/card.yaml", text)
    return folder


def network_in(folder):
    with chdir(folder):
        _checkpoint, torch_model, _ = pulled("registry/card.yaml")
        return build_network(torch_model)


def values(network):
    return network(torch.zeros(1, 3, 32, 32))[0].tolist()


@pytest.mark.parametrize("home", [".", "src", "registry"])
def test_neither_checkout_sees_the_others_modules(tmp_path, monkeypatch, home):
    base, branch = checkout(tmp_path / "base", 1.0, home), checkout(tmp_path / "branch", 2.0, home)
    write(branch / "loose/__init__.py", "")
    # An editable install of the branch, which the caller has imported already.
    for folder in (branch, branch / home):
        monkeypatch.syspath_prepend(folder)
    callers = {
        name: import_module(name) for name in ("shop", "shop.net", "early", "loose", "loose.parts")
    }
    try:
        first, second = network_in(base), network_in(branch)
        assert [values(first), values(second), values(first)] == [[1] * 4, [2] * 4, [1] * 4]
        assert {name: sys.modules[name] for name in callers} == callers
        assert "late" not in sys.modules
    finally:
        for name in callers:
            del sys.modules[name]


def test_the_hash_covers_what_the_factory_imports_and_nothing_else(tmp_path, monkeypatch):
    monkeypatch.chdir(checkout(tmp_path, 1.0, "src"))
    first = declare("registry/card.yaml").sha256
    write(tmp_path / "train.py", "")
    write(tmp_path / "torch/notes.py", "")  # a folder that only shares a library's name
    assert declare("registry/card.yaml").sha256 == first
    assert values(network_in(tmp_path)) == [1] * 4
    edit(tmp_path / "src/late.py", "1", "3")
    assert declare("registry/card.yaml").sha256 != first
    assert values(network_in(tmp_path)) == [1, 1, 1, 3]
