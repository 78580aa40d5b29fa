"""Reading a weights file, and loading it strictly."""

import argparse
import hashlib
import pickle
import re
import shutil
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load as load_safetensors
from safetensors.torch import save_file
from torch import Tensor, nn

from robustgate.errors import RobustgateError, gist, listing, suggest
from robustgate.models.metadata import require_order, stated_classes

StateDict = dict[str, Tensor]

# What DistributedDataParallel, torch.compile and Lightning put before every key.
_WRAPPERS = ("module", "_orig_mod", "model")
_EMA = re.compile(r"(?<![a-z])ema(?![a-z])", re.IGNORECASE)
# Modules that a Lightning module keeps beside its network, and that play no part in its answers.
_BESIDE_THE_NETWORK = re.compile(r"criterion|loss|metric|(^|_)acc(uracy)?(_|$)", re.IGNORECASE)
# What training code saves beside the weights. Each is read as a blank, and so is never run.
_SETTINGS = (
    *(
        f"numpy.{core}.multiarray.{name}"
        for core in ("core", "_core")
        for name in ("scalar", "_reconstruct")
    ),
    *("numpy.dtype", "numpy.ndarray", "types.SimpleNamespace", "typing.Any"),
    *(
        f"{module}.{system}Path"
        for module in ("pathlib", "pathlib._local")
        for system in ("Posix", "Windows")
    ),
    *("datetime.datetime", "datetime.date", "datetime.timedelta"),
)
_CONVERT = "Where you trust it, load it and save model.state_dict() alone."


