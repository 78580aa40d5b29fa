"""A `python:` model, which is built and run in a process of its own."""

import logging
import os
import pickle
import py_compile
import sys

import cv2
import numpy as np
import onnx
import pytest
import torch
from safetensors.torch import save_file

from robustgate.models.isolation.file_access import changed_files
from robustgate.models.model import load_model, load_torch_model
from robustgate.models.predictor import Predictor
from tests.models.support import IMAGES, value_of, write_factory
from tests.support import edit, refused, write

LAZY = """
import early
from loose import parts

class Net(torch.nn.Module):
    def forward(self, images):
        import late
        return torch.tensor([[early.VALUE, parts.VALUE, late.VALUE]] * len(images))

build = Net
"""
STRAIGHT_THROUGH = """
class Round(torch.autograd.Function):
    @staticmethod
    def forward(ctx, images):
        return (images * 4).round() / 4

    @staticmethod
    def backward(ctx, upstream):
        import slope
        return slope.VALUE * upstream

class Net(torch.nn.Module):
    def forward(self, images):
        return Round.apply(images).square().sum((2, 3))

build = Net
"""


def load(folder):
    return load_torch_model("card.yaml", folder)


@pytest.mark.parametrize("home", [".", "src"])
def test_two_projects_may_have_modules_of_the_same_names(tmp_path, home):
    networks = []
    for value in (1.0, 2.0):
        folder = write_factory(tmp_path / str(value), LAZY)
        for name in (f"{home}/early.py", f"{home}/late.py", "loose/parts.py"):
            write(folder / name, f"VALUE = {value}")
        networks.append(load(folder).on("cpu"))
    first, second = networks
    answers = [network.score(IMAGES)[0].tolist() for network in (first, second, first)]
    assert answers == [[1] * 3, [2] * 3, [1] * 3]
    assert not {"net", "early", "late", "loose"} & sys.modules.keys()


def test_gradients_are_the_models_own_in_any_order_of_passes(tmp_path):
    write(write_factory(tmp_path, STRAIGHT_THROUGH) / "slope.py", "VALUE = 3")
    model = load(tmp_path)
    network = model.on("cpu")
    batches = [torch.from_numpy(part).requires_grad_() for part in (IMAGES[:1], IMAGES[1:])]
    for images, logits in [(images, network(images)) for images in batches]:
        for colour in (0, 2):
            (gradient,) = torch.autograd.grad(logits[:, colour].sum(), images, retain_graph=True)
            expected = torch.zeros_like(images)
            expected[:, colour] = 3 * 2 * (images[:, colour] * 4).round() / 4
            assert gradient.equal(expected)

    assert load(tmp_path).sha256 == model.sha256
    write(tmp_path / "slope.py", "VALUE = 0")
    assert load(tmp_path).sha256 != model.sha256


def test_a_model_travels_to_another_process_and_folder_while_its_files_last(tmp_path, monkeypatch):
    monkeypatch.chdir(write_factory(tmp_path / "shop", "build = lambda: Constant(read('v.txt'))"))
    write(tmp_path / "shop/v.txt", "1")
    model = load_model("card.yaml")
    assert str(tmp_path) not in model.info.model_dump_json()
    monkeypatch.chdir(tmp_path)
    copy = pickle.loads(pickle.dumps(model))
    assert copy.torch_sha256 == model.torch_sha256
    scores = [Predictor(copy, runtime, "cpu").logits(IMAGES) for runtime in ("onnx", "torch")]
    assert np.allclose(*scores)
    write(tmp_path / "shop/v.txt", "2")
    with refused("v.txt has changed since"):
        Predictor(pickle.loads(pickle.dumps(model)), "torch", "cpu").logits(IMAGES)


def save_value(path, value):
    path.parent.mkdir(exist_ok=True)
    if path.suffix == ".safetensors":
        save_file({"v": torch.tensor(value)}, path)
    elif path.suffix == ".png":
        cv2.imwrite(str(path), np.full((1, 1), value, np.uint8))
    else:
        write(path, f"VALUE = {value}" if path.suffix == ".py" else str(value))


@pytest.mark.parametrize(
    ("expression", "file"),
    [
        ("importlib.import_module('plugin').VALUE", "src/plugin.py"),
        ("runpy.run_path('settings/local.py')['VALUE']", "settings/local.py"),
        ("read('../shared.txt')", "../shared.txt"),
        ("safetensors.torch.load_file('w.safetensors')['v'].item()", "w.safetensors"),
        ("cv2.imread('mask.png').max()", "mask.png"),
        ("subprocess.check_output([sys.executable, '-c', PRINT, 'v.txt'])", "v.txt"),
    ],
)
def test_a_file_is_noted_however_it_is_read(tmp_path, expression, file):
    code = f"""
import cv2, importlib, runpy, safetensors.torch, subprocess
PRINT = 'import sys; print(open(sys.argv[1]).read())'
build = lambda: Constant({expression})
"""
    folder = write_factory(tmp_path / "shop", code)
    save_value(folder / file, 1)
    model = load(folder)
    assert {name for name, sha256 in model.checkpoint.code.files.items() if sha256} == {
        "net.py",
        file,
    }
    write(folder / "train.py", "")
    assert changed_files(model.checkpoint, folder) == []
    save_value(folder / file, 2)
    assert changed_files(model.checkpoint, folder) == [file]
    assert (value_of(model), value_of(load(folder))) == (1, 2)


