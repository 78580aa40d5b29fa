"""A version as a baseline's card."""

import json
from dataclasses import replace

import onnx
import pytest

from robustgate.models.model import load_model
from robustgate.registry.registration import register
from robustgate.registry.store import open_store
from robustgate.storage.files import sha256_of
from tests.registry.support import NAME
from tests.support import edit, make_results, refused, write, write_colour_onnx

CONTENTS = "robustgate.contents"


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("ROBUSTGATE_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def fetched(team, baseline="champion", name=NAME):
    declared = team.declare(baseline, name)
    return declared.label, declared.weights_sha256


def test_each_way_to_name_a_version(local):
    local.crown(1, 2)
    first, second = (sha256_of(local.stored(version, "model.onnx")) for version in (1, 2))
    with local.client() as client:
        client.set_registered_model_alias(NAME, "edge", "1")
    assert fetched(local) == ("classifier v2 (champion)", second)
    assert fetched(local, "models:/classifier@edge", "other") == ("classifier v1 (edge)", first)
    assert fetched(local, "models:/classifier/2") == ("classifier v2", second)
    local.rollback()
    assert fetched(local) == ("classifier v1 (champion)", first)
    with refused("does not name one version"):
        fetched(local, "models:/classifier/latest")


def test_a_renamed_model_goes_by_its_new_name(local):
    local.crown(1)
    with local.client() as client:
        client.rename_registered_model(NAME, "pets")
    assert local.declare(name="pets").card.name == "pets"


def test_the_cache_saves_the_download_and_is_mended_when_damaged(local, cache):
    local.crown(1)
    expected = fetched(local)
    (copy,) = cache.glob("versions/*/model.onnx")
    before = copy.stat()
    assert (fetched(local), copy.stat().st_mtime_ns) == (expected, before.st_mtime_ns)
    write(copy, "damaged")
    assert fetched(local) == expected


def test_other_bytes_are_never_a_baseline(local):
    local.crown(1)
    write_colour_onnx(local.stored(1, "model.onnx"), 3.0)
    with refused("not the ones that were judged"):
        fetched(local)


def test_an_edited_tag_does_not_lend_a_version_another_ones_cached_files(local):
    local.crown(1, 2)
    fetched(local, "models:/classifier/1")
    with local.client() as client:
        first, second = (client.get_model_version(NAME, n).source[len("models:/") :] for n in "12")
        client.set_logged_model_tags(
            second, {CONTENTS: client.get_logged_model(first).tags[CONTENTS]}
        )
    with refused("Files of models:/classifier/2 are missing"):
        fetched(local)


def round_trip(team, card):
    """The card's model, and the same model as the baseline that MLflow gives back."""
    model = load_model(str(card))
    with open_store(team.home) as store:
        entry = register(store, make_results({"clean": [1]}, model.info), model, {})
    uri = f"models:/{entry.name}/{entry.version}"
    return model, load_model(team.declare(uri))


def write_card(folder, classes, more=""):
    """For a model with any number of outputs, which it does not state."""
    write_colour_onnx(folder / "model.onnx")
    graph = onnx.load(folder / "model.onnx")
    graph.graph.output[0].type.tensor_type.shape.dim[1].dim_param = "classes"
    onnx.save(graph, folder / "model.onnx")
    write(folder / "classes.json", json.dumps(classes))
    text = "source: onnx:model.onnx\nclasses: classes.json\n"
    return write(folder / "card.yaml", f"{text}preprocess: {{crop: 1, interpolation: box}}\n{more}")


@pytest.mark.parametrize(
    "classes",
    [
        ["true", "no", "null", "~", "007", "7", "1e3", "0o17", "1_000", "2020-01-01", "=", "<<"],
        [" a", "a ", "a\tb", "a\nb", "a\xa0b", "a\x85b", "a\u2028b", "\ufeff", "\x00", "🐈", "猫"],
        ["#", "- a", "a: b", "?", "? a", ":a", "a:", "*a", "[", "'", '"', "\\", "%a", "---", "..."],
        [f"{'word ' * n}{tail}" for n in range(40) for tail in (" x", "é  x", "\\ x", "- x", "'")],
        [f"{'a long name ' * 9}{n}" for n in range(21_000)],
    ],
    ids=["like other types", "unprintable", "like syntax", "long", "many"],
)
@pytest.mark.slow
def test_any_class_names_come_back(local, tmp_path, classes):
    model, baseline = round_trip(local, write_card(tmp_path, classes))
    assert list(baseline.info.classes) == classes
    assert baseline.info.fingerprint == model.info.fingerprint


@pytest.mark.parametrize("name", ["1.0", "my  model ", "模型-v2.", "n" * 200])
@pytest.mark.slow
def test_any_models_name_comes_back(team, tmp_path, name):
    _, baseline = round_trip(team, write_card(tmp_path, ["a", "b"], f"name: '{name}'"))
    assert baseline.info.title == f"{name} v1"


@pytest.mark.parametrize("scale", ["mean: 0.5, std: 0.25", "mean: [0.1, 1e-9, 1/3]"])
def test_a_file_that_was_adapted_is_not_adapted_again(local, tmp_path, scale):
    card = write_card(tmp_path, ["a", "b"])
    edit(card, "crop: 1", f"crop: 0.9, {scale}")
    model, baseline = round_trip(local, card)
    assert baseline.info.fingerprint == model.info.fingerprint


def test_a_model_that_could_not_be_a_baseline_is_not_registered(local, tmp_path):
    """A card cannot list a class twice, but a source's own list may."""
    model = load_model(str(write_card(tmp_path, ["a", "b"])))
    model = replace(model, info=model.info.model_copy(update={"classes": ("crane", "crane")}))
    with refused("'crane' 2 times"), open_store(local.home) as store:
        register(store, make_results({"clean": [1]}, model.info), model, {})
    assert (local.registered_models(), local.logged_models()) == ([], [])


FACTORY = """
from pathlib import Path
from torch import nn

def build():
    classes = int(Path(__file__).with_name("private.txt").read_text())
    return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(3, classes))
"""


def test_a_factory_that_reads_a_file_comes_back_as_its_onnx_file(local, tmp_path, caplog):
    write(tmp_path / "net.py", FACTORY)
    private = write(tmp_path / "private.txt", "2")
    card = write_card(tmp_path, ["a", "b"])
    edit(card, "onnx:model.onnx", "python:net:build")
    edit(card, "crop: 1", "size: 32, crop: 1")
    model, baseline = round_trip(local, card)
    assert baseline.info.fingerprint == model.info.fingerprint
    assert "cannot be attacked" in caplog.text
    assert not list(local.artifacts.rglob(private.name))
