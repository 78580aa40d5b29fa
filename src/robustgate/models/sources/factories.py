"""`python:MODULE:FACTORY`: a function that makes a torch module from the card's `options`."""

from collections.abc import Mapping
from importlib import import_module
from pathlib import Path

import torch
from torch import Tensor, nn

from robustgate.errors import RobustgateError, gist, listing
from robustgate.models.code import (
    find_code,
    installed_module,
    is_library,
    project_modules,
    python_files,
)
from robustgate.models.declarations import Declaration
from robustgate.models.imports import ProjectImports
from robustgate.models.sources import UNNORMALISED, Description
from robustgate.models.weights import StateDict, load_weights, read_state, state_hash
from robustgate.spec.models import Checkpoint, Code


class InProject(nn.Module):
    """Runs a module among its own project's imports, since a forward pass may import too."""

    def __init__(self, module: nn.Module, imports: ProjectImports) -> None:
        super().__init__()
        self.module, self._imports = module, imports

    def forward(self, images: Tensor) -> object:
        with self._imports:
            return self.module(images)


def describe(declared: Declaration, own: Path | None) -> Description:
    if own:
        return Description(own, UNNORMALISED)
    module, _ = _call(declared.card.source, declared.code, declared.card.options, declared.root)
    return Description(None, UNNORMALISED, state_sha256=state_hash(module))


def build(checkpoint: Checkpoint, weights: Path | None, root: Path) -> nn.Module:
    module, imports = _call(checkpoint.source, checkpoint.code, checkpoint.options, root)
    if weights is not None:
        load_weights(module, weights, checkpoint.weights_key, str(checkpoint.weights))
    elif state_hash(module) != checkpoint.weights_sha256:
        raise RobustgateError(
            f"{checkpoint.source} gives other weights than when it was pulled. "
            "Name the weights file in the card, so that a change to it is seen."
        )
    return InProject(module, imports)


def blank(checkpoint: Checkpoint, root: Path) -> nn.Module:
    named = checkpoint.source, checkpoint.code, checkpoint.options, root
    return InProject(*_call(*named, seed=torch.initial_seed()))


def backbone(declared: Declaration, checkpoint: Checkpoint, own: Path) -> StateDict:
    return read_state(own, checkpoint.weights_key, str(checkpoint.weights))


def own_module(body: nn.Module) -> nn.Module:
    """The module whose state a weights file holds."""
    return body.module if isinstance(body, InProject) else body


def code_files(checkpoint: Checkpoint, root: Path) -> dict[Path, Path]:
    """The user's own files that the factory needs, by their paths from where they are imported."""
    assert checkpoint.code is not None
    roots = [root / place for place in checkpoint.code.roots] or [
        place.parent for place in installed_module(checkpoint.source) if not is_library(place)
    ]
    places = project_modules(checkpoint.source.split(":")[1], roots)
    # Some imports cannot be read from the source, such as import_module(name).
    _, imports = _call(checkpoint.source, checkpoint.code, checkpoint.options, root)
    loaded = [Path(file) for m in imports.modules.values() if (file := vars(m).get("__file__"))]
    deepest_first = sorted(roots, key=lambda root: -len(root.parts))
    return {
        file.relative_to(root): file
        for file in loaded
        for root in [root for root in deepest_first if file.is_relative_to(root)][:1]
    } | {file.relative_to(place.parent): file for place in places for file in python_files(place)}


def _call(
    source: str, code: Code | None, options: Mapping[str, object], root: Path, seed: int = 0
) -> tuple[nn.Module, ProjectImports]:
    assert code is not None
    _, module_name, factory_name = source.split(":")
    if find_code(source, Path(code.folder or "."), root).sha256 != code.sha256:
        raise RobustgateError(f"The code of {source} has changed since it was pulled. Run again.")
    imports = ProjectImports(module_name, [root / place for place in code.roots])
    try:
        with imports, torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            module = getattr(import_module(module_name), factory_name)(**options)
    except Exception as error:  # the user's code, which may raise anything
        raise RobustgateError(
            f"{source} failed ({type(error).__name__}: {gist(error)}). "
            f"It should take {listing(list(options)) or 'no arguments'}, and return a torch module."
        ) from error
    if not isinstance(module, nn.Module):
        raise RobustgateError(f"{source} returned a {type(module).__name__}, not a torch module.")
    return module.cpu(), imports