@pytest.mark.parametrize(
    ("code", "file", "noted"),
    [
        ("VALUE = read('v.txt') if Path('v.txt').exists() else 1", "v.txt", "v.txt"),
        ("VALUE = 1 + len(list(Path('src').glob('*.txt')))", "src/v.txt", "src"),
        ("try:\n from local import VALUE\nexcept ImportError:\n VALUE = 1", "local.py", "local.py"),
        ("from plugin import VALUE", "plugin.py", "plugin.py"),
    ],
)
def test_a_new_file_that_would_change_the_model_is_noticed(tmp_path, code, file, noted):
    write_factory(tmp_path, f"{code}\nbuild = lambda: Constant(VALUE)")
    save_value(tmp_path / "src/plugin.py", 1)
    model = load(tmp_path)
    save_value(tmp_path / file, 2)
    assert changed_files(model.checkpoint, tmp_path) == [noted]
    assert (value_of(model), value_of(load(tmp_path))) == (1, 2)


def test_a_file_that_only_some_passes_read_is_refused(tmp_path):
    code = """
class Net(Constant):
    def forward(self, images):
        return super().forward(images) + (read('v.txt') if len(images) > 2 else 0)

build = lambda: Net(1)
"""
    write(write_factory(tmp_path, code) / "v.txt", "1")
    with refused("reads v.txt", "Read it in the factory"):
        load(tmp_path).on("cpu").score(IMAGES)


def test_bytecode_never_stands_in_for_changed_code(tmp_path):
    write_factory(tmp_path, "from plugin import VALUE\nbuild = lambda: Constant(VALUE)")
    plugin = write(tmp_path / "plugin.py", "VALUE = 1")
    py_compile.compile(plugin, invalidation_mode=py_compile.PycInvalidationMode.TIMESTAMP)
    before = plugin.stat()
    edit(plugin, "1", "2")
    os.utime(plugin, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert value_of(load(tmp_path)) == 2


def test_a_factory_changes_none_of_our_settings_and_starts_no_line_of_our_log(
    tmp_path, caplog, capfd
):
    code = """
def build():
    torch.backends.cudnn.conv.fp32_precision = 'ieee'
    torch.set_grad_enabled(False)
    print('::error::one\\r::error::two')
    os.write(2, b'::error::three')
    return Constant(1)
"""
    with caplog.at_level(logging.INFO, "robustgate"):
        model = load_model("card.yaml", write_factory(tmp_path, code))
    assert model.torch.on("cpu")(torch.tensor(IMAGES, requires_grad=True)).requires_grad
    assert torch.backends.cudnn.allow_tf32
    assert torch.is_grad_enabled()
    words = ("one", "three", "two")
    assert sorted(caplog.messages) == [f"python:net:build printed: ::error::{w}" for w in words]
    assert "::error" not in "".join(capfd.readouterr())


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("class Odd(Exception): pass\ndef build(): raise Odd('no licence')", "Odd: no licence"),
        ("sys.exit('usage: train.py')", "SystemExit: usage"),
        ("build = lambda: os._exit(3)", "ended without an answer"),
    ],
)
def test_a_factory_that_fails_is_reported_with_the_cause(tmp_path, code, message):
    with refused("python:net:build", message):
        load(write_factory(tmp_path, code))


def test_a_module_that_a_library_would_replace_is_refused(tmp_path):
    (write_factory(tmp_path, "") / "net.py").rename(tmp_path / "numpy.py")
    edit(tmp_path / "card.yaml", "python:net", "python:numpy")
    with refused("Python would take numpy from", "Rename yours"):
        load(tmp_path)


def test_the_exports_tensors_have_the_names_that_registered_fingerprints_hash(tmp_path):
    code = "build = lambda: torch.nn.Sequential(Constant(0), torch.nn.Linear(3, 3))"
    graph = onnx.load(load_model("card.yaml", write_factory(tmp_path, code)).onnx).graph
    assert "body.module.1.weight" in {tensor.name for tensor in graph.initializer}


def test_the_cards_weights_are_not_among_the_files_that_the_factory_read(tmp_path):
    code = "build = lambda: torch.nn.Sequential(Constant(0), torch.nn.PReLU())"
    folder = write_factory(tmp_path / "cards", code)
    save_file({"1.weight": torch.ones(1)}, tmp_path / "w.safetensors")
    edit(folder / "card.yaml", "classes", "weights: ../w.safetensors\nclasses")
    model = load_torch_model("cards/card.yaml", tmp_path)
    assert list(model.checkpoint.code.files) == ["cards/net.py"]
