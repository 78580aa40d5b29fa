"""`python:MODULE:FACTORY`: a function of no arguments that returns a torch module."""

import hashlib
import sys
from importlib import import_module
from pathlib import Path

import torch
from torch import nn

from robustgate.errors import RobustgateError, gist
from robustgate.models.sources import UNNORMALISED, Description
from robustgate.spec.declarations import Code, Declaration, find_code
from robustgate.spec.models import Checkpoint


def describe(declared: Declaration) -> Description:
    if declared.weights_path and declared.weights_sha256:
        return Description(Path(declared.weights_path), declared.weights_sha256, UNNORMALISED)
    return Description(None, _state_hash(_call(declared.card.source, declared.code)), UNNORMALISED)


def build(checkpoint: Checkpoint, weights: Path | None) -> nn.Module:
    module = _call(checkpoint.source, checkpoint.code)
    if weights is None and _state_hash(module) != checkpoint.weights_sha256:
        raise RobustgateError(
            f"{checkpoint.source} gives other weights than when it was pulled. "
            "Name the weights file in the card, so that a change to it is seen."
        )
    return module


def _call(source: str, code: Code | None) -> nn.Module:
    assert code is not None
    _, module_name, factory_name = source.split(":")
    if find_code(source, Path(code.folder or ".")).sha256 != code.sha256:
        raise RobustgateError(f"The code of {source} has changed since it was pulled. Run again.")
    search_path = sys.path.copy()
    if code.folder is not None:
        sys.path.insert(0, str(Path(code.folder).absolute()))
        # An earlier import in this process may be of older code than the code that was hashed.
        top = module_name.partition(".")[0]
        for name in [name for name in sys.modules if name.partition(".")[0] == top]:
            del sys.modules[name]
    try:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            module = getattr(import_module(module_name), factory_name)()
    except Exception as error:  # the user's code, which may raise anything
        raise RobustgateError(
            f"{source} failed ({type(error).__name__}: {gist(error)}). "
            "It should take no arguments, and return a torch module."
        ) from error
    finally:
        sys.path[:] = search_path
    if not isinstance(module, nn.Module):
        raise RobustgateError(f"{source} returned a {type(module).__name__}, not a torch module.")
    return module.cpu()


def _state_hash(module: nn.Module) -> str:
    sha256 = hashlib.sha256()
    for name, tensor in module.state_dict().items():
        sha256.update(name.encode())
        sha256.update(tensor.contiguous().flatten().view(torch.uint8).numpy().data)
    return sha256.hexdigest()
