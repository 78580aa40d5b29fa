"""`searched:resnet` and `searched:mobilenetv3`: a network whose layers the card's `options` list.

Every tensor of a smaller network has a tensor of the same name in a larger one, which is what lets
a supernet share them. So which layers a block has never depends on its widths.
"""

from collections import OrderedDict
from pathlib import Path

from torch import Tensor, nn

from robustgate.errors import RobustgateError
from robustgate.models.declarations import Declaration
from robustgate.models.sources import Description
from robustgate.models.weights import StateDict, load_weights, read_state
from robustgate.spec.config import validate
from robustgate.spec.models import Checkpoint
from robustgate.spec.supernets import Layers, Stage, Stem

_PREPROCESS = {
    "crop": 0.875,
    "interpolation": "bilinear",
    "mean": (0.485, 0.456, 0.406),
    "std": (0.229, 0.224, 0.225),
}
_ACTIVATIONS = {"relu": nn.ReLU, "hardswish": nn.Hardswish}


def describe(declared: Declaration, own: Path | None) -> Description:
    validate(declared.card.options, Layers, f"{declared.origin}: options")
    return Description(_required(own, declared), _PREPROCESS)


def build(checkpoint: Checkpoint, weights: Path) -> nn.Module:
    module, origin = blank(checkpoint), str(checkpoint.weights)
    load_weights(module, weights, checkpoint.weights_key, origin, checkpoint.classes)
    return module


def blank(checkpoint: Checkpoint) -> nn.Module:
    family, layers = checkpoint.source.partition(":")[2], Layers.model_validate(checkpoint.options)
    return make_network(family, layers, len(checkpoint.classes))


def backbone(declared: Declaration, checkpoint: Checkpoint, own: Path | None) -> StateDict:
    return read_state(_required(own, declared), checkpoint.weights_key, str(checkpoint.weights))


def _required(weights: Path | None, declared: Declaration) -> Path:
    if weights is None:
        raise RobustgateError(
            f"{declared.origin} has no published weights. Train it from scratch, or use a card "
            "that robustgate supernet cut wrote."
        )
    return weights


def make_network(family: str, layers: Layers, classes: int) -> nn.Sequential:
    block, head, activation = _FAMILIES[family]
    parts, inputs = OrderedDict(stem=_stem(layers.stem, activation)), layers.stem.width
    for number, stage in enumerate(layers.stages, start=1):
        later = (block(stage.width, stage, is_first=False) for _ in range(stage.depth - 1))
        parts[f"stage{number}"] = nn.Sequential(block(inputs, stage, is_first=True), *later)
        inputs = stage.width
    return nn.Sequential(OrderedDict(parts, head=head(inputs, classes)))


class BasicBlock(nn.Module):
    """ResNet's. The expansion is of the channels between its two convolutions."""

    def __init__(self, inputs: int, stage: Stage, *, is_first: bool) -> None:
        super().__init__()
        hidden, stride = _scaled(stage.width, stage.expansion), stage.stride if is_first else 1
        self.activation = _ACTIVATIONS[stage.activation]()
        self.first = _convolution(inputs, hidden, stage.kernel, stride)
        self.squeeze_excite = SqueezeExcite(hidden) if stage.squeeze_excite else nn.Identity()
        self.last = _convolution(hidden, stage.width, stage.kernel, scale=0)
        self.shortcut = _convolution(inputs, stage.width, 1, stride) if is_first else nn.Identity()

    def forward(self, features: Tensor) -> Tensor:
        hidden = self.squeeze_excite(self.activation(self.first(features)))
        outputs: Tensor = self.activation(self.last(hidden) + self.shortcut(features))
        return outputs


class InvertedResidual(nn.Module):
    """MobileNetV3's. A stage's first block has no shortcut."""

    def __init__(self, inputs: int, stage: Stage, *, is_first: bool) -> None:
        super().__init__()
        hidden, stride = _scaled(inputs, stage.expansion), stage.stride if is_first else 1
        self.activation = _ACTIVATIONS[stage.activation]()
        self.first = _convolution(inputs, hidden, 1)
        self.depthwise = _convolution(hidden, hidden, stage.kernel, stride, groups=hidden)
        self.squeeze_excite = SqueezeExcite(hidden) if stage.squeeze_excite else nn.Identity()
        self.last = _convolution(hidden, stage.width, 1, scale=1 if is_first else 0)
        self.has_shortcut = not is_first

    def forward(self, features: Tensor) -> Tensor:
        hidden = self.activation(self.depthwise(self.activation(self.first(features))))
        outputs: Tensor = self.last(self.squeeze_excite(hidden))
        return outputs + features if self.has_shortcut else outputs


class SqueezeExcite(nn.Module):
    """torchvision has one, but importing that takes longer than building a network."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.squeeze = nn.Conv2d(channels, _scaled(channels, 1 / 4), 1)
        self.excite = nn.Conv2d(_scaled(channels, 1 / 4), channels, 1)

    def forward(self, features: Tensor) -> Tensor:
        squeezed = self.squeeze(features.mean(dim=(2, 3), keepdim=True)).relu()
        return features * nn.functional.hardsigmoid(self.excite(squeezed))


def _convolution(
    inputs: int, outputs: int, kernel: int, stride: int = 1, *, groups: int = 1, scale: float = 1
) -> nn.Sequential:
    """With its batch norm. A `scale` of 0 starts a block as its shortcut, as BigNAS does."""
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)
    norm = nn.BatchNorm2d(outputs)
    nn.init.constant_(norm.weight, scale)
    return nn.Sequential(OrderedDict(convolution=convolution, norm=norm))


def _stem(stem: Stem, activation: type[nn.Module]) -> nn.Sequential:
    pool = [nn.MaxPool2d(3, 2, 1)] if stem.stride == 4 else []
    convolution = _convolution(3, stem.width, stem.kernel, min(stem.stride, 2))
    return nn.Sequential(convolution, activation(), *pool)


def _resnet_head(inputs: int, classes: int) -> nn.Sequential:
    return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(inputs, classes))


def _mobilenet_head(inputs: int, classes: int) -> nn.Sequential:
    """MobileNetV3-Large goes from 160 channels to 960, and then to 1,280."""
    return nn.Sequential(
        *(_convolution(inputs, 6 * inputs, 1), nn.Hardswish()),
        *(nn.AdaptiveAvgPool2d(1), nn.Flatten()),
        *(nn.Linear(6 * inputs, 8 * inputs), nn.Hardswish(), nn.Linear(8 * inputs, classes)),
    )


def _scaled(channels: int, factor: float) -> int:
    return max(round(channels * factor), 1)


_FAMILIES = {
    "resnet": (BasicBlock, _resnet_head, nn.ReLU),
    "mobilenetv3": (InvertedResidual, _mobilenet_head, nn.Hardswish),
}
