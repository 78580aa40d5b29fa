"""Giving any ONNX classifier the one interface: RGB, NCHW, float32 in [0, 1], to logits."""

from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from robustgate.errors import RobustgateError, listing, suggest
from robustgate.models.preprocess import LUMA, grey_normalisation
from robustgate.spec.cards import Preprocess

LOGITS = "robustgate.logits"  # the output of a graph whose own had to be adapted

_FLOATS = (TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.DOUBLE)
# These may follow a final sigmoid without changing what it says.
_TRAILING = {
    *("Cast", "DequantizeLinear", "Flatten", "Identity"),
    *("QuantizeLinear", "Reshape", "Squeeze", "Unsqueeze"),
}

_ACTIVATIONS = {"Softmax", "LogSoftmax", "Sigmoid"}


class AmbiguousOutputError(RobustgateError):
    """Several outputs could be the scores, and the card names none."""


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
        or inputs[0].type.tensor_type.elem_type not in (*_FLOATS, TensorProto.UINT8)
        or not ({shapes[0][1], shapes[0][3]} & {1, 3} or shapes[0][1] is None)
    ):
        taken = [f"{helper.printable_type(e.type)} {_dimensions(e)}" for e in inputs]
        raise RobustgateError(
            f"{origin} takes {' and '.join(taken)}. Export it with one floating-point or uint8 "
            "input of shape (batch, 3, height, width) or (batch, height, width, 3), or with one "
            "channel."
        )
    return inputs[0]


def layout_of(entry: onnx.ValueInfoProto) -> InputLayout:
    batch, first, second, last = _dimensions(entry)
    if first not in (1, 3) and last in (1, 3):
        return InputLayout(batch, last, first, second, channels_last=True)
    return InputLayout(batch, first or 3, second, last, channels_last=False)


def output_count(output: onnx.ValueInfoProto) -> int | None:
    """How many numbers it has for an image, if the graph says."""
    shape = _dimensions(output)
    if not shape or None in shape[1:]:
        return None
    return int(np.prod([size or 1 for size in shape[1:]]))


def named_output(proto: onnx.ModelProto, name: str, origin: str) -> onnx.ValueInfoProto:
    outputs: dict[str, onnx.ValueInfoProto] = {output.name: output for output in proto.graph.output}
    if name not in outputs:
        raise RobustgateError(f"{origin} has no output '{name}'. {suggest(name, outputs)}")
    return outputs[name]


def scores_output(proto: onnx.ModelProto, classes: int, origin: str) -> onnx.ValueInfoProto:
    """The only output that can have the scores. Logits and their own softmax count as one."""
    graph = proto.graph
    outputs: list[onnx.ValueInfoProto] = [o for o in graph.output if _may_be_scores(graph, o)]
    if not outputs:
        raise RobustgateError(
            f"{origin} gives only {listing([output.name for output in graph.output])}, with no "
            "score for each class. Export it with its logits or probabilities as an output."
        )
    widths = (None, classes, 1 if classes == 2 else classes)
    fitting = [output for output in outputs if output_count(output) in widths] or outputs[:1]
    sources = {_made_from(graph, o.name, _TRAILING | _ACTIVATIONS) for o in fitting}
    if len(sources) > 1:
        raise AmbiguousOutputError(
            f"{origin} has several outputs that could be the scores: "
            f"{listing([output.name for output in fitting])}. Say which in its card, such as "
            f"`output: {fitting[-1].name}`."
        )
    return fitting[0]


def _may_be_scores(graph: onnx.GraphProto, output: onnx.ValueInfoProto) -> bool:
    """A quantised file may give its scores as bytes. Wider integers are the indices of classes."""
    kind = output.type.tensor_type.elem_type
    if kind in (TensorProto.UINT8, TensorProto.INT8):
        return output_count(output) != 1 or _before_sigmoid(graph, output.name) != output.name
    return kind in _FLOATS


def adapt_input(proto: onnx.ModelProto, preprocess: Preprocess | None, origin: str) -> bool:
    """Put in front what the graph lacks; `preprocess` is None if it normalises. True if changed."""
    entry = image_input(proto, origin)
    layout, steps = layout_of(entry), _Steps("robustgate.images")
    mean, std = (preprocess.mean, preprocess.std) if preprocess else ((0.0,), (1.0,))
    if layout.channels == 1:
        mean, std = grey_normalisation(mean, std, origin)
        steps.add("Conv", np.array(LUMA, np.float32).reshape(1, 3, 1, 1))
    elif preprocess and preprocess.channels == "bgr":
        steps.add("Gather", np.array([2, 1, 0], np.int64), axis=1)
    if entry.type.tensor_type.elem_type == TensorProto.UINT8:
        if set(mean) != {0} or set(std) != {1}:
            raise RobustgateError(
                f"{origin} takes a photo's own bytes, so it normalises them itself. Remove mean "
                "and std from its card."
            )
        steps.add("Mul", np.array(255, np.float32))
        steps.add("Add", np.array(0.5, np.float32))  # the cast then rounds to the nearest
    elif set(mean) != {0} or set(std) != {1}:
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


def adapt_output(proto: onnx.ModelProto, name: str | None) -> bool:
    """Make the first output a float32 row of logits for each image. True if changed.

    `name` is that of the output with the scores, if that is not the first already.
    """
    if name:
        for position in reversed(range(len(proto.graph.output))):
            if proto.graph.output[position].name != name:
                del proto.graph.output[position]
    output = proto.graph.output[0]
    count = output_count(output)
    steps = _Steps(_before_sigmoid(proto.graph, output.name) if count == 1 else output.name)
    if count == 1 or output.type.tensor_type.elem_type != TensorProto.FLOAT:
        steps.add("Cast", to=TensorProto.FLOAT)
    if count and (count == 1 or len(_dimensions(output)) != 2):
        steps.add("Reshape", np.array([-1, count], np.int64))
    if count == 1:  # the softmax of (0, z) is (1 - sigmoid(z), sigmoid(z))
        steps.add("Mul", np.array([[0, 1]], np.float32))
    if not steps.nodes:
        return bool(name)
    steps.nodes[-1].output[0] = LOGITS
    proto.graph.node.extend(steps.nodes)
    shape = [None, 2 if count == 1 else count]
    output.CopyFrom(helper.make_tensor_value_info(LOGITS, TensorProto.FLOAT, shape))
    return True


def _before_sigmoid(graph: onnx.GraphProto, output: str) -> str:
    """A final sigmoid's input, which still tells photos apart where its output has rounded to 1."""
    last = _made_from(graph, output, _TRAILING)
    before = _made_from(graph, last, {"Sigmoid"})
    return output if before == last else before


def _made_from(graph: onnx.GraphProto, tensor: str, operators: set[str]) -> str:
    """The earliest tensor that leads to this one through these operators alone."""
    makers = {name: node for node in graph.node for name in node.output}
    while tensor in makers and makers[tensor].op_type in operators:
        tensor = makers[tensor].input[0]
    return tensor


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
