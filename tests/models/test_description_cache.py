import shutil

import pytest
import torch
from torchvision import models

from robustgate.models import checkpoints
from robustgate.models import description_cache as descriptions
from robustgate.models.checkpoints import pull_checkpoint
from robustgate.models.declarations import declare
from robustgate.models.model import load_model
from tests.support import edit, refused, write, write_colour_onnx

PUBLISHED = "timm:resnet18.a1_in1k"


@pytest.fixture
def pull(tmp_path, monkeypatch):
    """A card's checkpoint and files, and whether its library had to be asked."""
    asked, load = [], checkpoints.source_module
    monkeypatch.setattr(checkpoints, "source_module", lambda kind: asked.append(kind) or load(kind))

    def pull(card):
        asked.clear()
        return pull_checkpoint(declare(str(card)), tmp_path / "cache"), bool(asked)

    return pull


def test_a_second_pull_gives_the_same_without_the_library(pull, tiny, tmp_path):
    torch.save(models.squeezenet1_1().state_dict(), tmp_path / "w.pt")
    own = write(tmp_path / "card.yaml", "source: torchvision:squeezenet1_1\nweights: w.pt")
    for card in (PUBLISHED, tiny / "good.yaml", own):
        expected = pull_checkpoint(declare(str(card)))
        assert [pull(card), pull(card)] == [(expected, True), (expected, False)]


def test_the_card_and_its_weights_are_read_afresh(pull, tiny, tmp_path):
    card = shutil.copytree(tiny, tmp_path / "copy") / "good.yaml"
    pull(card)
    shutil.copyfile(tiny / "bad.safetensors", card.with_suffix(".safetensors"))
    edit(card, "size: 32", "size: 48")
    assert pull(card) == (pull_checkpoint(declare(str(card))), False)


def test_published_weights_are_looked_up_afresh_and_still_checked(pull, tmp_path, monkeypatch):
    card = write(tmp_path / "card.yaml", f"source: {PUBLISHED}\n")
    (checkpoint, _, _), _ = pull(card)
    newer = write(tmp_path / "model.safetensors", "a later revision")
    monkeypatch.setattr(descriptions, "published_on_hub", lambda *place: newer)
    assert pull(card)[0][1].weights == newer
    with refused("pins the weights"):
        pull(write(card, f"source: {PUBLISHED}\nsha256: '{checkpoint.weights_sha256}'"))


@pytest.mark.parametrize("change", [('"crop": 0.95', '"crop": 0.5'), ("}", "")])
def test_a_damaged_entry_is_not_believed(pull, tmp_path, change):
    first = pull(PUBLISHED)
    edit(next(tmp_path.glob("cache/descriptions/*.json")), *change)
    assert pull(PUBLISHED) == first


def test_damaged_facts_about_an_onnx_file_are_found_again(tmp_path, monkeypatch):
    monkeypatch.setenv("ROBUSTGATE_CACHE", str(tmp_path / "cache"))
    write_colour_onnx(tmp_path / "colour.onnx")
    card = "source: onnx:colour.onnx\nclasses: [red, green, blue]\n"
    card += "preprocess: {crop: 1, interpolation: bilinear}"
    model = load_model(str(write(tmp_path / "card.yaml", card)))
    (facts,) = tmp_path.glob("cache/descriptions/*.json")
    edit(facts, '"is_quantised": false', '"is_quantised": true')
    assert not model.operators().is_quantised


def test_another_release_of_the_library_is_asked_again(pull, monkeypatch):
    first = pull(PUBLISHED)
    monkeypatch.setattr(descriptions, "version", lambda name: "99")
    assert pull(PUBLISHED) == first
