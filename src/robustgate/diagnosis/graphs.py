"""An ONNX graph as a mapping from each tensor to the node that makes it, which is easy to edit."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from pathlib import Path
from typing import Any, Self

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray
from onnx import NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper
from onnx.inliner import inline_local_functions

from robustgate.models.devices import usable_cores
from robustgate.models.onnx_adapters import image_input, layout_of
from robustgate.spec.arrays import Batch
from robustgate.spec.cards import Preprocess

PIXELS = "robustgate.pixels"  # the input of every graph here

# For the operators that have a matrix or a kernel: which of their inputs that is.
_WEIGHTS_AT = {
    **dict.fromkeys(("Conv", "ConvTranspose", "ConvInteger", "FusedConv"), 1),
    **dict.fromkeys(("Gemm", "FusedGemm", "MatMul", "MatMulInteger"), 1),
    **dict.fromkeys(("QLinearConv", "QLinearMatMul", "QGemm"), 3),
}
_TO_GREY = 3  # the weights of the convolution that is put before a model of one channel

Tensors = dict[str, NDArray[Any]]


@dataclass(frozen=True, eq=False)
class Graph:
    makers: Mapping[str, NodeProto]
    constants: Mapping[str, TensorProto]
    input: str  # the file's own, which is made from PIXELS
    output: str
    opsets: Mapping[str, int]
    ir_version: int
    batch: int | None  # where it is fixed

    @classmethod
    def of(cls, proto: onnx.ModelProto, prefix: str = "") -> Self:
        """With a `prefix` before every name, it can share a graph with another model."""
        proto = inline_local_functions(proto) if proto.functions else proto
        if prefix:
            onnx.compose.add_prefix(proto, prefix, inplace=True)
        entry = image_input(proto, "The model")
        constants = {tensor.name: tensor for tensor in proto.graph.initializer}
        nodes = [helper.make_node("Identity", [PIXELS], [entry.name])]
        for node in proto.graph.node:
            if node.op_type == "Constant" and node.attribute[0].name == "value":
                constants[node.output[0]] = node.attribute[0].t
            else:
                nodes.append(node)
        opsets = {own.domain.removesuffix("ai.onnx"): own.version for own in proto.opset_import}
        ends = entry.name, proto.graph.output[0].name
        return cls(
            _by_output(nodes), constants, *ends, opsets, proto.ir_version, layout_of(entry)[0]
        )

    def edited(
        self, nodes: Iterable[NodeProto] = (), constants: Mapping[str, TensorProto] | None = None
    ) -> Self:
        """These nodes and constants take the place of those that have their names."""
        makers = {**self.makers, **_by_output(nodes)}
        return replace(self, makers=makers, constants={**self.constants, **(constants or {})})

    def beside(self, other: "Graph") -> Self:
        """It also holds the other's nodes, which stay unused until something reads them."""
        return replace(
            self,
            makers={**other.makers, **self.makers},
            constants={**other.constants, **self.constants},
            opsets={**other.opsets, **self.opsets},
            ir_version=max(self.ir_version, other.ir_version),
            batch=self.batch or other.batch,
        )

    def nodes_for(
        self,
        tensors: Sequence[str],
        given: Collection[str] = (),
        inputs: Callable[[NodeProto], Sequence[str]] | None = None,
    ) -> list[NodeProto]:
        """The nodes that make these tensors from the `given` ones, in an order that can be run."""
        ordered, seen = [], set()
        stack = [(name, False) for name in reversed(tensors)]
        while stack:
            name, is_ready = stack.pop()
            node = self.makers.get(name)
            if node is not None and is_ready:
                ordered.append(node)
            elif node is not None and node.output[0] not in seen:
                seen.add(node.output[0])
                needed = [own for own in (inputs or inputs_of)(node) if own not in given]
                stack += [(name, True), *((own, False) for own in reversed(needed))]
        return ordered

    @cached_property
    def depths(self) -> dict[str, int]:
        """For each tensor that depends on the pixels: the most weighted nodes on a path to it."""
        depths = {PIXELS: 0}
        for node in self.nodes_for([self.output]):
            known = [depths[name] for name in inputs_of(node) if name in depths]
            if known and node.op_type not in ("Shape", "Size"):
                is_weighted = self._weights(node, depths) is not None
                # The others are a range that was found at run time, which joins no branch.
                outputs = node.output[: 1 if node.op_type == "DynamicQuantizeLinear" else None]
                depths |= dict.fromkeys(outputs, max(known) + is_weighted)
        return depths

    def weights(self, node: NodeProto) -> str | None:
        """The constant that holds a convolution's kernel, or a linear layer's matrix."""
        return self._weights(node, self.depths)

    def _weights(self, node: NodeProto, depths: Collection[str]) -> str | None:
        at = _WEIGHTS_AT.get(node.op_type)
        if at is None or node.input[at] in depths or node.input[0] not in depths:
            return None
        sources = self.constants_of(self.nodes_for([node.input[at]], depths)) or [node.input[at]]
        largest = max(
            (name for name in sources if name in self.constants), key=self.size, default=""
        )
        return largest if largest and self.size(largest) > _TO_GREY else None

    def constants_of(self, nodes: Iterable[NodeProto]) -> list[str]:
        return [name for node in nodes for name in inputs_of(node) if name in self.constants]

    def size(self, constant: str) -> int:
        return prod(self.constants[constant].dims)

    @property
    def bytes(self) -> int:
        """About the size of its file."""
        nodes = self.nodes_for([self.output])
        return sum(node.ByteSize() for node in nodes) + self.bytes_for(nodes)

    def bytes_for(self, nodes: Iterable[NodeProto]) -> int:
        return sum(self.constants[name].ByteSize() for name in set(self.constants_of(nodes)))

    def value(self, constant: str) -> NDArray[Any]:
        return numpy_helper.to_array(self.constants[constant])

    def renormalised(self, inside: Preprocess, wanted: Preprocess) -> Self:
        """A graph that normalises as `inside` says, made to normalise as `wanted` says.

        Steps in front undo its own, which may have been fused or quantised beyond finding.
        """
        (old_mean, old_std), (mean, std) = (
            [np.resize(values, 3) for values in (own.mean, own.std)] for own in (inside, wanted)
        )
        order = np.arange(3)[:: 1 if inside.channels == wanted.channels else -1]
        flip = slice(None, None, -1 if inside.channels == "bgr" else 1)
        scale, shift = (old_std / std)[flip], (old_mean - mean * old_std / std)[flip]
        if order[0] == 0 and (scale == 1).all() and np.allclose(shift, 0, atol=1e-12):
            return self
        names = [
            f"{self.input}/{step}" for step in ("order", "scale", "shift", "ordered", "scaled")
        ]
        values = [order, *(own.astype(np.float32).reshape(1, 3, 1, 1) for own in (scale, shift))]
        nodes = [
            helper.make_node("Gather", [PIXELS, names[0]], [names[3]], axis=1),
            helper.make_node("Mul", [names[3], names[1]], [names[4]]),
            helper.make_node("Add", [names[4], names[2]], [self.input]),
        ]
        return self.edited(
            nodes, dict(zip(names, map(numpy_helper.from_array, values), strict=False))
        )

    def pixels(self, size: tuple[int, int]) -> ValueInfoProto:
        shape: list[int | str] = [self.batch or "batch", 3, *size]
        return helper.make_tensor_value_info(PIXELS, TensorProto.FLOAT, shape)

    def to_model(self, entry: ValueInfoProto, outputs: Sequence[str] = ()) -> onnx.ModelProto:
        """Only what the outputs need, starting from the tensor that `entry` describes."""
        nodes = self.nodes_for(outputs or [self.output], [entry.name])
        ends = [ValueInfoProto(name=name) for name in outputs] or [
            helper.make_tensor_value_info(self.output, TensorProto.FLOAT, [None, None])
        ]
        domains = {"", *(node.domain for node in nodes)}
        proto = helper.make_model(
            helper.make_graph(nodes, "hybrid", [entry], ends),
            opset_imports=[helper.make_opsetid(*o) for o in self.opsets.items() if o[0] in domains],
            ir_version=max(self.ir_version, 4),  # before that, each constant was an input too
        )
        for name in dict.fromkeys(self.constants_of(nodes)):
            constant = proto.graph.initializer.add()
            constant.CopyFrom(self.constants[name])
            constant.name = name
        return proto

    def tensors(self, names: Iterable[str], images: Batch) -> Iterator[Tensors]:
        """These tensors' values for one image after another, computed just as the nodes say."""
        wanted = list(dict.fromkeys(names))
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.intra_op_num_threads, options.log_severity_level = usable_cores(), 4
        options.add_session_config_entry("session.force_spinning_stop", "1")
        proto = self.to_model(self.pixels((images.shape[2], images.shape[3])), wanted)
        session = onnxruntime.InferenceSession(
            proto.SerializeToString(), options, providers=["CPUExecutionProvider"]
        )
        for image in images:
            batch = np.repeat(image[None], self.batch or 1, axis=0)
            yield dict(zip(wanted, session.run(wanted, {PIXELS: batch}), strict=True))


