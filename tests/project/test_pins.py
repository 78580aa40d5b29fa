"""A model of another revision is shown to be what that commit meant, or it is refused."""

import json
import re
import site
from pathlib import Path

import pytest

from robustgate.models.declarations import declare
from robustgate.models.isolation import imports
from robustgate.models.pins import require_fixed_addresses, require_independent
from robustgate.project.check import check
from robustgate.project.comparison import declare_models
from robustgate.project.pipeline.outputs import ROLES
from robustgate.project.project import Project
from robustgate.storage.files import sha256_of
from tests.models.support import serving
from tests.project.support import commit, git, write_model
from tests.project.test_base_branch import OUT, branch, origin  # noqa: F401
from tests.support import edit, refused, write

pytestmark = pytest.mark.usefixtures("origin")

NET = """
import torch

class Net(torch.nn.Module):
    def forward(self, images):
        return images.mean((2, 3))
"""
COMMIT = "1f" * 20


def add_to_card(text, card="new.yaml"):
    write(Path(card), f"{Path(card).read_text()}{text}\n")


def use_factory(code=""):
    write(Path("net.py"), f"{NET}\n{code}")
    edit(Path("new.yaml"), "onnx:new.onnx", "python:net:Net")


def check_branch():
    return check(Project(), OUT, base_ref="main")


def merge():
    git(".", "branch", "--force", "main", commit("."))


def advice(caught):
    return re.search("add `(.+?)`", str(caught.value))[1]


@pytest.fixture
def store(tmp_path):
    return write_model(tmp_path / "store", "latest").parent


@pytest.mark.parametrize(
    "place", ["file://{store}/", "http://{host}/", "{store}/", "../store/", "link/"]
)
def test_weights_outside_the_repository_must_be_pinned(store, place):
    Path("link").symlink_to(store)
    with serving(store) as (host, _):
        address = place.format(store=store, host=host)
        edit(Path("new.yaml"), "new.onnx", f"{address}latest.onnx")
        branch(".")
        pin = f"sha256: {sha256_of(store / 'latest.onnx')}"
        add_to_card(pin)  # the branch's own pin does not say what the base meant
        with refused("On main", f"add `{pin}` to new.yaml", "have an administrator merge it"):
            check_branch()
        merge()
        assert check_branch().passed
        write_model(store, "next", blue=-1)
        edit(Path("new.yaml"), "latest.onnx", "next.onnx")
        edit(Path("new.yaml"), pin, f"sha256: {sha256_of(store / 'next.onnx')}")
        with refused("The anchor, which is the first release, cannot be loaded", "anchor: git:"):
            check_branch()
        git(".", "stash", "--quiet")
        edit(Path("policy.yaml"), '"checks"', '"anchor": "none", "checks"')
        assert check_branch().passed
        merge()
        git(".", "stash", "pop", "--quiet")
        assert check_branch().outcome == "regressed"


def test_a_pinned_file_that_was_replaced_is_refused(store):
    edit(Path("new.yaml"), "new.onnx", "../store/latest.onnx")
    add_to_card(f"sha256: {sha256_of(store / 'latest.onnx')}")
    branch(".")
    write_model(store, "latest", blue=-1)
    with refused("On main", "Put that revision's weights back"):
        check_branch()


@pytest.mark.parametrize("place", ["file://{}", "{}"])
def test_a_branch_cannot_bring_in_weights_that_are_not_pinned(store, place):
    branch(".")
    edit(Path("new.yaml"), "new.onnx", place.format(store / "latest.onnx"))
    with refused("would break the gate once merged") as caught:
        check_branch()
    add_to_card(advice(caught))
    assert check_branch().passed


def test_a_git_baseline_is_refused_alike(store):
    edit(Path("new.yaml"), "new.onnx", "../store/latest.onnx")
    branch(".")
    edit(Path("params.yaml"), "old.yaml", "git:main")
    with refused("On main", "is not pinned", "name a commit that has it"):
        declare_models(Project())


@pytest.mark.parametrize(
    ("file", "old", "new", "named"),
    [
        ("params.yaml", "new.yaml", "../store/latest.yaml", "latest.yaml"),
        ("new.yaml", r"\[red.*", "../store/classes.txt", "classes.txt"),
        ("new.yaml", r"\Z", "twin: ../store/twin.yaml", "twin.yaml"),
        ("new.yaml", r"\Z", "twin: twin.yaml", "w.pt"),
        (
            "suite.yaml",
            r"\Z",
            "attack: {transfer: {s: twin.yaml}, budgets: {a: {linf: 0.01}}}",
            "w.pt",
        ),
        ("new.yaml", "onnx:new.onnx", "transformers:../store", "model.safetensors"),
        ("new.yaml", "onnx:new.onnx", "transformers:../store\nweights: new.onnx", "config.json"),
    ],
)
def test_nothing_else_of_a_model_may_lie_outside(store, file, old, new, named):
    for name in ("w.pt", "model.safetensors", "config.json"):
        write(store / name, "{}")
    write(store / "classes.txt", "red\ngreen\nblue")
    write(store / "twin.yaml", "source: timm:resnet18.a1_in1k")
    write(Path("twin.yaml"), "source: timm:resnet18\nweights: ../store/w.pt")
    edit(Path(file), old, new)
    branch(".")
    if file == "suite.yaml":  # an unchanged model may mend the suite
        write_model(Path(), "new", scale=3)
    with refused("On main", f"{named} is outside the repository"):
        check_branch()


