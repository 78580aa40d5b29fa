"""A faster form of the first convolution of ResNets and their relatives, for gradients on a CPU.

oneDNN is slow to take a gradient back to three channels. The same sums can be written as a 4x4
convolution over the image's 2x2 blocks, which have twelve.
"""

from torch import Tensor, nn
from torch.nn import functional


class StackedStem(nn.Module):
    """Computes what a 7x7 convolution with a stride of 2 and a padding of 3 does."""

    def __init__(self, stem: nn.Conv2d) -> None:
        super().__init__()
        self.plain = stem
        self.stacked = nn.Conv2d(12, stem.out_channels, 4, bias=False, device="meta")
        eight_wide = functional.pad(stem.weight.detach(), (1, 0, 1, 0))
        self.stacked.weight = nn.Parameter(functional.pixel_unshuffle(eight_wide, 2), False)
        self.stacked.bias = stem.bias

    def forward(self, images: Tensor) -> Tensor:
        if images.shape[-1] % 2 or images.shape[-2] % 2:
            return self.plain.forward(images)
        blocks = functional.pixel_unshuffle(images, 2)
        return self.stacked.forward(functional.pad(blocks, (2, 1, 2, 1)))


def stack_stem(network: nn.Module) -> None:
    """Replace such a convolution in place, if the network has one."""
    for name, layer in list(network.named_modules()):
        if type(layer) is nn.Conv2d and _is_stem(layer):
            network.set_submodule(name, StackedStem(layer))


def _is_stem(layer: nn.Conv2d) -> bool:
    shape = (layer.in_channels, layer.kernel_size, layer.stride, layer.padding, layer.dilation)
    plain = layer.groups == 1 and layer.padding_mode == "zeros"
    return plain and shape == (3, (7, 7), (2, 2), (3, 3), (1, 1))
