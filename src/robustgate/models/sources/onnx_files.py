"""`onnx:PATH`: a finished file. It can be scored, but it has no gradients."""

import json
import shutil
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import helper, numpy_helper

from robustgate.errors import RobustgateError
from robustgate.files import replacing
from robustgate.models.sources import UNNORMALISED, Description
from robustgate.spec.declarations import Declaration
from robustgate.spec.models import Checkpoint

# Our exports carry their preprocessing and classes under this key, and so need no card.
METADATA_KEY = "robustgate"


def describe(declared: Declaration) -> Description:
    path = Path(str(declared.weights_path))
    proto = _load(path)
    _, _, height, width = _dimensions(image_input(proto, path))
    outputs = (_dimensions(proto.graph.output[0]) or [None])[-1]
    sha256 = str(declared.weights_sha256)
    if (ours := _metadata(proto)) is None:
        size = {"size": (height, width)} if height and width else {}
        return Description(path, sha256, UNNORMALISED | size, outputs)
    for key in UNNORMALISED:
        given = getattr(declared.card.preprocess, key)
        if given is not None and list(given) != ours["preprocess"][key]:
            raise RobustgateError(
                f"{declared.origin} sets preprocess.{key}, but {path} normalises by itself. "
                "Remove mean and std from the card."
            )
    return Description(path, sha256, ours["preprocess"], outputs, tuple(ours["classes"]))


def adopt(checkpoint: Checkpoint, source: Path, target: Path) -> None:
    """Copy the file as it is, unless the card's mean and std have to go in front of its graph."""
    proto, preprocess = _load(source), checkpoint.preprocess
    with replacing(target) as partial:
        if _metadata(proto) or {"mean": preprocess.mean, "std": preprocess.std} == UNNORMALISED:
            shutil.copyfile(source, partial)
            return
        graph, entry = proto.graph, image_input(proto, source)
        for name, values in (("mean", preprocess.mean), ("std", preprocess.std)):
            array = np.array(values, np.float32).reshape(1, 3, 1, 1)
            constant = numpy_helper.from_array(array)
            graph.node.insert(
                0, helper.make_node("Constant", [], [f"robustgate.{name}"], value=constant)
            )
        subtract = helper.make_node(
            "Sub", ["robustgate.images", "robustgate.mean"], ["robustgate.centred"]
        )
        divide = helper.make_node("Div", ["robustgate.centred", "robustgate.std"], [entry.name])
        graph.node.insert(2, subtract)
        graph.node.insert(3, divide)
        entry.name = "robustgate.images"
        stamp(proto, checkpoint)
        onnx.save_model(proto, partial, format="protobuf")


def stamp(proto: onnx.ModelProto, checkpoint: Checkpoint) -> None:
    facts = {"preprocess": checkpoint.preprocess.plain(), "classes": checkpoint.classes}
    proto.metadata_props.add(key=METADATA_KEY, value=json.dumps(facts))


def _metadata(proto: onnx.ModelProto) -> Any:
    entries = {entry.key: entry.value for entry in proto.metadata_props}
    return json.loads(entries.get(METADATA_KEY, "null"))


def _load(path: Path) -> onnx.ModelProto:
    try:
        proto = onnx.load(path, format="protobuf", load_external_data=False)
    except DecodeError:
        proto = onnx.ModelProto()
    if not proto.graph.output:
        raise RobustgateError(f"{path} is not a whole ONNX file. Export or fetch it again.")
    if any(tensor.external_data for tensor in proto.graph.initializer):
        raise RobustgateError(
            f"{path} keeps its weights in another file. Save it as one: "
            "onnx.save(onnx.load(path), new_path)."
        )
    return proto


def image_input(proto: onnx.ModelProto, path: Path) -> onnx.ValueInfoProto:
    weights = {tensor.name for tensor in proto.graph.initializer}
    inputs: list[onnx.ValueInfoProto] = [
        entry for entry in proto.graph.input if entry.name not in weights
    ]
    shapes = [_dimensions(entry) for entry in inputs]
    if (
        [len(shape) for shape in shapes] != [4]
        or inputs[0].type.tensor_type.elem_type != onnx.TensorProto.FLOAT
        or shapes[0][:2] not in ([None, 3], [1, 3])
    ):
        raise RobustgateError(
            f"{path} takes inputs of shape {shapes}. Export it with one float32 input of shape "
            "(batch, 3, height, width), whose batch is dynamic or 1."
        )
    return inputs[0]


def _dimensions(entry: onnx.ValueInfoProto) -> list[int | None]:
    return [d.dim_value if d.dim_value > 0 else None for d in entry.type.tensor_type.shape.dim]
