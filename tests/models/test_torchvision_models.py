import hashlib
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision import models

from robustgate.models.network import place_network
from robustgate.models.preprocess import clean_input, crop_share, to_batch
from tests.models.support import pulled, serving
from tests.support import refused, write


@pytest.fixture(autouse=True)
def _own_hub_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "torch"))


def lively(name, **options):
    """A fresh network's batch norms shrink everything, so that any photo gives the same logits."""
    network = models.get_model(name, **options)
    for layer in network.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1
    with torch.no_grad():
        network(torch.randn(2, 3, 96, 96))
    return network.eval()


def assert_predicts_as(network, transform, card, photo):
    checkpoint, torch_model, _ = pulled(card)
    batch = to_batch([clean_input(photo, checkpoint.preprocess)])
    with torch.no_grad():
        expected = network(transform(Image.fromarray(photo))[None]).numpy()
    actual = place_network(torch_model, "cpu").score(batch)
    assert np.abs(actual - expected).max() < 1e-3 * np.ptp(expected)


def test_published_weights_are_fetched_once_and_checked(tmp_path, monkeypatch, sample_photos):
    recipe, network = models.MobileNet_V3_Small_Weights.DEFAULT, lively("mobilenet_v3_small")
    torch.save(network.state_dict(), path := tmp_path / "w.pth")
    name = f"w-{hashlib.sha256(path.read_bytes()).hexdigest()[:8]}.pth"
    path.rename(tmp_path / name)
    write(tmp_path / "w-0123abcd.pth", "other bytes")
    with serving(tmp_path) as (host, asked):
        monkeypatch.setattr(recipe, "_value_", replace(recipe.value, url=f"http://{host}/{name}"))
        pulled(source := "torchvision:mobilenet_v3_small")
        assert_predicts_as(network, recipe.transforms(), source, sample_photos[0])
        assert len(asked) == 1
        monkeypatch.setattr(recipe.value, "url", f"http://{host}/w-0123abcd.pth")
        with refused("could not download", "invalid hash"):
            pulled(source)


@pytest.mark.parametrize(
    ("source", "options"),
    [
        ("mobilenet_v2.IMAGENET1K_V2", {}),
        *(
            (
                "googlenet.DEFAULT",
                {"transform_input": own, "aux_logits": False, "init_weights": False},
            )
            for own in (True, False)
        ),
    ],
)
def test_own_weights_get_their_recipes_preprocessing(tmp_path, sample_photos, source, options):
    name, tag = source.split(".")
    network = lively(name, num_classes=3, **options)
    torch.save(network.state_dict(), tmp_path / "w.pt")
    text = f"source: torchvision:{source}\nweights: w.pt\nclasses: [a, b, c]"
    if options:
        with refused("`options: {transform_input: true}`"):
            pulled(write(tmp_path / "card.yaml", text))
        text += f"\noptions: {{transform_input: {options['transform_input']}}}"
    transform = models.get_model_weights(name)[tag].transforms()
    assert_predicts_as(network, transform, write(tmp_path / "card.yaml", text), sample_photos[1])
    _checkpoint, torch_model, _ = pulled(write(tmp_path / "card.yaml", text.replace(", c", "")))
    with refused("misshapen", "[3"):
        torch_model.on("cpu")


def test_a_crop_gives_back_exactly_the_side_that_it_was_made_from():
    sides = [(size, resized) for size in (224, 299, 384) for resized in range(size, 600)]
    assert all(int(size / crop_share(size, resized)) == resized for size, resized in sides)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("resnett50", "Did you mean 'resnet50'?"),
        ("resnet50.IMAGENET_V2", "Did you mean 'resnet50.IMAGENET1K_V2'?"),
        ("fcn_resnet50", "no classifier"),
    ],
)
def test_an_unknown_name(source, message):
    with refused(message):
        pulled(f"torchvision:{source}")
