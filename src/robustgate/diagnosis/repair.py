"""Writing a repaired model as a card and its files, over nothing but an earlier repair."""

import json
import re
import shutil
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from io import StringIO
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import onnx
from onnx import ValueInfoProto
from ruamel.yaml import YAML

from robustgate.diagnosis.differences import Difference, state_key
from robustgate.diagnosis.graphs import Graph
from robustgate.diagnosis.hybrids import Hybrids, has_their_input
from robustgate.errors import RobustgateError
from robustgate.models import bundle
from robustgate.models.isolation.process import FactoryProcess
from robustgate.models.sources import IN_THE_GRAPH
from robustgate.models.sources.onnx_files import stamp
from robustgate.models.torch_model import TorchModel
from robustgate.spec.imagenet import imagenet_classes
from robustgate.spec.models import Checkpoint, ModelInfo
from robustgate.storage.files import digest, replacing, sha256_of, write_text
from robustgate.storage.ownership import require_own

CARD, ONNX, _TWIN = "repaired.yaml", "repaired.onnx", "repaired-twin"

_RECEIPT = "# robustgate explain --repair replaces these files only while they are unchanged: "
_ADAPTED = "robustgate.images"  # how the steps start that were put before a user's own input


def require_room(folder: Path, in_use: Collection[Path]) -> None:
    """Before the search, so that a folder that will not do costs nothing.

    `in_use` are the files that the two models were declared from.
    """
    written = _written(folder)
    require_own([folder / CARD, folder / ONNX], written.__contains__)
    if used := {path.resolve() for path in in_use} & {path.resolve() for path in written}:
        raise RobustgateError(
            f"{min(used).name} in {folder} belongs to a model that is being explained, and a new "
            "repair would replace it. Choose another --out."
        )


def write_repair(
    hybrids: Hybrids, swaps: Collection[Difference], graph: Graph | None, folder: Path
) -> Path:
    """The candidate with these swaps, and with `graph` as its network if one is given.

    A torch model stays one, unless its code would have to change. Returns the card.
    """
    info, model = hybrids.info(swaps), hybrids.candidate.torch
    layers = [own for own in swaps if own.alignment]
    in_state = _in_state(model, layers)
    can_be_edited = info.kind != "torch" and in_state == layers
    with TemporaryDirectory(prefix="robustgate-") as name:
        scratch = Path(name)
        if model and info.kind not in ("onnx", "live") and (can_be_edited or not layers):
            card = _write_torch(model, info, layers, scratch)
        else:
            card = _write_onnx(hybrids, swaps, graph, scratch)
            twin, edits = _twin(hybrids, layers, in_state)
            if twin and twin.checkpoint.kind != "live":
                alike = _normalising_as(twin.checkpoint, info)
                described = _write_torch(twin, alike, edits, scratch / _TWIN)
                write_text(scratch / _TWIN / bundle.CARD, _as_yaml(described))
                card["twin"] = f"{_TWIN}/{bundle.CARD}"
        _move({"name": info.name} | card, scratch, folder)
    return folder / CARD


def _in_state(model: TorchModel | None, layers: Sequence[Difference]) -> list[Difference]:
    """An export also names the buffers that are not saved with the weights."""
    named = [own for own in layers if own.is_in_state]
    keys = model.run(_state_keys) if model and named else set()
    return [own for own in named if all(state_key(ours) in keys for ours, _ in own.constants)]


def _state_keys(model: TorchModel) -> set[str]:
    from robustgate.models.network import build_body

    return set(build_body(model).state_dict())


def _twin(
    hybrids: Hybrids, layers: Sequence[Difference], in_state: Sequence[Difference]
) -> tuple[TorchModel | None, Sequence[Difference]]:
    """A torch model with a repaired file's weights, if there is one, and the swaps that it needs.

    The gradients of any other would weaken the attacks on the repair.
    """
    if hybrids.candidate.info.kind == "onnx":
        fits = all(own in in_state for own in layers if own.alignment in hybrids.alignments[1:])
        return hybrids.candidate.torch if fits else None, in_state
    fits = all(own in layers for own in hybrids.differences if own.cause == "weights")
    return hybrids.baseline.torch if fits else None, []


def _normalising_as(other: Checkpoint, info: ModelInfo) -> ModelInfo:
    update = {key: getattr(other.preprocess, key) for key in IN_THE_GRAPH}
    return info.model_copy(update={"preprocess": info.preprocess.model_copy(update=update)})