def read_graphs(paths: Mapping[str, Path]) -> list[Graph]:
    """By the prefix that each is to have. All are brought to the newest opset among them."""
    protos = [onnx.load(path, format="protobuf") for path in paths.values()]
    newest = max(map(_opset, protos))
    protos = [
        proto if _opset(proto) == newest else onnx.version_converter.convert_version(proto, newest)
        for proto in protos
    ]
    taken = [name for node in protos[0].graph.node for name in (node.name, *node.output)]
    graphs = []
    for prefix, proto in zip(paths, protos, strict=True):
        while prefix and any(name.startswith(prefix) for name in taken):  # as in a repaired file
            prefix = f"_{prefix}"
        graphs.append(Graph.of(proto, prefix))
    return graphs


def inputs_of(node: NodeProto) -> list[str]:
    """With those that the branches of an If or the body of a Loop read."""
    inner = (own for attribute in node.attribute for own in attribute.g.node)
    return [*node.input, *(name for own in inner for name in inputs_of(own))]


def attributes_of(node: NodeProto) -> dict[str, Any]:
    return {own.name: helper.get_attribute_value(own) for own in node.attribute}


def name_of(node: NodeProto) -> str:
    return str(node.name or node.output[0])


def is_runtime_error(error: BaseException) -> bool:
    """ONNX Runtime's errors share no base class."""
    return type(error).__module__.startswith("onnxruntime")


def _opset(proto: onnx.ModelProto) -> int:
    return max(int(own.version) for own in proto.opset_import if own.domain in ("", "ai.onnx"))


def _by_output(nodes: Iterable[NodeProto]) -> dict[str, NodeProto]:
    return {name: node for node in nodes for name in node.output if name}
