"""`torch:PATH`: a whole model, from `torch.export.save`, `torch.save` or `torch.jit.save`."""

import io
import json
import pickle
import sys
from pathlib import Path
from typing import Any, Self
from zipfile import ZipFile

import torch
from torch import Tensor, nn
from torch.export.passes import move_to_device_pass

from robustgate.errors import RobustgateError, gist
from robustgate.models.declarations import Declaration
from robustgate.models.isolation.imports import own_modules
from robustgate.models.sources import UNNORMALISED, Description
from robustgate.models.weights import is_exported_program
from robustgate.spec.models import Checkpoint

_OTHER_WAYS = "Save it with torch.export or as ONNX, or name a python: factory and its state dict."


def describe(declared: Declaration, path: Path) -> Description:
    _require_trust(path, declared.file_title, trusted=declared.card.trusted)
    return Description(path, UNNORMALISED)


def build(checkpoint: Checkpoint, weights: Path) -> nn.Module:
    title = checkpoint.title
    _require_trust(weights, title, trusted=checkpoint.trusted)
    try:
        if is_exported_program(weights):
            with weights.open("rb") as file:  # by its name, torch would insist on .pt2
                return _Exported(torch.export.load(file), title)
        module = torch.load(weights, map_location="cpu", weights_only=False)
    except RobustgateError:
        raise
    except Exception as error:  # the user's code, which may raise anything
        raise RobustgateError(
            f"{title} cannot be loaded ({type(error).__name__}: {gist(error)}). {_OTHER_WAYS}"
        ) from error
    if not isinstance(module, nn.Module):
        raise RobustgateError(
            f"{title} holds a {type(module).__name__}, not a whole model. If it is a state dict, "
            "name it as the card's weights, and its architecture as the source."
        )
    _require_fixed_code(module, title)
    return module.float()


def _require_fixed_code(module: nn.Module, title: str) -> None:
    """A pickle names its classes, so editing one would change baseline and candidate alike."""
    own = own_modules()
    for kind in {type(layer) for layer in module.modules()}:
        if kind.__module__ in own and kind in vars(sys.modules[kind.__module__]).values():
            raise RobustgateError(
                f"{title} takes {kind.__name__} from {own[kind.__module__].name}, which may have "
                f"changed since it was saved. {_OTHER_WAYS}"
            )


class _Exported(nn.Module):
    """An exported program is in the mode that it was exported in, and refuses to be told one."""

    def __init__(self, program: torch.export.ExportedProgram, title: str) -> None:
        super().__init__()
        inputs = program.graph_signature.user_inputs
        shapes = (node.meta["val"].shape for node in program.graph.nodes if node.name in inputs)
        if any(isinstance(shape[0], int) for shape in shapes):
            raise RobustgateError(
                f"{title} was exported for one batch size. Export it again from a batch of two or "
                "more. Give that to MLflow as input_example, or to torch.export with "
                "dynamic_shapes=({0: torch.export.Dim('batch')},)."
            )
        # Its guards are Python source, which torch would run.
        self.program = move_to_device_pass(program, "cpu").module(check_guards=False)

    def forward(self, images: Tensor) -> Any:
        return self.program(images)

    def train(self, mode: bool = True) -> Self:
        self.training = mode
        return self


def _require_trust(path: Path, title: str, *, trusted: bool) -> None:
    if not trusted and (not is_exported_program(path) or _has_pickles(path)):
        raise RobustgateError(
            f"{title} is pickled, and loading it runs its code. If you trust whoever can write to "
            "it, add `trusted: true` to its card. Or save it with torch.export, or as ONNX."
        )


def _has_pickles(program: Path) -> bool:
    """Whether `torch.export.load` would unpickle more than tensors, or load compiled code."""
    with ZipFile(program) as archive:
        for name in archive.namelist():
            if "/aotinductor/" in name.lower():
                return True
            if name.lower().endswith("_config.json"):
                entries = json.loads(archive.read(name)).get("config", {}).values()
                if any(entry.get("use_pickle", True) for entry in entries):
                    return True
            elif name.lower().endswith(".pt") and (content := archive.read(name)):
                try:
                    torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)
                except (pickle.UnpicklingError, RuntimeError):
                    return True
    return False
