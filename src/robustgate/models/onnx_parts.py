"""The files that make up an ONNX model: its graph, and any external data."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from robustgate.errors import RobustgateError

if TYPE_CHECKING:
    import onnx

# In the name of a tensor's type, or of an operator.
_COARSE = re.compile(r"INT[248]$|FLOAT[48]E|BFLOAT16|Quantize|QLinear|Integer|NBits|^Round$")


def read_graph(path: Path) -> "onnx.ModelProto | None":
    """Without its external data. None if the file is not ONNX."""
    import onnx
    from google.protobuf.message import DecodeError

    try:
        proto = onnx.load(path, format="protobuf", load_external_data=False)
    except DecodeError:
        return None
    return proto if proto.graph.output else None


def data_files(path: Path, root: Path = Path()) -> list[Path]:
    """The files that the graph at `path` keeps weights in, whether or not they exist."""
    proto = read_graph(root / path) if (root / path).is_file() else None
    return [path.parent / name for name in data_names(proto, str(path))] if proto else []


def data_names(proto: "onnx.ModelProto", origin: str) -> list[str]:
    entries = (entry for tensor in _tensors(proto.graph) for entry in tensor.external_data)
    names = sorted({entry.value for entry in entries if entry.key == "location"})
    for name in names:
        if Path(name).is_absolute() or ".." in Path(name).parts:
            raise RobustgateError(
                f"{origin} keeps weights in {name}, outside its own folder, which ONNX does not "
                "allow. Export it again."
            )
    return names


def is_quantised(path: Path) -> bool:
    """Whether it keeps weights or activations more coarsely than float16 does."""
    from onnx import TensorProto

    proto = read_graph(path)
    assert proto is not None
    types = {TensorProto.DataType.Name(tensor.data_type) for tensor in _tensors(proto.graph)}
    return any(map(_COARSE.search, [*types, *(node.op_type for node in proto.graph.node)]))


def _tensors(graph: "onnx.GraphProto") -> Iterator["onnx.TensorProto"]:
    yield from graph.initializer
    for attribute in (attribute for node in graph.node for attribute in node.attribute):
        yield from (attribute.t, *attribute.tensors)
        for inner in (attribute.g, *attribute.graphs):
            yield from _tensors(inner)
