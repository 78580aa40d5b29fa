from types import SimpleNamespace

import pytest
import timm
import torch
from torch import nn

from robustgate.models.classifier import wrap
from robustgate.spec.cards import Preprocess
from tests.models.support import pulled
from tests.models.test_export import Means
from tests.support import refused, write

PLAIN = Preprocess(size=8, crop=1, interpolation="box", mean=[0] * 3, std=[1] * 3)
COLOUR = torch.tensor([0.9, 0.5, 0.1]).view(1, 3, 1, 1).expand(1, 3, 8, 8)


def answer(body, preprocess=PLAIN):
    return wrap(body, preprocess, "net")(COLOUR)[0].tolist()


@pytest.mark.parametrize(
    "then",
    [
        lambda means: (means, "auxiliary"),
        lambda means: {"features": None, "logits": means},
        lambda means: {"out": means},
        lambda means: SimpleNamespace(logits=means),
        lambda means: means[:, :, None, None],
    ],
)
def test_logits_are_found_however_they_are_returned(then):
    assert answer(Means(then)) == pytest.approx([0.9, 0.5, 0.1])


def test_an_output_with_no_logits_is_named():
    with refused("dict of boxes, scores"):
        answer(Means(lambda means: {"boxes": means, "scores": means}))


@pytest.mark.parametrize(
    "ending", [nn.Identity(), nn.Sigmoid(), lambda z: nn.functional.sigmoid(z).squeeze()]
)
def test_one_output_keeps_its_gradient_where_a_sigmoid_has_none(ending):
    network = wrap(Means(lambda means: ending(100 * means[:, :1])), PLAIN, "net")
    logits = network(image := COLOUR.clone().requires_grad_())
    logits[0, 1].backward()
    assert (logits[0].tolist(), image.grad.sum()) == (pytest.approx([0, 90]), pytest.approx(100))


def test_a_sigmoid_inside_the_model_is_not_taken_for_its_last():
    gated = Means(lambda means: 2 * means[:, 1:2].mul(0).sigmoid() + 1)
    assert answer(gated) == [0, 2]


def test_one_number_serves_every_channel_of_a_colour_model():
    body = nn.Sequential(nn.Conv2d(3, 3, 1, groups=3, bias=False), Means())
    nn.init.ones_(body[0].weight)
    halves = Preprocess(**PLAIN.plain() | {"mean": 0.5, "std": 0.5})
    assert answer(body, halves) == pytest.approx([0.8, 0, -0.8], abs=1e-6)


def test_timm_is_built_with_the_one_channel_and_one_output_that_its_weights_have(tmp_path):
    own = timm.create_model("test_resnet", in_chans=1, num_classes=1).eval()
    torch.save(own.state_dict(), tmp_path / "w.pt")
    text = "source: timm:test_resnet\nweights: w.pt\nclasses: [well, ill]\npreprocess: "
    _, torch_model, _ = pulled(write(tmp_path / "card.yaml", text + "{mean: 0.25, std: 0.5}"))
    grey = 0.299 * 0.9 + 0.587 * 0.5 + 0.114 * 0.1
    expected = own(torch.full((1, 1, 8, 8), (grey - 0.25) / 0.5)).item()
    logits = torch_model.classifier(COLOUR)
    assert logits[0].tolist() == pytest.approx([0, expected], abs=1e-6)

    _, torch_model, _ = pulled(write(tmp_path / "card.yaml", text + "{mean: [0.1, 0.2, 0.3]}"))
    with refused("takes one channel", "one number each"):
        torch_model.on("cpu")
