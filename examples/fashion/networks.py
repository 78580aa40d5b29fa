"""Three small networks of like size, for grey images of 32 pixels in ten classes."""

from timm.models import MlpMixer, VisionTransformer
from torch import nn

SHAPE = {"img_size": 32, "patch_size": 8, "in_chans": 1, "num_classes": 10}


def cnn(width: int = 24, depth: int = 4, kernel: int = 3) -> nn.Module:
    """The first three convolutions each halve the image, and the second and third widen it."""
    layers, inputs = [], 1
    for level in range(depth):
        outputs, stride = width * 2 ** min(level, 2), 2 if level < 3 else 1
        convolution = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
        layers += [convolution, nn.BatchNorm2d(outputs), nn.ReLU()]
        inputs = outputs
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(inputs, 10))


def transformer() -> nn.Module:
    return VisionTransformer(**SHAPE, embed_dim=64, depth=4, num_heads=4, mlp_ratio=2)


def mixer() -> nn.Module:
    return MlpMixer(**SHAPE, embed_dim=80, num_blocks=4, mlp_ratio=(0.5, 2.5))
