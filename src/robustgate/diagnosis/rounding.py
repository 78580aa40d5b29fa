"""Whether a quantised layer has other weights than its counterpart, or only rounds them."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from onnx import NodeProto

from robustgate.diagnosis.alignment import Alignment
from robustgate.diagnosis.graphs import Graph, attributes_of

_BIAS_AT = {"Conv": 2, "ConvTranspose": 2, "Gemm": 2, "QGemm": 6, "QLinearConv": 8}
# Shares of a tensor's largest value. Some quantisers correct a bias for the kernel's rounding.
_KERNEL_SLACK, _BIAS_SLACK = 0.01, 0.1


class Rounded(NamedTuple):
    values: NDArray[Any]  # in float
    step: float  # the coarsest that they were rounded to


def has_other_weights(alignment: Alignment, at: int) -> bool:
    """By its kernel and its bias. False where that cannot be told."""
    sides = list(zip((alignment.ours, alignment.theirs), alignment.nodes(at), strict=True))
    if len({sum(n.op_type == "BatchNormalization" for n in nodes) for _, nodes in sides}) > 1:
        return False  # one has folded a batch norm into them
    (kernel, bias), (their_kernel, their_bias) = (_parameters(*side) for side in sides)
    if not (kernel and their_kernel):
        return False
    if _differ(kernel, their_kernel, _KERNEL_SLACK):
        return True
    if not (bias and their_bias):
        return False
    # A bias may be off by as much as the kernel's allowed errors add up to, for inputs near 1.
    each = kernel.step + their_kernel.step + _KERNEL_SLACK * np.abs(their_kernel.values).max()
    allowed = bias.step + each * math.sqrt(kernel.values.size / bias.values.size)
    return _differ(bias._replace(step=allowed), their_bias, _BIAS_SLACK)


def _differ(ours: Rounded, theirs: Rounded, slack: float) -> bool:
    own, other = np.squeeze(ours.values), np.squeeze(theirs.values)
    if own.size != other.size:
        return False
    layouts = [(one, other) for one in (own, own.T) if one.shape == other.shape]
    pairs = layouts or [(np.sort(own, axis=None), np.sort(other, axis=None))]
    gap = min(np.abs(left - right).max() for left, right in pairs)
    return bool(gap > ours.step + theirs.step + slack * np.abs(other).max())


def _parameters(graph: Graph, nodes: Sequence[NodeProto]) -> tuple[Rounded | None, Rounded | None]:
    """The kernel and the bias of a layer that has one convolution or linear layer."""
    weighted = [(node, kernel) for node in nodes if (kernel := graph.weights(node))]
    if len(weighted) != 1:
        return None, None
    ((node, kernel),) = weighted
    operands = node.input[_BIAS_AT.get(node.op_type, len(node.input)) :][:1] or [
        name for own in nodes if own.op_type == "Add" for name in own.input
    ]
    fixed = [name for name in operands if name and name not in graph.depths]
    sources = graph.constants_of(graph.nodes_for(fixed)) or fixed
    has_bias = len(fixed) == 1 and sources[0] in graph.constants
    return _in_float(graph, nodes, kernel), _in_float(
        graph, nodes, sources[0]
    ) if has_bias else None


def _in_float(graph: Graph, nodes: Sequence[NodeProto], constant: str) -> Rounded | None:
    values = graph.value(constant)
    node = next(node for node in nodes if constant in node.input)
    if values.dtype.kind == "f":  # a file may also quantise its weights as it runs
        quantiser = node.input[1:2] if node.op_type == "QuantizeLinear" else []
        steps = [graph.value(name).max() for name in quantiser if name in graph.constants]
        return Rounded(values.astype(np.float32), float(max(steps, default=0)))
    scales, zeros = _quantiser(graph, nodes, node, constant)
    if not scales or not {*scales, *zeros} <= graph.constants.keys():
        return None
    scale = np.prod(np.broadcast_arrays(*(np.squeeze(graph.value(n)) for n in scales)), axis=0)
    by_row = node.op_type.endswith(("Conv", "ConvInteger")) or attributes_of(node).get("transB")
    axis = attributes_of(node).get("axis", 0 if by_row else 1) if values.ndim > 1 else 0
    if scale.ndim > 1 or scale.size not in (1, values.shape[axis]):
        return None  # it is quantised in blocks
    levels = np.moveaxis(values, axis, -1).astype(np.float32) - sum(map(graph.value, zeros))
    # A channel of zeros has a scale of 1, which rounds nothing.
    step = np.where(levels != 0, scale, 0).max() if scale.size > 1 else scale
    return Rounded(np.moveaxis(levels * scale, -1, axis), float(step))


def _quantiser(
    graph: Graph, nodes: Sequence[NodeProto], node: NodeProto, constant: str
) -> tuple[list[str], list[str]]:
    """The factors of the scale of integers that `node` reads, and their zero point, if any."""
    at = list(node.input).index(constant)
    if node.op_type.endswith("Integer"):  # their scale multiplies the one that is found at run time
        found = {own.output[1] for own in nodes if own.op_type == "DynamicQuantizeLinear"}
        products = [own for own in nodes if own.op_type == "Mul" and found & set(own.input)]
        return graph.constants_of(products)[:1], list(filter(None, node.input[3:]))
    if at == _BIAS_AT.get(node.op_type):
        return [node.input[1], node.input[4]], []
    return node.input[at + 1 : at + 2], list(filter(None, node.input[at + 2 : at + 3]))
