"""`onnx:PATH`: a finished file. It can be scored, but gradients must come from a twin."""

import json
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import onnx

from robustgate.errors import RobustgateError, gist
from robustgate.models.declarations import Declaration
from robustgate.models.metadata import require_order, stated_classes
from robustgate.models.onnx_adapters import (
    AmbiguousOutputError,
    adapt_input,
    adapt_output,
    image_input,
    layout_of,
    named_output,
    output_count,
    scores_output,
)
from robustgate.models.onnx_parts import data_files, data_names, read_graph
from robustgate.models.sources import IN_THE_GRAPH, UNNORMALISED, Description
from robustgate.spec.imagenet import imagenet_classes
from robustgate.spec.models import Checkpoint
from robustgate.storage.files import replacing

__all__ = ["MAX_BYTES", "adopt", "describe", "read_metadata", "stamp"]

# Our exports carry their preprocessing and classes under this key, and so need no card.
METADATA_KEY = "robustgate"
MAX_BYTES = 2**31 - 2**24  # protobuf's limit, less room for the graph


def describe(declared: Declaration, path: Path) -> Description:
    shown = declared.file_title
    proto = _load(path, shown)
    if declared.weights_path is None and data_names(proto, shown):
        raise RobustgateError(
            f"{shown} keeps its weights in another file, and a URL brings only one. "
            "Download both, or publish it as one file: onnx.save(onnx.load(path), new_path)."
        )
    layout, ours = layout_of(image_input(proto, shown)), _metadata(proto)
    size = (layout.height, layout.width)
    if declared.card.preprocess.size not in (None, size) and None not in size:
        raise RobustgateError(
            f"{declared.origin} sets preprocess.size, but {shown} takes only {list(size)}. "
            "Remove size from the card, or export the file again."
        )
    if declared.label is None:  # a stored copy's card is not the user's to correct
        require_order(declared.classes, stated_classes(ours or _entries(proto)), shown)
    output = _scores(declared, proto, is_ours=ours is not None)
    name = None if output.name == proto.graph.output[0].name else output.name
    if ours is None:
        fixed = {} if None in size else {"size": size}
        return Description(path, UNNORMALISED | fixed, output_count(output), output=name)
    inside, given = {"channels": "rgb"} | ours["preprocess"], declared.card.preprocess.plain()
    for key in IN_THE_GRAPH:
        if given[key] not in (None, inside[key]):
            raise RobustgateError(
                f"{declared.origin} sets preprocess.{key}, but {shown} normalises by itself. "
                "Remove mean, std and channels from the card."
            )
    classes = tuple(ours["classes"])
    return Description(path, ours["preprocess"], output_count(output), classes, output=name)


def _scores(declared: Declaration, proto: onnx.ModelProto, *, is_ours: bool) -> onnx.ValueInfoProto:
    if declared.card.output:
        return named_output(proto, declared.card.output, declared.file_title)
    first: onnx.ValueInfoProto = proto.graph.output[0]
    if is_ours or declared.label:  # `adopt` has put the scores first
        return first
    classes = declared.classes or stated_classes(_entries(proto)) or imagenet_classes()
    try:
        return scores_output(proto, len(classes), declared.file_title)
    except AmbiguousOutputError:
        if declared.can_be_corrected:
            raise
        return first  # what that revision shipped with, and the change that names one must merge


def read_metadata(path: Path, origin: str) -> Mapping[Any, Any]:
    return _entries(_load(path, origin))


def adopt(checkpoint: Checkpoint, source: Path, target: Path) -> None:
    """Copy the file as it is, unless it needs adapting or has external data to take in."""
    proto, title = _load(source, checkpoint.title), checkpoint.title
    ours = _metadata(proto) is not None
    changes = [
        _take_in_data(proto, source, title),
        adapt_input(proto, None if ours else checkpoint.preprocess, title),
        adapt_output(proto, checkpoint.output),
    ]
    with replacing(target) as partial:
        if not any(changes):
            shutil.copyfile(source, partial)
            return
        if not ours:
            stamp(proto, checkpoint)
        onnx.save_model(proto, partial, format="protobuf")


def stamp(proto: onnx.ModelProto, checkpoint: Checkpoint) -> None:
    facts = {"preprocess": checkpoint.preprocess.plain(), "classes": checkpoint.classes}
    proto.metadata_props.add(key=METADATA_KEY, value=json.dumps(facts))


def _take_in_data(proto: onnx.ModelProto, path: Path, title: str) -> bool:
    """One file has one hash, so the fingerprint, the cache and the registry all cover the data."""
    if not data_names(proto, title):
        return False
    if sum(part.stat().st_size for part in (path, *data_files(path))) > MAX_BYTES:
        raise RobustgateError(f"{title} has over 2 GB of weights, more than one ONNX file holds.")
    try:
        onnx.load_external_data_for_model(proto, str(path.parent))
    except (onnx.checker.ValidationError, ValueError) as error:
        raise RobustgateError(
            f"The external data of {title} cannot be read ({gist(error)}). "
            "Export or fetch it again."
        ) from None
    return True


def _entries(proto: onnx.ModelProto) -> dict[str, str]:
    return {entry.key: entry.value for entry in proto.metadata_props}


def _metadata(proto: onnx.ModelProto) -> Any:
    return json.loads(_entries(proto).get(METADATA_KEY, "null"))


def _load(path: Path, shown: str) -> onnx.ModelProto:
    proto = read_graph(path)
    if proto is None:
        raise RobustgateError(f"{shown} is not a whole ONNX file. Export or fetch it again.")
    return proto
