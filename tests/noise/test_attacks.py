"""The oracle is a two-class linear model: its margin falls by exactly budget * |w|_1."""

import pytest
import torch

from robustgate.noise.attacks.gradient import fgsm, pgd_linf
from tests.support import refused

SEEDED = torch.Generator().manual_seed(0)
WEIGHTS = torch.randn(48, generator=SEEDED)
IMAGES = 0.3 + 0.4 * torch.rand(200, 3, 4, 4, generator=SEEDED)
START = 2 * torch.rand(IMAGES.shape, generator=SEEDED) - 1
BUDGET = 0.015


def linear(images):
    margin = (images.flatten(1) - 0.5) @ WEIGHTS
    return torch.stack([torch.zeros_like(margin), margin], dim=1)


def fools_linear(examples, labels):
    return linear(examples).argmax(1) != labels


LABELS = linear(IMAGES).argmax(1)
BREAKABLE = linear(IMAGES)[:, 1].abs() < BUDGET * WEIGHTS.abs().sum()


def pgd(network=linear, images=IMAGES, **changes):
    options = {"budget": BUDGET, "steps": 30, "start": START, "fooled": fools_linear} | changes
    return pgd_linf(network, images, LABELS, **options)


def test_the_oracle_is_not_trivial():
    assert 50 < BREAKABLE.sum() < 150


@pytest.mark.parametrize("scale", [1, 1000], ids=["plain", "saturated"])
def test_both_attacks_break_exactly_the_breakable(scale):
    def network(images):
        return scale * linear(images)

    assert torch.equal(fools_linear(fgsm(network, IMAGES, LABELS, [BUDGET])[0], LABELS), BREAKABLE)
    assert torch.equal(fools_linear(pgd(network), LABELS), BREAKABLE)


def test_fgsm_follows_the_cross_entropy_with_many_classes():
    layer = torch.randn(48, 10, generator=torch.Generator().manual_seed(1))
    inputs = IMAGES.clone().requires_grad_()
    torch.nn.functional.cross_entropy(inputs.flatten(1) @ layer, LABELS).backward()
    (examples,) = fgsm(lambda images: images.flatten(1) @ layer, IMAGES, LABELS, [BUDGET])
    assert torch.equal(examples, IMAGES + BUDGET * inputs.grad.sign())


@pytest.mark.parametrize("budget", [0, 0.01, 0.3])
def test_examples_stay_within_the_budget_and_the_range(budget):
    images = (IMAGES > 0.5).float()
    for examples in (pgd(images=images, budget=budget), *fgsm(linear, images, LABELS, [budget])):
        assert (examples - images).abs().max() <= budget + 1e-7
        assert 0 <= examples.min() <= examples.max() <= 1
    assert torch.equal(images, (IMAGES > 0.5).float())


def batch_sizes(**changes):
    sizes = []
    pgd(lambda images: sizes.append(len(images)) or linear(images), **changes)
    return sizes


def test_a_broken_image_leaves_the_batch():
    sizes = batch_sizes()
    assert sizes == sorted(sizes, reverse=True)
    assert (sizes[0], sizes[-1]) == (200, 200 - BREAKABLE.sum())
    assert len(batch_sizes(budget=0.25)) < 10


def test_an_image_stays_until_the_referee_is_fooled():
    assert batch_sizes(fooled=lambda examples, labels: labels < 0) == [200] * 30


def test_a_nan_gradient_is_an_error_not_a_robust_model():
    with refused("NaN"):
        fgsm(lambda images: linear((images * 0).sqrt()), IMAGES, LABELS, [BUDGET])
