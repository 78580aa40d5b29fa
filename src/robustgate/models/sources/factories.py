"""`python:MODULE:FACTORY`: a function that makes a torch module from the card's `options`.

`build` and `blank` run the user's code, so they are called within `project_imports`.
"""

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from robustgate.errors import RobustgateError, gist, listing
from robustgate.models.declarations import Declaration
from robustgate.models.sources import UNNORMALISED, Description
from robustgate.spec.models import Checkpoint

if TYPE_CHECKING:
    from torch import nn

    from robustgate.models.weights import StateDict


def describe(declared: Declaration, own: Path | None) -> Description:
    return Description(own, UNNORMALISED)


def build(checkpoint: Checkpoint, weights: Path | None) -> "nn.Module":
    import torch

    from robustgate.models.weights import load_weights

    torch.default_generator.manual_seed(0)
    module = blank(checkpoint)
    if weights is not None:
        origin = str(checkpoint.weights)
        load_weights(module, weights, checkpoint.weights_key, origin, checkpoint.classes)
    return module


def blank(checkpoint: Checkpoint) -> "nn.Module":
    from torch import nn

    source, options = checkpoint.source, checkpoint.options
    _, module_name, factory_name = source.split(":")
    try:
        module = getattr(import_module(module_name), factory_name)(**options)
    except (Exception, SystemExit) as error:  # the user's code, which may raise anything
        raise RobustgateError(
            f"{source} failed ({type(error).__name__}: {gist(error)}). "
            f"It should take {listing(list(options)) or 'no arguments'}, and return a torch module."
        ) from error
    if not isinstance(module, nn.Module):
        raise RobustgateError(f"{source} returned a {type(module).__name__}, not a torch module.")
    return module.cpu()


def backbone(declared: Declaration, checkpoint: Checkpoint, own: Path) -> "StateDict":
    from robustgate.models.weights import read_state

    return read_state(own, checkpoint.weights_key, str(checkpoint.weights))