@pytest.mark.parametrize("code", ["open('{}/t.py').read()", "open('../store/t.py')", "import t"])
def test_a_factory_may_not_read_outside_the_repository(store, monkeypatch, code):
    write(store / "t.py", "")
    monkeypatch.syspath_prepend(store)
    use_factory(code.format(store))
    branch(".")
    with refused("On main", f"reads {store / 't.py'}, which is outside", "administrator"):
        check_branch()


def test_a_factory_may_not_do_without_an_ignored_file_above_the_project(tmp_path):
    Path(".git").rename(tmp_path / ".git")
    write(tmp_path / ".gitignore", "tuned.bin")
    write(tmp_path / "tuned.bin", "")
    use_factory("import os\nos.path.exists('../tuned.bin')")
    branch(".")
    with refused("On main", "reads ../tuned.bin, which is not in git"):
        check_branch()


def test_a_factory_that_downloads_its_weights_must_pin_them(store):
    with serving(store) as (host, _):
        use_factory(f"import urllib.request\nurllib.request.urlopen('http://{host}/latest.onnx')")
        branch(".")
        with refused("On main", "downloads from 127.0.0.1") as caught:
            check_branch()
        add_to_card(advice(caught))
        merge()
        assert check_branch().passed


def test_a_factory_in_an_installed_package_must_pin_it(tmp_path, monkeypatch):
    monkeypatch.setattr(site, "USER_SITE", str(packages := tmp_path / "site-packages"))
    monkeypatch.setattr(imports, "_library_folders", imports._library_folders.__wrapped__)
    write(packages / "acme/__init__.py", NET)
    monkeypatch.syspath_prepend(packages)
    edit(Path("new.yaml"), "onnx:new.onnx", "python:acme:Net")
    branch(".")
    with refused("On main", "the installed package acme") as caught:
        check_branch()
    add_to_card(advice(caught))
    merge()
    assert check_branch().passed
    write(packages / "acme/weights.bin", "upgraded")
    with refused("pins the package acme"):
        check_branch()


def test_a_repository_on_the_hub_needs_a_commit(tmp_path, monkeypatch):
    kept = tmp_path / "hub/models--acme--net"
    write(kept / "refs/main", COMMIT)
    write(kept / f"snapshots/{COMMIT}/config.json", json.dumps({}))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(kept.parent))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    for moving in ("acme/net", "acme/net@main"):
        with refused(f"write transformers:acme/net@{COMMIT}."):
            require_fixed_addresses(declare(f"transformers:{moving}"))
    with refused("add `sha256:"):
        require_fixed_addresses(declare("onnx:hf://acme/net/config.json"))
    cards = {role: write(Path(f"{role}.yaml"), "source: transformers:acme/net") for role in ROLES}
    with refused("baseline.yaml names no commit"):
        require_independent({role: declare(str(card)) for role, card in cards.items()})
    for fixed in (
        *(f"transformers:acme/net@{COMMIT}", f"onnx:hf://acme/net@{COMMIT}/config.json"),
        *("timm:resnet18.a1_in1k", "torchvision:resnet50.IMAGENET1K_V2"),
    ):
        require_fixed_addresses(declare(fixed))


@pytest.mark.parametrize("name", ["new.onnx", "link.onnx", "file://{}/new.onnx"])
def test_a_baseline_may_not_take_the_candidates_file_unless_it_pins_it(name):
    Path("link.onnx").symlink_to("new.onnx")
    edit(Path("old.yaml"), "old.onnx", name.format(Path.cwd()))
    with refused("The baseline old.yaml and the candidate new.yaml both take") as caught:
        declare_models(Project())
    add_to_card(advice(caught), "old.yaml")
    assert check(Project(), OUT).passed


def test_a_baselines_pin_is_not_to_be_updated_when_the_candidate_replaces_their_file():
    edit(Path("old.yaml"), "old.onnx", "new.onnx")
    add_to_card(f"sha256: {sha256_of(Path('new.onnx'))}", "old.yaml")
    write_model(Path(), "new", blue=-1)
    with refused("both take new.onnx", "Give the baseline a copy of its own."):
        declare_models(Project())


def test_a_candidate_may_be_a_link_to_the_baselines_file():
    Path("new.onnx").unlink()
    Path("new.onnx").symlink_to("old.onnx")
    models = declare_models(Project())
    assert models["candidate"].weights_sha256 == models["baseline"].weights_sha256


def test_a_baseline_may_not_be_the_candidates_factory():
    use_factory()
    edit(Path("old.yaml"), "onnx:old.onnx", "python:net:Net")
    with refused("both take all from python:net:Net"):
        declare_models(Project())
    add_to_card("options: {width: 2}", "old.yaml")
    assert declare_models(Project())["baseline"].card.options == {"width": 2}
