import pytest

from robustgate.models.checkpoints import pull_checkpoint
from robustgate.models.declarations import declare
from tests.support import refused, write


def pull(folder, text):
    write(folder / "w.pt", "abc")
    return pull_checkpoint(declare(str(write(folder / "card.yaml", text))))[0]


def test_the_source_fills_in_what_the_card_leaves_out(tmp_path):
    pulled = pull(
        tmp_path, "{source: 'timm:resnet50.a1_in1k', weights: w.pt, preprocess: {size: 96}}"
    )
    assert pulled.preprocess.size == (96, 96)
    assert (pulled.preprocess.crop, pulled.preprocess.interpolation) == (0.95, "bicubic")
    assert (len(pulled.classes), pulled.classes[1]) == (1000, "n01443537")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("source: timm:resnett50", "Did you mean 'resnet50"),
        ("source: timm:resnet50.a1_1k", "Did you mean 'resnet50.a1_in1k'?"),
        ("source: timm:resnet18\nclasses: [cat, dog]", "Name your own weights"),
        ("source: timm:vit_base_patch16_224.augreg_in21k", "List its classes"),
        (f"source: timm:resnet18\nweights: w.pt\nsha256: {'a' * 64}", "hashes to ba7816bf"),
    ],
)
def test_a_card_that_cannot_be_pulled(tmp_path, text, message):
    with refused("card.yaml", message):
        pull(tmp_path, text)


def test_a_failed_download_says_what_to_do(monkeypatch):
    def offline(*names, **where):
        raise ConnectionError("no route")

    monkeypatch.setattr("huggingface_hub.hf_hub_download", offline)
    with refused("timm/resnet34.a1_in1k", "no route", "local weights file"):
        pull_checkpoint(declare("timm:resnet34.a1_in1k"))