def _write_torch(
    model: TorchModel, info: ModelInfo, layers: Collection[Difference], folder: Path
) -> dict[str, Any]:
    """A copy that needs none of the user's files, in which the baseline's tensors are swapped."""
    checkpoint = model.checkpoint.model_copy(update={"preprocess": info.preprocess})
    bundle.write_twin(replace(model, checkpoint=checkpoint, process=FactoryProcess()), folder)
    card: dict[str, Any] = YAML(typ="safe").load(folder / bundle.CARD)
    (folder / bundle.CARD).unlink()
    swapped = {
        state_key(ours): own.alignment.theirs.value(theirs)
        for own in layers
        if own.alignment and own.is_in_state
        for ours, theirs in own.constants
    }
    if swapped and "weights" in card:
        card["sha256"] = _swap_tensors(folder / card["weights"], swapped)
    elif checkpoint.kind in ("timm", "torchvision") and checkpoint.weights is None:
        (folder / card.pop("weights")).unlink()  # the published ones
        del card["sha256"]
    del card["classes"]
    return card | _classes(info)


def _swap_tensors(path: Path, swapped: Mapping[str, Any]) -> str:
    import torch
    from safetensors.torch import load, save

    state = load(path.read_bytes())
    state |= {key: torch.tensor(swapped[key], dtype=state[key].dtype) for key in swapped}
    path.write_bytes(save(state))
    return sha256_of(path)


def _write_onnx(
    hybrids: Hybrids, swaps: Collection[Difference], graph: Graph | None, folder: Path
) -> dict[str, Any]:
    """It takes the same input as the user's own file, so that their server can load it."""
    info, network = hybrids.info(swaps), hybrids.graph(swaps, graph)
    entry = network.pixels(info.preprocess.size)
    if has_their_input(swaps):
        info = _normalising_as(hybrids.baseline.info, info)
    elif network.input == _ADAPTED or network.makers[network.input].op_type == "Identity":
        entry.name = network.input
    if entry.name == _ADAPTED:  # the card then says how to normalise, and not the file
        proto = network.to_model(_before_adapting(network, entry))
    else:
        stamp(proto := network.to_model(entry), info)
    onnx.save_model(proto, folder / ONNX, format="protobuf")
    card = {"source": f"onnx:{ONNX}", "sha256": sha256_of(folder / ONNX)}
    return card | {"preprocess": info.preprocess.plain()} | _classes(info)


def _before_adapting(network: Graph, pixels: ValueInfoProto) -> ValueInfoProto:
    """The input of the user's file, to which the steps that were put before it lead."""
    readers = (n for n in network.nodes_for([network.output]) if n.input and _ADAPTED in n.input[0])
    name = next(node.output[0] for node in readers if _ADAPTED not in node.output[0])
    front = onnx.shape_inference.infer_shapes(network.to_model(pixels, [name]))
    entry: ValueInfoProto = front.graph.output[0]
    return entry


def _classes(info: ModelInfo) -> dict[str, list[str]]:
    return {} if info.classes == imagenet_classes() else {"classes": list(info.classes)}


def _as_yaml(card: Mapping[str, Any]) -> str:
    yaml, text = YAML(pure=True), StringIO()
    yaml.width, yaml.allow_unicode = 1 << 30, False  # folding a line would lose a name's spaces
    yaml.dump(dict(card), text)
    return text.getvalue()


def _move(card: Mapping[str, Any], scratch: Path, folder: Path) -> None:
    """The card's last line has each file's hash, by which a later repair knows them."""
    paths = (
        path for path in scratch.rglob("*") if path.is_file() and "__pycache__" not in path.parts
    )
    hashes = {path.relative_to(scratch).as_posix(): sha256_of(path) for path in sorted(paths)}
    text, written = _as_yaml(card), _written(folder)
    require_own((folder / name for name in (CARD, *hashes)), written.__contains__)
    for path in written:
        path.unlink()
    # The card comes first, so that the files of a run that is killed here are still known.
    write_text(folder / CARD, f"{text}{_RECEIPT}{json.dumps(hashes | {CARD: digest(text)})}\n")
    for name in hashes:
        with replacing(folder / name) as partial:
            shutil.copyfile(scratch / name, partial)


def holds_a_repair(folder: Path) -> bool:
    return bool(_written(folder))


def _written(folder: Path) -> dict[Path, str]:
    """The files of an earlier repair that nobody has changed since, with their hashes."""
    try:
        text, _, receipt = (folder / CARD).read_text(encoding="utf-8").rpartition(_RECEIPT)
        hashes = dict(json.loads(receipt))
    except (OSError, ValueError, TypeError):
        return {}
    if hashes.get(CARD) != digest(text):
        return {}
    inside = {folder / n: own for n, own in hashes.items() if not re.search(r"^/|\.\.|:|\\", n)}
    return {
        path: sha256
        for path, sha256 in inside.items()
        if path == folder / CARD or (path.is_file() and sha256_of(path) == sha256)
    }
