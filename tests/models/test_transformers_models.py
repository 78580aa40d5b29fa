import shutil
import sys
from importlib import import_module

import numpy as np
import pytest
import torch
from PIL import Image

from robustgate.models.declarations import declare
from robustgate.models.predictor import Predictor
from robustgate.models.preprocess import clean_input, to_batch
from robustgate.spec.imagenet import imagenet_classes, imagenet_words
from tests.models.support import IMAGES, exported, logits, pulled, rebuilt
from tests.support import edit, refused, write

transformers = pytest.importorskip("transformers")


def tiny_vit(labels):
    sizes = {"image_size": 32, "patch_size": 8, "hidden_size": 16, "intermediate_size": 16}
    depth = {"num_hidden_layers": 1, "num_attention_heads": 2, "initializer_range": 0.2}
    config = transformers.ViTConfig(id2label=dict(enumerate(labels)), **sizes, **depth)
    return transformers.ViTForImageClassification(config).eval()


@pytest.fixture
def saved(tmp_path):
    network = tiny_vit(["cat", "dog", "bird"])
    network.save_pretrained(tmp_path / "vit")
    transformers.ViTImageProcessorPil(size=32).save_pretrained(tmp_path / "vit")
    return network, write(tmp_path / "card.yaml", "source: transformers:vit\n")


def test_a_saved_folder_gives_its_own_logits_and_survives_as_a_bundle(saved, tmp_path):
    network, card = saved
    files = exported(card)
    expected = network(torch.from_numpy(IMAGES) * 2 - 1).logits.detach().numpy()
    assert files.info.classes == ("cat", "dog", "bird")
    assert logits(files) == pytest.approx(expected, abs=1e-5)
    again = rebuilt(files, tmp_path)
    shutil.rmtree(tmp_path / "vit")
    assert Predictor(again, "onnx", "cpu").network.score(IMAGES) == pytest.approx(
        expected, abs=1e-5
    )


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("ViT", {"size": {"height": 32, "width": 48}, "do_normalize": False}),
        ("ViT", {"size": 32, "rescale_factor": 1 / 127.5, "image_mean": 1.0, "image_std": 1.0}),
        ("ConvNext", {"size": {"shortest_edge": 32}, "crop_pct": 0.8}),
        ("ConvNext", {"size": {"shortest_edge": 384}}),
        ("DeiT", {"size": 40, "crop_size": 32}),
        ("Bit", {"size": {"shortest_edge": 40}, "crop_size": 32}),
    ],
)
def test_preprocessing_is_the_image_processors(saved, tmp_path, sample_photos, kind, options):
    processor = getattr(transformers, f"{kind}ImageProcessorPil")(**options)
    processor.save_pretrained(tmp_path / "vit")
    preprocess, photo = pulled(saved[1])[0].preprocess, sample_photos[0][:100, :150]
    mean, std = (np.reshape(values, (-1, 1, 1)) for values in (preprocess.mean, preprocess.std))
    ours = (to_batch([clean_input(photo, preprocess)])[0] - mean) / std
    assert ours == pytest.approx(processor(Image.fromarray(photo)).pixel_values[0], abs=1e-5)


def test_a_processor_with_other_steps_is_refused(saved, tmp_path):
    transformers.MobileViTImageProcessorPil().save_pretrained(tmp_path / "vit")
    with refused("does more than resize, crop and normalise"):
        pulled(saved[1])


def test_imagenets_labels_become_wordnet_ids(saved, tmp_path):
    tiny_vit(f"{word}, or so" for word in imagenet_words().values()).save_pretrained(
        tmp_path / "vit"
    )
    assert pulled(saved[1])[0].classes == imagenet_classes()


def test_a_cards_own_weights_are_loaded_strictly(saved, tmp_path):
    def network(state):
        torch.save({"state_dict": state}, tmp_path / "tuned.ckpt")
        _checkpoint, torch_model, _ = pulled(card)
        return torch_model.classifier

    card = write(saved[1], "source: transformers:vit\nweights: tuned.ckpt\nclasses: [no, yes]")
    state = {f"model.{key}": value for key, value in tiny_vit("ab").state_dict().items()}
    assert network(state).body.classifier.weight.equal(state["model.classifier.weight"])
    with refused("classifier.bias is [3], not [2]"):
        network(saved[0].state_dict())
    state["model.head"] = state.pop("model.classifier.bias")
    with refused("missing: classifier.bias; extra: head"):
        network(state)


def test_a_changed_config_is_a_changed_model(saved, tmp_path):
    before = declare(str(saved[1])).sha256
    edit(tmp_path / "vit/config.json", '"vit"', '"bert"')
    assert declare(str(saved[1])).sha256 != before
    with refused("no image classifier of the type 'bert'"):
        pulled(saved[1])


def test_the_extra_is_named_where_it_is_missing(monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    monkeypatch.delitem(sys.modules, name := "robustgate.models.sources.transformers_models", False)
    with refused("robustgate[transformers]"):
        import_module(name)
