"""A bundle gives the same model again, after its project has gone and it has been moved."""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from safetensors.torch import load_file, save_file

from robustgate.models import export, network
from robustgate.models.bundle import read_twin, write_bundle, write_twin
from robustgate.models.declarations import declare
from robustgate.models.model import load_model, load_torch_model
from robustgate.models.predictor import Predictor
from tests.models.support import IMAGES, PREPROCESS, exported, rebuilt, value_of, write_factory
from tests.support import refused, write, write_colour_onnx

FACTORY = """
from importlib import import_module
import torch
from parts.pooling import pool

def make():
    return torch.nn.Sequential(pool(), torch.nn.Flatten(), import_module("heads").head())
"""


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    (folder := tmp_path / "project").mkdir()
    monkeypatch.chdir(folder)
    return folder


def test_a_timm_model_comes_back_with_its_gradients_and_its_cached_attacks(
    tiny, tmp_path, monkeypatch
):
    original = exported(tiny / "good.yaml")
    monkeypatch.delattr(export, "export_onnx")
    again = rebuilt(original, tmp_path)
    assert again.onnx.read_bytes() == original.onnx.read_bytes()
    ours, theirs = (Predictor(files, "onnx", "cpu").network for files in (original, again))
    assert np.array_equal(ours.score(IMAGES), theirs.score(IMAGES))
    assert again.torch_sha256 == original.torch_sha256


def test_plain_weights_are_copied_without_building_the_model(tiny, tmp_path, monkeypatch):
    card = shutil.copytree(tiny, tmp_path / "copy") / "good.yaml"
    model, weights = exported(card), card.with_suffix(".safetensors")
    monkeypatch.delattr(network, "build_body")
    write_bundle(model, tmp_path / "bundle")
    assert (tmp_path / "bundle/twin/weights.safetensors").read_bytes() == weights.read_bytes()
    shutil.copyfile(tiny / "bad.safetensors", weights)
    with refused("good.safetensors has changed since it was pulled"):
        write_bundle(model, tmp_path / "again")


def test_wrapped_weights_are_stored_under_their_own_names(tiny, tmp_path):
    card = shutil.copytree(tiny, tmp_path / "copy") / "good.yaml"
    state = load_file(tiny / "good.safetensors")
    save_file({f"module.{name}": state[name] for name in state}, card.with_suffix(".safetensors"))
    write_bundle(exported(card), tmp_path / "bundle")
    assert load_file(tmp_path / "bundle/twin/weights.safetensors").keys() == state.keys()


def test_a_factory_brings_the_modules_it_imports_and_no_others(project, tmp_path, monkeypatch):
    write(project / "src/net.py", FACTORY)
    write(project / "parts/pooling.py", "import torch\npool = lambda: torch.nn.AvgPool2d(32)")
    write(project / "heads.py", "import torch\nhead = lambda: torch.nn.Linear(3, 3)")
    write(project / "secrets_of_ours.py", "")
    names = "name: naïve 1\nclasses: ['no', '1e3', 'ü: #🐈']\n"
    original = exported(
        write(project / "card.yaml", f"source: python:net:make\n{names}{PREPROCESS}")
    )
    expected = Predictor(original, "onnx", "cpu").network.score(IMAGES)
    card = write_bundle(original, tmp_path / "bundle")
    code = {path.name for path in card.parent.rglob("*.py*")}
    assert code == {"net.py", "pooling.py", "heads.py"}

    monkeypatch.chdir(tmp_path)
    shutil.rmtree(project)
    write(tmp_path / "heads.py", "raise ImportError('this is a later version')")
    again = exported(card)
    assert (again.info.fingerprint, again.info.name) == (original.info.fingerprint, "naïve 1")
    assert np.array_equal(Predictor(again, "onnx", "cpu").network.score(IMAGES), expected)


def test_a_factory_that_reads_a_file_is_stored_with_a_warning(project, tmp_path, caplog):
    write(project / "side.txt", "32")
    pool = "torch.nn.AvgPool2d(int(open(__file__.replace('net.py', 'side.txt')).read()))"
    write(project / "net.py", f"import torch\nmake = lambda: {pool}")
    card = write(
        project / "card.yaml", f"source: python:net:make\nclasses: [r, g, b]\n{PREPROCESS}"
    )
    assert not exported(write_bundle(exported(card), tmp_path / "bundle")).info.has_gradients
    assert "cannot be attacked" in caplog.text
    assert "side.txt" in caplog.text


