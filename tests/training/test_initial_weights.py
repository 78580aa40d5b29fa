from pathlib import Path

import pytest
import timm
import torch
import transformers
from safetensors.torch import save_file

from tests.support import write
from tests.training.support import PREPROCESS, job_of, same, trainer_of


def test_published_weights_keep_their_body_and_get_a_head_for_the_new_classes():
    write(
        Path("r18.yaml"),
        "source: timm:resnet18.a1_in1k\npreprocess: {size: 32, mean: 0.5, std: 0.2}",
    )
    start = trainer_of(model="r18.yaml", pretrained=True).weights()
    published = timm.create_model("resnet18.a1_in1k", pretrained=True).state_dict()
    assert start.pop("fc.weight").shape == (3, 512)
    assert start.pop("fc.bias").shape == (3,)
    assert same(start, {name: tensor for name, tensor in published.items() if "fc." not in name})


def test_a_backbone_that_was_published_without_a_head_gets_one(monkeypatch):
    save_file(
        state := timm.create_model("convnextv2_atto", num_classes=0).state_dict(), "w.safetensors"
    )
    monkeypatch.setattr(
        "robustgate.models.sources.timm_models.published_on_hub", lambda *_: Path("w.safetensors")
    )
    write(Path("ssl.yaml"), "source: timm:convnextv2_atto.fcmae\npreprocess: {size: 32}")
    start = trainer_of(model="ssl.yaml", pretrained=True).weights()
    assert start.pop("head.fc.weight").shape == (3, 320)
    assert same(state, {name: tensor for name, tensor in start.items() if "head.fc" not in name})


@pytest.mark.parametrize(
    ("learnt", "listed", "classes", "kept"),
    [
        ("red green blue", "", "red green blue", True),
        ("cat dog eel", "", "blue green red", False),
        ("LABEL_0 LABEL_1", "", "blue green red", False),
    ],
)
def test_a_head_is_kept_only_for_the_classes_that_it_learnt(learnt, listed, classes, kept):
    shape = {"embedding_size": 8, "hidden_sizes": [8], "depths": [1]}
    config = transformers.ResNetConfig(**shape, id2label=dict(enumerate(learnt.split())))
    (saved := transformers.ResNetForImageClassification(config)).save_pretrained("saved")
    write(Path("net.yaml"), f"source: transformers:saved\n{PREPROCESS}{listed}")
    start, before = trainer_of().weights(), saved.state_dict()
    assert job_of().classes == tuple(classes.split())
    assert torch.equal(start["classifier.1.weight"], before["classifier.1.weight"]) == kept
    assert all(
        torch.equal(start[name], before[name]) for name in before if "classifier" not in name
    )


def test_numbered_classes_are_in_the_order_of_their_numbers():
    for name, number in {"red": "10", "green": "9", "blue": "2"}.items():
        Path("train", name).rename(Path("train", number))
    assert job_of().classes == ("2", "9", "10")
