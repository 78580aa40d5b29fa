"""Giving any ONNX classifier the one interface: RGB, NCHW, float32 in [0, 1], to logits."""

from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from robustgate.errors import RobustgateError
from robustgate.models.preprocess import LUMA, grey_normalisation
from robustgate.spec.cards import Preprocess

_FLOATS = (TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.DOUBLE)
# These may follow a final sigmoid without changing what it says.
_TRAILING = {
    *("Cast", "DequantizeLinear", "Flatten", "Identity"),
    *("QuantizeLinear", "Reshape", "Squeeze", "Unsqueeze"),
}


class InputLayout(NamedTuple):
    """How a graph takes its images. A size that is dynamic is None."""

    batch: int | None
    channels: int
    height: int | None
    width: int | None
    channels_last: bool


def image_input(proto: onnx.ModelProto, origin: object) -> onnx.ValueInfoProto:
    weights = {tensor.name for tensor in proto.graph.initializer}
    inputs: list[onnx.ValueInfoProto] = [
        entry for entry in proto.graph.input if entry.name not in weights
    ]
    shapes = [_dimensions(entry) for entry in inputs]
    if (
        [len(shape) for shape in shapes] != [4]
        or inputs[0].type.tensor_type.elem_type not in _FLOATS
        or not ({shapes[0][1], shapes[0][3]} & {1, 3} or shapes[0][1] is None)
    ):
        taken = [f"{helper.printable_type(e.type)} {_dimensions(e)}" for e in inputs]
        raise RobustgateError(
            f"{origin} takes {' and '.join(taken)}. Export it with one floating-point input of "
            "shape (batch, 3, height, width) or (batch, height, width, 3), or with one channel."
        )
    return inputs[0]


def layout_of(entry: onnx.ValueInfoProto) -> InputLayout:
    batch, first, second, last = _dimensions(entry)
    if first not in (1, 3) and last in (1, 3):
        return InputLayout(batch, last, first, second, channels_last=True)
    return InputLayout(batch, first or 3, second, last, channels_last=False)


def output_count(proto: onnx.ModelProto) -> int | None:
    """How many numbers the graph gives for an image, if it says."""
    shape = _dimensions(proto.graph.output[0])
    if not shape or None in shape[1:]:
        return None
    return int(np.prod([size or 1 for size in shape[1:]]))


def adapt_input(proto: onnx.ModelProto, preprocess: Preprocess | None, origin: str) -> bool:
    """Put in front what the graph lacks; `preprocess` is None if it normalises. True if changed."""
    entry = image_input(proto, origin)
    layout, steps = layout_of(entry), _Steps("robustgate.images")
    mean, std = (preprocess.mean, preprocess.std) if preprocess else ((0.0,), (1.0,))
    if layout.channels == 1:
        mean, std = grey_normalisation(mean, std, origin)
        steps.add("Conv", np.array(LUMA, np.float32).reshape(1, 3, 1, 1))
    if set(mean) != {0} or set(std) != {1}:
        steps.add("Sub", np.array(mean, np.float32).reshape(1, -1, 1, 1))
        steps.add("Div", np.array(std, np.float32).reshape(1, -1, 1, 1))
    if layout.channels_last:
        steps.add("Transpose", perm=[0, 2, 3, 1])
    if entry.type.tensor_type.elem_type != TensorProto.FLOAT:
        steps.add("Cast", to=entry.type.tensor_type.elem_type)
    if not steps.nodes:
        return False
    steps.nodes[-1].output[0] = entry.name
    for position, node in enumerate(steps.nodes):
        proto.graph.node.insert(position, node)
    shape = [layout.batch or "batch", 3, layout.height or "height", layout.width or "width"]
    entry.CopyFrom(helper.make_tensor_value_info("robustgate.images", TensorProto.FLOAT, shape))
    return True


def adapt_output(proto: onnx.ModelProto) -> bool:
    """Make the first output a float32 row of logits for each image. True if changed."""
    output, count = proto.graph.output[0], output_count(proto)
    steps = _Steps(_before_sigmoid(proto.graph, output.name) if count == 1 else output.name)
    if count == 1 or output.type.tensor_type.elem_type != TensorProto.FLOAT:
        steps.add("Cast", to=TensorProto.FLOAT)
    if count and (count == 1 or len(_dimensions(output)) != 2):
        steps.add("Reshape", np.array([-1, count], np.int64))
    if count == 1:  # the softmax of (0, z) is (1 - sigmoid(z), sigmoid(z))
        steps.add("Mul", np.array([[0, 1]], np.float32))
    if not steps.nodes:
        return False
    steps.nodes[-1].output[0] = "robustgate.logits"
    proto.graph.node.extend(steps.nodes)
    shape = [None, 2 if count == 1 else count]
    output.CopyFrom(helper.make_tensor_value_info("robustgate.logits", TensorProto.FLOAT, shape))
    return True


def _before_sigmoid(graph: onnx.GraphProto, output: str) -> str:
    """A final sigmoid's input, which still tells photos apart where its output has rounded to 1."""
    makers = {name: node for node in graph.node for name in node.output}
    node = makers.get(output)
    while node is not None and node.op_type in _TRAILING:
        node = makers.get(node.input[0])
    return node.input[0] if node is not None and node.op_type == "Sigmoid" else output


class _Steps:
    """A chain of nodes, each of which takes the one before and at most one constant."""

    def __init__(self, start: str) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self._last = start

    def add(self, operator: str, constant: Any = None, **attributes: Any) -> None:
        inputs, self._last = [self._last], f"{self._last}.{operator}"
        if constant is not None:
            inputs.append(f"{self._last}.constant")
            value = numpy_helper.from_array(constant)
            self.nodes.append(helper.make_node("Constant", [], inputs[1:], value=value))
        self.nodes.append(helper.make_node(operator, inputs, [self._last], **attributes))


def _dimensions(entry: onnx.ValueInfoProto) -> list[int | None]:
    return [d.dim_value if d.dim_value > 0 else None for d in entry.type.tensor_type.shape.dim]
