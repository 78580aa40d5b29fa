"""Cutting two graphs of one architecture into layers that can stand in for each other.

Names say nothing, since every exporter and quantiser has its own. Convolutions and linear layers
are paired by their order and the sizes of their weights, and so are the nodes where branches join.
The inputs of paired nodes mean the same in both graphs, even if one has fused its batch norms and
activations or works in integers. A layer is what makes one such tensor from the earlier ones.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from itertools import pairwise
from typing import NamedTuple

from onnx import NodeProto, TensorProto, helper

from robustgate.diagnosis.graphs import Graph, inputs_of
from robustgate.errors import counted
from robustgate.spec.arrays import Batch

_JOINS = {"Add", "Concat", "Mul", "Sum"}
_LEAST_PAIRED = 0.75  # of the weighted nodes. A new head leaves more, and a deeper network fewer.


class UnmixableError(Exception):
    """Its message says why, as a clause."""


class Port(NamedTuple):
    """A tensor at which a graph can be cut, and how it stores its numbers."""

    tensor: str
    quantiser: tuple[str, ...] = ()  # the scale and the zero point, if it has integers
    element: int = TensorProto.FLOAT

    def read(self, target: str) -> NodeProto:
        """A node that gives its value in float32."""
        if self.quantiser:
            return helper.make_node("DequantizeLinear", [self.tensor, *self.quantiser], [target])
        return _cast(self.tensor, target, self.element, TensorProto.FLOAT)

    def write(self, source: str) -> NodeProto:
        """A node that makes it from float32."""
        if self.quantiser:
            return helper.make_node("QuantizeLinear", [source, *self.quantiser], [self.tensor])
        return _cast(source, self.tensor, TensorProto.FLOAT, self.element)


class Layer(NamedTuple):
    """Where it ends in each graph. A quantiser may have made several copies of that tensor."""

    ours: tuple[Port, ...]
    theirs: tuple[Port, ...]


@dataclass(frozen=True, eq=False)
class Alignment:
    ours: Graph
    theirs: Graph
    layers: Sequence[Layer]  # the first leads from the pixels to the first weighted node

    def nodes(self, at: int) -> tuple[list[NodeProto], list[NodeProto]]:
        """One layer's, in each graph."""
        ours, theirs = (
            graph.nodes_for(
                [self.layers[at][side][0].tensor],
                {port.tensor for layer in self.layers for port in layer[side]}
                | ({graph.input} if at else set()),
            )
            for side, graph in enumerate((self.ours, self.theirs))
        )
        return ours, theirs

    def mix(self, swapped: Collection[int], theirs: Graph | None = None) -> Graph:
        """Our graph, with these layers from the other one, or from an edited copy of it.

        A tensor between two float layers is no longer quantised. One that an integer layer makes
        or reads still is, as when a quantiser is told to leave those nodes out.
        """
        links = []
        for at, layer in enumerate(self.layers):
            source, targets = layer[::-1] if at in swapped else layer
            links += _linked(source[0], targets)
        first = self.layers[0].theirs[0].tensor
        if 0 not in swapped and first != self.theirs.input:  # later layers read its batch size
            links.append(helper.make_node("Identity", [first], [self.theirs.input]))
        return self.ours.beside(theirs or self.theirs).edited(links)

    def side_by_side(self, ours: Graph) -> Graph:
        """Both graphs, in which each of our layers is given the other's inputs.

        So a fault shows in its own layer alone. `in_float` names the layers' outputs.
        """
        fed = {port.tensor: f"{port.tensor}/fed" for layer in self.layers for port in layer.ours}
        nodes = []
        for node in ours.nodes_for([ours.output]):
            nodes.append(copy := NodeProto())
            copy.CopyFrom(node)
            copy.input[:] = [fed.get(name, name) for name in node.input]
        for layer in self.layers:
            nodes += _linked(
                layer.theirs[0], [p._replace(tensor=fed[p.tensor]) for p in layer.ours]
            )
            nodes.append(layer.ours[0].read(in_float(layer.ours[0])))
        return ours.beside(self.theirs).edited(nodes)


def in_float(port: Port) -> str:
    return f"{port.tensor}/float"


def align(ours: Graph, theirs: Graph, image: Batch) -> Alignment:
    """`image` is a batch of one, which both graphs are run on to compare the tensors' shapes."""
    pairs = [
        pair
        for left, right in paired_nodes(ours, theirs)
        for pair in zip(_ports(ours, left), _ports(theirs, right), strict=True)
    ]
    pairs.append((Port(ours.output), Port(theirs.output)))
    values, their_values = (
        next(graph.tensors([pair[side].tensor for pair in pairs], image))
        for side, graph in enumerate((ours, theirs))
    )
    layers: list[Layer] = []
    for own, other in pairs:
        left, right = values[own.tensor], their_values[other.tensor]
        if left.shape[1:] == right.shape[1:]:
            own = own._replace(element=helper.np_dtype_to_tensor_dtype(left.dtype))
            _add(layers, own, other._replace(element=helper.np_dtype_to_tensor_dtype(right.dtype)))
        elif not layers:
            raise UnmixableError("their first layers take inputs of different shapes")
    order = {tensor: (depth, at) for at, (tensor, depth) in enumerate(ours.depths.items())}
    layers[1:] = sorted(layers[1:], key=lambda layer: order[layer.ours[0].tensor])
    return Alignment(ours, theirs, layers)


