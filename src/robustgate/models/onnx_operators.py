"""The operators of an ONNX file that decide how it must be run."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from robustgate.models.onnx_parts import read_graph

if TYPE_CHECKING:
    from onnx import NodeProto

_RANDOM = {
    *("Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike"),
    *("RandomUniform", "RandomUniformLike"),
}
_QUANTISED = re.compile("[Qq]uantize|Integer|NBits|^Q[A-Z]")  # the last as in QLinearConv and QGemm


class Operators(NamedTuple):
    may_be_random: bool  # or the draw may have no effect on the logits
    is_quantised: bool
    quantises_by_batch: bool  # as ONNX Runtime's quantize_dynamic makes it do


def read_operators(path: Path) -> Operators:
    proto = read_graph(path)
    bodies = [proto.graph, *proto.functions] if proto else []
    nodes = [node for body in bodies for node in _with_nested(body.node)]
    return Operators(
        may_be_random=any(map(_may_be_random, nodes)),
        is_quantised=any(map(is_quantising, nodes)),
        quantises_by_batch=any(node.op_type.startswith("DynamicQuantize") for node in nodes),
    )


def is_quantising(node: "NodeProto") -> bool:
    return bool(_QUANTISED.search(node.op_type))


def _may_be_random(node: "NodeProto") -> bool:
    """Dropout's third input is training_mode."""
    return node.op_type in _RANDOM or (node.op_type == "Dropout" and any(node.input[2:]))


def _with_nested(nodes: Iterable["NodeProto"]) -> Iterator["NodeProto"]:
    for node in nodes:
        yield node
        for attribute in node.attribute:
            for branch in (attribute.g, *attribute.graphs):
                yield from _with_nested(branch.node)