@pytest.mark.parametrize("more", ["", ", mean: [0.5, 0.5, 0.5]"])
def test_a_bare_onnx_file_stays_bare(project, tmp_path, more):
    write_colour_onnx(project / "colour.onnx")
    text = f"source: onnx:colour.onnx\nclasses: [r, g, b]\n{PREPROCESS.replace('}', more + '}')}"
    original = exported(write(project / "card.yaml", text))
    assert not rebuilt(original, tmp_path).info.has_gradients
    write(original.onnx, "damaged")
    with refused("not the file that was evaluated"):
        write_bundle(original, tmp_path / "other")


def test_a_package_brings_only_the_modules_that_were_loaded(project, tmp_path):
    write_factory(project, "from shop.values import VALUE\nbuild = lambda: Constant(VALUE)")
    for name in ("__init__", "values", "passwords"):
        write(project / f"src/shop/{name}.py", "VALUE = 2")
    original = load_torch_model("card.yaml")
    write_twin(original, tmp_path / "twin")
    code = {path.relative_to(tmp_path / "twin") for path in tmp_path.glob("twin/**/*.py")}
    assert code == set(map(Path, ["net.py", "shop/__init__.py", "shop/values.py"]))
    assert read_twin(tmp_path / "twin").sha256 == original.sha256


def copied_code(project, tmp_path, code, files):
    """The text of each module that a copy has, once the copy is seen to be the same model."""
    subprocess.run(["git", "init", "--quiet"], cwd=project, check=True)
    write(project / ".gitignore", "local.py\n")
    write_factory(project, f"{code}\nbuild = lambda: Constant(VALUE)")
    for name, text in files.items():
        write(project / "shop" / name, text)
    write_twin(load_torch_model("card.yaml"), twin := tmp_path / "twin")
    shutil.rmtree(project / "shop")
    assert value_of(read_twin(twin)) == pytest.approx(2, abs=1e-5)
    return {path.name: path.read_text() for path in twin.glob("shop/*.py")}


@pytest.mark.parametrize(
    ("code", "left"),
    [
        ("from shop.values import VALUE", ""),
        ("from shop import VALUE", "from .values import VALUE"),
    ],
)
def test_what_only_a_packages_init_imports_is_left_behind(project, tmp_path, code, left):
    files = {
        "__init__.py": "from . import orders\nfrom .values import VALUE\n__all__ = ['orders']",
        "orders.py": "from shop.accounts import PASSWORD",
        "accounts.py": "PASSWORD = 'private'",
        "values.py": "VALUE = 2",
    }
    copied = copied_code(project, tmp_path, code, files)
    assert copied == {"__init__.py": left, "values.py": "VALUE = 2"}


def test_an_init_whose_side_effect_changes_the_model_is_kept(project, tmp_path):
    files = {
        "__init__.py": "from . import tuning",
        "tuning.py": "from . import values\nvalues.VALUE = 2",
        "values.py": "VALUE = 1",
    }
    assert copied_code(project, tmp_path, "from shop.values import VALUE", files) == files


def test_an_ignored_module_brings_only_the_variables_that_are_used(project, tmp_path):
    files = {
        "local.py": "N: int = 1  # private\nKEY = 'private'\nURL = f'db://{KEY}'\nV = 2 * N",
        "values.py": "from .local import V as VALUE\nUNUSED = 1  # git has it",
    }
    copied = copied_code(project, tmp_path, "from shop.values import VALUE", files)
    assert copied == files | {"local.py": "N: int = 1\nV = 2 * N"}


def test_an_ignored_variable_that_is_found_without_its_name_is_kept(project, tmp_path):
    code = "from shop import local\nVALUE = getattr(local, 'bias'.upper(), 1)"
    assert copied_code(project, tmp_path, code, {"local.py": "BIAS = 2"}) == {
        "local.py": "BIAS = 2"
    }


def test_a_copy_that_quietly_does_without_a_file_is_refused(project, tmp_path):
    write_factory(project, "build = lambda: Constant(Path('tuned.txt').exists())")
    write(project / "tuned.txt", "")
    with refused("other outputs or gradients", "do without tuned.txt"):
        write_twin(load_torch_model("card.yaml"), tmp_path / "twin")


def test_a_stored_baseline_takes_nothing_from_the_present_project(project, tmp_path):
    write_factory(project, "build = lambda: Constant(read('v.txt'))")
    write(project / "v.txt", "1")
    original = exported("card.yaml")
    card = write_bundle(original, tmp_path / "bundle")
    with refused("cannot be attacked"):  # a registry of format 1 may hold such a twin all the same
        write_twin(original.torch, card.with_name("twin"))
    write(card, card.read_text() + "twin: twin/card.yaml\n")
    stored = load_model(declare(str(card)).model_copy(update={"label": "classifier v1"}))
    assert stored.info.fingerprint == original.info.fingerprint
    with refused("FileNotFoundError", "v.txt"):
        value_of(stored.torch)
