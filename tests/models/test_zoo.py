import pytest
import timm
import torch
import torchvision
from safetensors.torch import save_file

from robustgate.attacks.gradient import ascent, fgsm, rivalry
from robustgate.attacks.norms import NORMS
from robustgate.models.checkpoints import pull_checkpoint, untrained_checkpoint
from robustgate.models.classifier import Classifier
from robustgate.models.declarations import declare
from robustgate.models.flops import count
from robustgate.models.model import export_model
from robustgate.models.network import blank_body
from robustgate.models.predictor import Predictor
from robustgate.models.preprocess import clean_input, to_batch
from robustgate.spec import zoo
from robustgate.spec.cards import About
from tests.project.support import run
from tests.support import describe_model, refused, write

FAMILIES = {"AlexNet", "ResNet", "ResNeXt", "Wide ResNet", "DenseNet", "RegNetX", "RepVGG"}
FAMILIES |= {"EfficientNet", "MobileNetV2", "MobileNetV3", "ShuffleNetV2", "ViT", "DeiT"}
FAMILIES |= {"MLP-Mixer", "Swin", "ConvNeXt"}
# A CNN, a Transformer and a Mixer. MLP-Mixer itself has no small published size.
QUICK = ("mobilenetv3_small_050", "deit_tiny_patch16_224", "resmlp_12_224")
# A deep random network is so rough that a gradient holds only this near.
STEP = 1e-5


def test_it_covers_robustarts_families_with_distinct_weights():
    cards = list(map(zoo.card, zoo.names()))
    assert len({card.source for card in cards}) == len(cards)
    assert len({card.address.partition(".")[0] for card in cards}) >= 49
    assert {card.about.family for card in cards} >= FAMILIES


@pytest.mark.parametrize("name", zoo.names())
def test_each_card_names_public_imagenet_weights(name):
    card = zoo.card(name)
    if card.kind == "timm":
        assert card.address in timm.list_pretrained(card.address)
        config = timm.get_pretrained_cfg(card.address)
        assert (config.num_classes, bool(config.hf_hub_id)) == (1000, True)
    else:  # torchvision also publishes the counts
        network, tag = card.address.split(".")
        meta = torchvision.models.get_model_weights(network)[tag].meta
        assert card.about.parameters == meta["num_params"]
        assert card.about.flops / 1e9 == pytest.approx(meta["_ops"], abs=0.002)


@pytest.mark.parametrize(
    ("name", "twin"), [("resnet50", "resnet50"), ("deit_base_patch16_224", "vit_b_16")]
)
def test_counts_agree_with_torchvisions_for_the_same_network(name, twin):
    about, meta = zoo.card(name).about, torchvision.models.get_model_weights(twin).DEFAULT.meta
    assert about.parameters == meta["num_params"]
    assert about.flops / 1e9 == pytest.approx(meta["_ops"], abs=0.002)


def random_weights(checkpoint, photos):
    """With no zero weights and with settled batch norms, or most layers would have no say."""
    body = blank_body(checkpoint, seed=0).requires_grad_(False)
    generator = torch.Generator().manual_seed(0)
    for parameter in body.parameters():
        if parameter.abs().max() < 1e-3:
            parameter.normal_(std=0.05, generator=generator)
    network = Classifier(body, checkpoint.preprocess).eval()
    for layer in body.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.train().momentum = 1
    network(photos)
    return network.eval()


@pytest.mark.parametrize(
    "name",
    [
        *(pytest.param(name, marks=pytest.mark.slow) for name in QUICK),
        *(pytest.param(n, id=f"all-{n}", marks=pytest.mark.zoo) for n in zoo.names()),
    ],
)
def test_it_builds_exports_with_parity_and_takes_an_attack_step(name, sample_photos, tmp_path):
    card, checkpoint = zoo.card(name), untrained_checkpoint(declare(f"zoo:{name}"))
    # Settled on four photos, this one explodes on others, and rounding then decides its logits.
    settling = len(sample_photos) if name == "efficientnet_b4" else 4
    crops = [clean_input(photo, checkpoint.preprocess) for photo in sample_photos[:settling]]
    network = random_weights(checkpoint, photos := torch.from_numpy(to_batch(crops)))
    assert count(network, checkpoint) == card.about
    save_file(network.body.state_dict(), weights := tmp_path / "weights.safetensors")
    path = write(tmp_path / "card.yaml", f"source: {card.source}\nweights: {weights.name}")
    files = export_model(*pull_checkpoint(declare(str(path))), tmp_path)  # which checks the parity

    subject, photo = Predictor(files, "onnx", "cpu"), photos[:1]
    before = torch.from_numpy(subject.logits(photo.numpy()))
    label = before.argmax(dim=1)
    example = fgsm(photo, ascent(subject.network, photo, label), STEP)
    assert NORMS["linf"].holds(example, photo, STEP)
    assert rivalry(torch.from_numpy(subject.logits(example.numpy())), label) > rivalry(
        before, label
    )
    for large in (weights, files.onnx):
        large.unlink()


def test_a_zoo_name_stands_for_its_card():
    checkpoint, _, _ = pull_checkpoint(declare("zoo:resnet18"))
    bare, _, _ = pull_checkpoint(declare("timm:resnet18.a1_in1k"))
    assert checkpoint.weights_sha256 == bare.weights_sha256
    assert zoo.about(bare) == checkpoint.about
    assert zoo.about(describe_model(twin=bare)) == About(family="ResNet", parameters=11_689_512)
    assert zoo.about(bare.model_copy(update={"weights": "mine.pt"})) == About()
    with refused("Did you mean 'resnet50'?"):
        declare("zoo:ResNet-50")
    with refused("robustgate zoo lists them"):
        declare("zoo:../resnet18")


def test_the_commands_list_and_count(tmp_path):
    assert run("zoo", "alex").output.split()[5:] == [
        "zoo:alexnet",
        "AlexNet",
        "61.1",
        "M",
        "714",
        "M",
    ]
    assert run("zoo", "nothing").exit_code == 2
    card = write(tmp_path / "card.yaml", "source: timm:resnet18\nclasses: [a, b]\n")
    write(card, card.read_text() + run("describe", card).output)
    assert declare(str(card)).card.about.parameters == 11_689_512 - 998 * 513
