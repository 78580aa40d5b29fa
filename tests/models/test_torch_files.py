"""Whole torch models in one file."""

import io
import os
import sys
import zipfile
from importlib import import_module

import pytest
import torch
from torch import nn

from tests.models.support import IMAGES, PREPROCESS, exported, logits, pulled, rebuilt
from tests.support import refused, write

MEANS = IMAGES.mean(axis=(2, 3))
NETWORK = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten()).eval()


class MakesFolder:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def card(folder, name, more=""):
    text = f"source: torch:{name}\nclasses: [r, g, b]\n{PREPROCESS}{more}"
    return write(folder / "card.yaml", text)


def export(path, *, dynamic=True):
    shapes = ({0: torch.export.Dim("batch")},) if dynamic else None
    program = torch.export.export(NETWORK, (torch.from_numpy(IMAGES),), dynamic_shapes=shapes)
    torch.export.save(program, path)


def test_an_exported_program_needs_no_trust_and_is_stored_with_its_gradients(tmp_path):
    export(tmp_path / "model.pt2")
    files = rebuilt(exported(card(tmp_path, "model.pt2")), tmp_path)
    assert logits(files) == pytest.approx(MEANS, abs=1e-5)
    assert files.torch.on("cpu").score(IMAGES) == pytest.approx(MEANS, abs=1e-5)


def test_a_program_for_one_batch_size_is_refused(tmp_path):
    export(tmp_path / "model.pt2", dynamic=False)
    with refused("one batch size", "dynamic_shapes"):
        exported(card(tmp_path, "model.pt2"))


def test_a_program_is_not_taken_for_a_state_dict(tmp_path):
    export(tmp_path / "model.pt2")
    text = "source: timm:test_resnet\nweights: model.pt2\nclasses: [r, g, b]"
    with refused("torch.export", "`source: torch:model.pt2`"):
        exported(write(tmp_path / "card.yaml", text))


def test_a_pickle_is_loaded_only_if_the_card_trusts_it(tmp_path):
    torch.save(MakesFolder(tmp_path / "ran"), tmp_path / "model.pth")
    with refused("runs its code", "`trusted: true`"):
        pulled(card(tmp_path, "model.pth"))
    assert not (tmp_path / "ran").exists()
    torch.save(NETWORK, tmp_path / "model.pth")
    _, network, _ = pulled(card(tmp_path, "model.pth", "trusted: true"))
    assert network.on("cpu").score(IMAGES) == pytest.approx(MEANS, abs=1e-5)


def test_a_pickle_whose_class_could_be_edited_is_refused(tmp_path, monkeypatch):
    write(tmp_path / "editable.py", "import torch\nclass Net(torch.nn.Flatten): pass")
    monkeypatch.syspath_prepend(tmp_path)
    torch.save(import_module("editable").Net(), tmp_path / "model.pth")
    with refused("takes Net from editable.py", "python: factory"):
        exported(card(tmp_path, "model.pth", "trusted: true"))
    del sys.modules["editable"]


def test_a_pickle_inside_a_program_needs_trust_too(tmp_path):
    export(tmp_path / "plain.pt2")
    torch.save(MakesFolder(tmp_path / "ran"), pickled := io.BytesIO())
    with (
        zipfile.ZipFile(tmp_path / "plain.pt2") as plain,
        zipfile.ZipFile(tmp_path / "model.pt2", "w") as changed,
    ):
        for name in plain.namelist():
            is_example = "sample_inputs" in name
            changed.writestr(name, pickled.getvalue() if is_example else plain.read(name))
    with refused("`trusted: true`"):
        pulled(card(tmp_path, "model.pt2"))
    assert not (tmp_path / "ran").exists()