class _Unread:
    def __init__(self, *arguments: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        pass


def load_weights(
    module: nn.Module, path: Path, key: str | None, origin: str, classes: Sequence[str] = ()
) -> None:
    """`key` picks one set of weights from a file that has several. `origin` is for messages."""
    load_state(module, read_state(path, key, origin, classes), origin)


def read_state(path: Path, key: str | None, origin: str, classes: Sequence[str] = ()) -> StateDict:
    """`classes` are the card's, which must not contradict the file's own."""
    content = _read(path, origin)
    require_order(classes, stated_classes(_metadata(path, content)), origin)
    return _pick(content, key, origin)


def read_metadata(path: Path, origin: str) -> Mapping[Any, Any]:
    """What was saved beside the weights."""
    return _metadata(path, _read(path, origin))


def _metadata(path: Path, content: object) -> Mapping[Any, Any]:
    if path.suffix == ".safetensors":
        with safe_open(path, "pt") as file:
            return file.metadata() or {}
    return content if isinstance(content, Mapping) else {}


def fitted(make: Callable[[int, int], nn.Module], classes: int, state: StateDict) -> nn.Module:
    """`make(channels, outputs)`, with one input channel or one output if the weights have that."""
    module = make(3, classes)
    expected = module.state_dict()
    shapes = [
        (expected[name].shape, tensor.shape)
        for name, tensor in unwrapped(state, expected).items()
        if name in expected
    ]
    grey = any(
        len(ours) == 4 and (ours[1:2], theirs[1:2]) == ((3,), (1,)) for ours, theirs in shapes
    )
    single = classes == 2 and any((ours[:1], theirs[:1]) == ((2,), (1,)) for ours, theirs in shapes)
    return make(1 if grey else 3, 1 if single else classes) if grey or single else module


def load_state(module: nn.Module, state: StateDict, origin: str) -> None:
    expected = module.state_dict()
    state = unwrapped(state, expected)
    misshapen = [
        f"{name} is {list(tensor.shape)}, not {list(expected[name].shape)}"
        for name, tensor in state.items()
        if name in expected and tensor.shape != expected[name].shape
    ]
    # Batch norm's step counter plays no part in inference, and older files lack it.
    missing = [n for n in expected if n not in state and not n.endswith("num_batches_tracked")]
    extra = [name for name in state if name not in expected]
    if missing and extra and (places := _places_of(expected, state)):
        raise RobustgateError(
            f"{origin} has the network under {listing(places)}, and also has "
            f"{listing([n for n in extra if not n.startswith(f'{places[0]}.')])}. If those play "
            f"no part in its answers, add `weights_key: {places[0]}` to the card, after any key "
            "that is there and a dot. If they do, write a factory that builds the whole model."
        )
    require_fit(origin, missing=missing, extra=extra, misshapen=misshapen)
    module.load_state_dict(expected | state)


def require_fit(origin: str, **faults: list[str]) -> None:
    found = "; ".join(f"{kind}: {listing(names)}" for kind, names in faults.items() if names)
    if found:
        raise RobustgateError(
            f"{origin} does not fit the model ({found}). "
            "Check the card's source, and that its classes has a name for each output and no title."
        )


def save_weights(module: nn.Module, path: Path, original: object) -> None:
    """As safetensors. An original that will do keeps its bytes, and so its cached attacks."""
    if holds_state(original, module):
        shutil.copyfile(str(original), path)
        return
    state = module.state_dict()
    save_file({name: tensor.clone().contiguous() for name, tensor in state.items()}, path)


def holds_state(weights: object, module: nn.Module) -> bool:
    """Whether `weights` is a safetensors file with the module's state and nothing else."""
    if not (isinstance(weights, Path) and weights.suffix == ".safetensors"):
        return False
    stored, state = read_state(weights, None, str(weights)), module.state_dict()
    return stored.keys() == state.keys() and all(stored[n].equal(state[n]) for n in state)


def state_hash(module: nn.Module) -> str:
    sha256 = hashlib.sha256()
    for name, tensor in module.state_dict().items():
        sha256.update(name.encode())
        sha256.update(tensor.contiguous().flatten().view(torch.uint8).numpy().data)
    return sha256.hexdigest()


def is_exported_program(path: Path) -> bool:
    with suppress(BadZipFile), ZipFile(path) as archive:
        return any(name.endswith("archive_format") for name in archive.namelist())
    return False


def _read(path: Path, origin: str) -> Any:
    """As in torch and timm, the name says the format."""
    with path.open("rb") as file:
        if file.read(64).startswith(b"version https://git-lfs"):
            raise RobustgateError(f"{origin} is a Git LFS pointer, not weights. Run git lfs pull.")
    if is_exported_program(path):
        raise RobustgateError(
            f"{origin} is a whole model from torch.export, not a state dict. Remove weights from "
            f"the card, and write `source: torch:{origin}`."
        )
    try:
        if path.suffix == ".safetensors":
            return load_safetensors(path.read_bytes())
        allowed: list[Any] = [argparse.Namespace, *((_Unread, name) for name in _SETTINGS)]
        with torch.serialization.safe_globals(allowed), path.open("rb") as file:
            return torch.load(file, map_location="cpu", weights_only=True)
    except (
        pickle.UnpicklingError,
        SafetensorError,
        EOFError,
        LookupError,
        OSError,
        RuntimeError,
    ) as error:
        if pickled := re.search(r"GLOBAL (\S+)", str(error)):
            raise RobustgateError(
                f"{origin} holds a pickled {pickled[1]}, and loading one can run code. {_CONVERT}"
            ) from None
        if "TorchScript" in str(error):
            raise RobustgateError(
                f"{origin} is TorchScript, which is code as well as weights. {_CONVERT}"
            ) from None
        kind = "safetensors" if path.suffix == ".safetensors" else "torch"
        reason = "" if isinstance(error, pickle.UnpicklingError) else f" ({gist(error)})"
        raise RobustgateError(
            f"{origin} is not a whole {kind} file{reason}. Save or fetch it again, and end its "
            "name in .safetensors if, and only if, it is in that format."
        ) from None


def _is_state_dict(value: object) -> bool:
    return (
        isinstance(value, Mapping)
        and len(value) > 0
        and all(isinstance(name, str) and isinstance(t, Tensor) for name, t in value.items())
    )


def _pick(content: Any, key: str | None, origin: str) -> StateDict:
    sets = dict(_sets(content, ""))
    if not sets:
        raise RobustgateError(f"{origin} holds no state dict. {_CONVERT}")
    if key is not None and key not in sets:
        for name, state in sets.items():
            part = _under(state, key.removeprefix(f"{name}."))
            if part and (len(sets) == 1 or key.startswith(f"{name}.")):
                return part
    if key is not None and "" in sets:
        raise RobustgateError(f"{origin} has one set of weights. Remove weights_key.")
    if key is None and len(sets) > 1:
        raise RobustgateError(
            f"{origin} holds several sets of weights: {listing(list(sets))}. "
            f"Say which in the card, such as `weights_key: {next(iter(sets))}`."
        )
    if key is not None and key not in sets:
        raise RobustgateError(f"{origin} has no weights under '{key}'. {suggest(key, sets)}")
    return _unaveraged(sets[key or next(iter(sets))])


def _sets(content: Any, name: str) -> Iterator[tuple[str, StateDict]]:
    """Each state dict, by its dotted name. Deeper ones are an optimiser's, unless they are EMA."""
    if _is_state_dict(content):
        for part, state in (_halves(content) or {"": dict(content)}).items():
            yield ".".join(filter(None, (name, part))), state
    elif isinstance(content, Mapping) and (not name or (_EMA.search(name) and "." not in name)):
        for key, value in content.items():
            if str(key):
                yield from _sets(value, f"{name}.{key}".lstrip("."))


def _halves(state: StateDict) -> dict[str, StateDict] | None:
    """A Lightning module that holds a network and its average saves both in one state dict."""
    parts: defaultdict[str, StateDict] = defaultdict(dict)
    for name, tensor in state.items():
        part, _, rest = name.partition(".")
        parts[part][rest] = tensor
    keys = {frozenset(unwrapped(_unaveraged(part), {})) for part in parts.values()}
    # A network's own layers can be alike too, and `ema` is also the name of an attention block.
    averaged = [part for part in parts if _EMA.search(part)]
    return parts if (len(parts), len(averaged), len(keys)) == (2, 1, 1) else None


def _unaveraged(state: StateDict) -> StateDict:
    """Without the step counter that torch's AveragedModel keeps beside its `module`."""
    rest = {name: tensor for name, tensor in state.items() if name != "n_averaged"}
    return rest if all(name.startswith("module.") for name in rest) else state


def unwrapped(state: StateDict, expected: StateDict) -> StateDict:
    """The network's own keys, out of whatever wraps it. A loss or a metric beside it is dropped."""
    if not any("_orig_mod." in name for name in expected):  # a part may have been compiled alone
        state = {name.replace("._orig_mod.", "."): tensor for name, tensor in state.items()}
    if state.keys() & expected.keys():
        return state
    parts = {name.partition(".")[0] for name in state}
    parts = {part for part in parts if not _BESIDE_THE_NETWORK.search(part)}
    inner = _under(state, min(parts)) if len(parts) == 1 else {}
    is_wrapper = bool(inner) and min(parts) in _WRAPPERS
    return unwrapped(inner, expected) if is_wrapper or _has_network(inner, expected) else state


def _under(state: StateDict, prefix: str) -> StateDict:
    start = f"{prefix}."
    return {name.removeprefix(start): t for name, t in state.items() if name.startswith(start)}


def _has_network(state: StateDict, expected: StateDict) -> bool:
    return bool(expected) and (next(iter(expected)) in state or bool(_places_of(expected, state)))


def _places_of(expected: StateDict, state: StateDict) -> list[str]:
    """The prefixes under which the state dict has every key that is expected."""
    needed = [name for name in expected if not name.endswith("num_batches_tracked")]
    end = f".{needed[0]}"
    prefixes = (name.removesuffix(end) for name in state if name.endswith(end))
    return [p for p in prefixes if all(f"{p}.{name}" in state for name in needed)]