def paired_nodes(ours: Graph, theirs: Graph) -> list[tuple[NodeProto, NodeProto]]:
    """The weighted nodes, and the joins between them where both graphs have the same."""
    skeletons = [_skeleton(graph) for graph in (ours, theirs)]
    sizes = [[size for _, size in own if size] for own in skeletons]
    blocks = SequenceMatcher(None, sizes[0], sizes[1], autojunk=False).get_matching_blocks()
    matched = [(a + step, b + step) for a, b, length in blocks for step in range(length)]
    most = max(map(len, sizes))
    if not most:
        raise UnmixableError("neither has a convolution or a linear layer to cut it at")
    if len(matched) < min(_LEAST_PAIRED * most, most - 1) or (0, 0) not in matched:
        raise UnmixableError(
            f"their architectures differ: the candidate has {counted(len(sizes[0]), 'layer')} "
            f"with weights and the baseline {len(sizes[1]):,}, and {len(matched):,} of them match"
        )
    runs, their_runs = map(_runs, skeletons)
    pairs: list[tuple[NodeProto, NodeProto]] = []
    for a, b in matched:
        shapes = [
            [(_operator(node), len(_operands(graph, node))) for node in run[1:]]
            for graph, run in ((ours, runs[a]), (theirs, their_runs[b]))
        ]
        count = len(runs[a]) if shapes[0] == shapes[1] else 1
        pairs += zip(runs[a][:count], their_runs[b][:count], strict=True)
    return pairs


def _skeleton(graph: Graph) -> list[tuple[NodeProto, int]]:
    """Weighted nodes with their sizes, and joins with 0, in an order that no exporter changes."""

    def deepest_first(node: NodeProto) -> list[str]:
        return sorted(inputs_of(node), key=lambda name: -graph.depths.get(name, -1))

    skeleton = []
    for node in graph.nodes_for([graph.output], inputs=deepest_first):
        # Operands of one depth belong to an activation or a norm that was written out.
        depths = {graph.depths[name] for name in node.input if name in graph.depths}
        if weights := graph.weights(node):
            skeleton.append((node, graph.size(weights)))
        elif _operator(node) in _JOINS and len(depths) > 1:
            skeleton.append((node, 0))
    return skeleton


def _runs(skeleton: Sequence[tuple[NodeProto, int]]) -> list[list[NodeProto]]:
    """Each weighted node, with the joins that follow it."""
    starts = [at for at, (_, size) in enumerate(skeleton) if size]
    return [[node for node, _ in skeleton[a:b]] for a, b in pairwise([*starts, len(skeleton)])]


def _operator(node: NodeProto) -> str:
    return str(node.op_type.removeprefix("QLinear"))


def _operands(graph: Graph, node: NodeProto) -> list[int]:
    """The positions of the inputs that depend on the pixels, deepest first."""
    if graph.weights(node):
        return [0]
    positions = [at for at, name in enumerate(node.input) if name in graph.depths]
    return sorted(positions, key=lambda at: -graph.depths[node.input[at]])


def _ports(graph: Graph, node: NodeProto) -> Iterator[Port]:
    for at in _operands(graph, node):
        tensor, maker = node.input[at], graph.makers[node.input[at]]
        stored: Sequence[str] = [tensor]
        if node.op_type.startswith(("QLinear", "QGemm")):
            stored = node.input[at : at + 3]
        elif maker.op_type == "DynamicQuantizeLinear" or _has_one_scale(graph, maker):
            stored = maker.input
        maker = graph.makers[stored[0]]
        if maker.op_type == "QuantizeLinear" and not graph.depths[stored[0]]:
            stored = maker.input[:1]  # quantising the image is the first layer's doing
        yield Port(stored[0], tuple(filter(None, stored[1:])))


def _has_one_scale(graph: Graph, node: NodeProto) -> bool:
    if node.op_type != "DequantizeLinear":
        return False
    return set(node.input[1:]) <= graph.constants.keys() and graph.size(node.input[1]) == 1


def _add(layers: list[Layer], ours: Port, theirs: Port) -> None:
    """A pair whose tensors already end two different layers is left out."""
    known = [at for at, own in enumerate(layers) if ours in own.ours or theirs in own.theirs]
    if not known:
        layers.append(Layer((ours,), (theirs,)))
    elif len(known) == 1:
        own = layers[known[0]]
        ports = dict.fromkeys((*own.ours, ours)), dict.fromkeys((*own.theirs, theirs))
        layers[known[0]] = Layer(*map(tuple, ports))


def _linked(source: Port, targets: Sequence[Port]) -> list[NodeProto]:
    value = in_float(source)
    writers = [port.write(value) for port in targets]
    for node in writers:
        # ONNX Runtime quantises the weights of a float node that lies right between quantised
        # tensors. The maximum of one tensor changes nothing, and is not optimised away.
        if source.quantiser and node.op_type == "Identity":
            node.op_type = "Max"
    return [source.read(value), *writers]


def _cast(source: str, target: str, before: int, after: int) -> NodeProto:
    if before == after:
        return helper.make_node("Identity", [source], [target])
    return helper.make_node("Cast", [source], [target], to=after)
