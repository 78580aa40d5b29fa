import pytest
import timm
import torch
from torch import nn

from robustgate.models.batch_norm_folding import fold_batch_norms

IMAGES = torch.rand(3, 3, 32, 32, generator=torch.Generator().manual_seed(0))


def settled(network):
    """With statistics and scales that are far from doing nothing."""
    torch.manual_seed(0)
    for norm in norms(network):
        norm.momentum = 1
        nn.init.uniform_(norm.weight, 0.5, 1.5)
        nn.init.normal_(norm.bias, std=0.3)
    network(torch.rand(16, 3, 32, 32))
    return network.eval().requires_grad_(False)


def norms(network):
    return [layer for layer in network.modules() if isinstance(layer, nn.BatchNorm2d)]


def logits_and_gradient(network):
    logits = network(images := IMAGES.clone().requires_grad_())
    return logits.detach(), torch.autograd.grad(logits[:, 0].sum(), images)[0]


class Wired(nn.Module):
    def __init__(self, wiring):
        super().__init__()
        self.conv, self.norm, self.wiring = nn.Conv2d(3, 3, 1), nn.BatchNorm2d(3), wiring
        self.safe = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4))

    def forward(self, images):
        return self.safe(self.wiring(self.conv, self.norm, images)).mean(dim=(2, 3))


@pytest.mark.parametrize("name", ["test_resnet", "test_efficientnet"])
def test_logits_and_gradients_are_kept_and_the_original_is_untouched(name):
    network = settled(timm.create_model(name, num_classes=5))
    expected = logits_and_gradient(network)
    folded = fold_batch_norms(network, IMAGES[:1])
    assert norms(network)
    assert not norms(folded)
    for ours, theirs in zip(logits_and_gradient(folded), expected, strict=True):
        assert (ours - theirs).norm() < 1e-3 * theirs.norm()
    assert torch.equal(network(IMAGES), expected[0])


@pytest.mark.parametrize(
    "wiring",
    [
        lambda conv, norm, x: norm(y := conv(x)) + y,
        lambda conv, norm, x: norm(conv(x)) + conv(x),
        lambda conv, norm, x: norm(conv(x)) + norm(x),
        lambda conv, norm, x: norm(conv(x).relu_()),
    ],
    ids=["output read twice", "convolution shared", "norm shared", "activation between"],
)
def test_a_pair_that_cannot_be_folded_is_left_and_the_others_are_not(wiring):
    network = settled(Wired(wiring))
    folded = fold_batch_norms(network, IMAGES[:1])
    assert norms(folded) == [folded.norm]
    assert torch.allclose(folded(IMAGES), network(IMAGES), atol=1e-5)


def test_a_copy_that_differs_is_not_used():
    network = settled(Wired(lambda conv, norm, x: norm(conv(x)) + conv.weight.sum()))
    assert fold_batch_norms(network, IMAGES[:1]) is network
