"""Giving any torch classifier the one interface: RGB, NCHW, float32 in [0, 1], to logits."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from robustgate.errors import RobustgateError, gist, listing
from robustgate.models.preprocess import LUMA, grey_normalisation
from robustgate.spec.cards import Preprocess

_SIGMOIDS = {torch.sigmoid, Tensor.sigmoid, torch.special.expit}


class Classifier(nn.Module):
    """With normalisation inside, budgets mean the same for every model."""

    mean: Tensor
    std: Tensor
    luma: Tensor | None

    def __init__(
        self, body: nn.Module, preprocess: Preprocess, *, grey: bool = False, sigmoid: bool = False
    ) -> None:
        super().__init__()
        self.body, self._sigmoid = body, sigmoid
        self._blue_first = preprocess.channels == "bgr"
        channels = 1 if grey else len(preprocess.mean)
        for name, values in (("mean", preprocess.mean), ("std", preprocess.std)):
            self.register_buffer(name, torch.tensor(values[:channels]).view(1, -1, 1, 1))
        self.register_buffer("luma", torch.tensor(LUMA).view(1, 3, 1, 1) if grey else None)

    def forward(self, images: Tensor) -> Tensor:
        if self._sigmoid:
            # Its input still has a gradient, and tells photos apart, where its output rounds to 1.
            with _LastSigmoid() as last:
                self.outputs(images)
            logits = last.argument
        else:
            logits = self.outputs(images)
        logits = logits.reshape(images.shape[0], -1) if logits.ndim != 2 else logits
        # The softmax of (0, z) is (1 - sigmoid(z), sigmoid(z)).
        return nn.functional.pad(logits, (1, 0)) if logits.shape[1] == 1 else logits

    def outputs(self, images: Tensor) -> Tensor:
        if self.luma is not None:
            images = (images * self.luma).sum(dim=1, keepdim=True)
        elif self._blue_first:
            images = images.flip(1)
        output = self.body((images - self.mean) / self.std)
        if isinstance(output, Mapping) and ("logits" in output or len(output) == 1):
            output = output["logits"] if "logits" in output else next(iter(output.values()))
        logits = getattr(output, "logits", output)
        logits = logits[0] if isinstance(logits, tuple | list) else logits
        if not isinstance(logits, Tensor):
            keys = f" of {listing(list(map(str, logits)))}" if isinstance(logits, Mapping) else ""
            raise TypeError(f"it returns a {type(logits).__name__}{keys}, with no logits")
        return logits


def wrap(body: nn.Module, preprocess: Preprocess, title: str) -> Classifier:
    """One pass shows whether the body takes colour or grey, and whether it ends in a sigmoid."""
    images = torch.rand(2, 3, *preprocess.size, generator=torch.Generator().manual_seed(0))
    failures = []
    for grey in (True, False) if len(preprocess.mean) == 1 else (False, True):
        try:
            with torch.no_grad(), _LastSigmoid() as last:
                outputs = Classifier(body, preprocess, grey=grey).eval().outputs(images).flatten()
        except Exception as error:  # the user's code, which may raise anything
            failures.append(error)
            continue
        if grey:
            grey_normalisation(preprocess.mean, preprocess.std, title)
        single = len(outputs) == len(images)
        sigmoid = single and torch.equal(last.argument.flatten().sigmoid(), outputs)
        return Classifier(body, preprocess, grey=grey, sigmoid=sigmoid).eval().requires_grad_(False)
    raise RobustgateError(
        f"{title} fails on an input of {list(preprocess.size)} ({gist(failures[0])}). Check that "
        "preprocess.size suits it, and that it takes one batch of images and returns logits."
    ) from failures[0]


class _LastSigmoid(TorchFunctionMode):
    """Notes what the latest sigmoid was applied to."""

    def __init__(self) -> None:
        super().__init__()
        self.argument = torch.empty(0)

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func in _SIGMOIDS and args:
            self.argument = args[0]
        return func(*args, **kwargs or {})
