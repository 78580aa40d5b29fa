import pytest
import torch
from torch import nn

from robustgate.models.stem import StackedStem, stack_stem


@pytest.mark.parametrize("size", [(32, 32), (24, 40), (33, 32), (8, 9)])
@pytest.mark.parametrize("bias", [True, False])
def test_a_stacked_stem_gives_the_same_features_and_gradients(size, bias):
    torch.manual_seed(0)
    plain = nn.Conv2d(3, 5, 7, 2, 3, bias=bias)
    images = torch.rand(2, 3, *size, requires_grad=True)
    features = [stem(images) for stem in (plain, StackedStem(plain))]
    torch.testing.assert_close(*features)
    weights = torch.randn_like(features[0])
    gradients = [torch.autograd.grad((own * weights).sum(), images)[0] for own in features]
    torch.testing.assert_close(*gradients)


@pytest.mark.parametrize(
    "change",
    [
        {},
        {"stride": 1},
        {"padding": 2},
        {"dilation": 2},
        {"groups": 3},
        {"padding_mode": "reflect"},
    ],
)
def test_only_that_one_shape_of_convolution_is_replaced(change):
    network = nn.Sequential(nn.Conv2d(3, 6, 7, **{"stride": 2, "padding": 3} | change))
    stack_stem(network)
    assert isinstance(network[0], StackedStem) == (not change)
