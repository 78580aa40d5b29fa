"""Another revision's model is built from that revision's files, or not at all."""

import json
import shutil
import sys
from pathlib import Path
from typing import NamedTuple

import pytest
import torch
from safetensors.torch import save_file

from robustgate.models.declarations import declare
from robustgate.models.isolation.relocation import Relocation
from robustgate.models.model import load_torch_model
from tests.models.support import value_of, write_factory
from tests.support import edit, refused, write

IMPORT = "from common import VALUE"
FINDER = """
from importlib.util import spec_from_file_location

class Editable:
    def find_spec(name, path, target=None):
        return spec_from_file_location(name, 'TREE/libs/common.py') if name == 'common' else None

sys.meta_path.append(Editable)
"""


class Repository(NamedTuple):
    tree: Path
    copy: Path

    def commit(self, code):
        """A base revision whose value is 1, and a working tree in which it is 2."""
        code = f"{code}\nbuild = lambda: Constant(VALUE)".replace("TREE", str(self.tree))
        write_factory(self.tree / "vision", code)
        self.set_value(1)
        shutil.copytree(self.tree, self.copy, symlinks=True)
        self.set_value(2)

    def set_value(self, value):
        write(self.tree / "libs/common.py", f"VALUE = {value}")
        write(self.tree / "libs/v.txt", str(value))
        save_file({"v": torch.tensor(value)}, self.tree / "libs/w.safetensors")

    def base_value(self):
        declared = declare("card.yaml", self.copy / "vision", Relocation(*self))
        return value_of(load_torch_model(declared))


@pytest.fixture
def repository(tmp_path):
    (tmp_path / "tree/vision").mkdir(parents=True)
    return Repository(tmp_path.resolve() / "tree", tmp_path.resolve() / "copy")


@pytest.mark.parametrize(
    "code",
    [
        f"sys.path.insert(0, str(Path(__file__).parents[1] / 'libs'))\n{IMPORT}",
        f"sys.path.insert(0, 'TREE/libs')\n{IMPORT}",
        f"{FINDER}\n{IMPORT}",
        "VALUE = read('../libs/v.txt')",
        "VALUE = read(os.environ['WORKSPACE'] + '/libs/v.txt')",
    ],
)
def test_code_finds_its_own_revisions_files(repository, monkeypatch, code):
    monkeypatch.setenv("WORKSPACE", str(repository.tree))
    repository.commit(code)
    assert value_of(load_torch_model("card.yaml", repository.tree / "vision")) == 2
    assert repository.base_value() == 1


def test_an_import_path_that_leads_into_the_tree_through_a_link(repository, tmp_path, monkeypatch):
    (tmp_path / "link").symlink_to(repository.tree / "libs")
    monkeypatch.syspath_prepend(tmp_path / "link")
    repository.commit(IMPORT)
    (repository.tree / "libs/common.py").unlink()
    assert repository.base_value() == 1


@pytest.mark.parametrize(
    ("code", "file"),
    [
        ("VALUE = read('TREE/libs/v.txt')", "libs/v.txt"),
        ("VALUE = read('link.txt')", "libs/v.txt"),
        ("try:\n VALUE = read('TREE/libs/v.txt')\nexcept Exception:\n VALUE = 0", "libs/v.txt"),
        (
            "from safetensors.torch import load_file\n"
            "VALUE = load_file('TREE/libs/w.safetensors')['v']",
            "libs/w.safetensors",
        ),
    ],
)
def test_a_file_of_the_tree_is_refused_unless_it_is_unchanged(repository, code, file):
    (repository.tree / "vision/link.txt").symlink_to(repository.tree / "libs/v.txt")
    repository.commit(code)
    with refused(f"reaches {file} in the working folder"):
        repository.base_value()
    repository.set_value(1)
    assert repository.base_value() == 1


@pytest.mark.parametrize("linked", [False, True])
def test_a_card_cannot_name_a_changed_file_of_the_tree(repository, linked):
    repository.commit("VALUE = 1")
    weights = repository.tree / "libs/w.safetensors"
    (repository.copy / "vision/link").symlink_to(weights)
    edit(
        repository.copy / "vision/card.yaml",
        "classes",
        f"weights: {'link' if linked else weights}\nclasses",
    )
    with refused("reaches libs/w.safetensors in the working folder"):
        repository.base_value()


def test_a_package_that_pip_copied_from_the_tree_must_be_the_revisions(
    repository, tmp_path, monkeypatch
):
    repository.commit(IMPORT)
    site = tmp_path / "site"
    origin = {"url": (repository.tree / "libs").as_uri(), "dir_info": {}}
    write(site / "common-1.dist-info/direct_url.json", json.dumps(origin))
    write(site / "common-1.dist-info/METADATA", "Name: common\nVersion: 1\n")
    write(site / "common-1.dist-info/RECORD", "common.py,,\n")
    monkeypatch.syspath_prepend(site)
    write(site / "common.py", "VALUE = 2")
    with refused("common.py is installed from the working folder", "pip install -e libs"):
        repository.base_value()
    write(site / "common.py", "VALUE = 1")
    assert repository.base_value() == 1


def test_libraries_may_be_installed_inside_the_tree(tmp_path):
    write_factory(tmp_path / "copy", "import timm.layers\nbuild = lambda: Constant(1)")
    tree = Path(sys.prefix).resolve().parent
    declared = declare("card.yaml", tmp_path / "copy", Relocation(tree, tmp_path / "copy"))
    assert value_of(load_torch_model(declared)) == 1
