"""What differs between two aligned graphs: the smallest parts that can be swapped, and how."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import NodeProto, TensorProto

from robustgate.diagnosis.alignment import Alignment, in_float
from robustgate.diagnosis.explanation import Cause
from robustgate.diagnosis.graphs import Graph, attributes_of, name_of
from robustgate.diagnosis.rounding import has_other_weights
from robustgate.diagnosis.unfused import BODY
from robustgate.models.onnx_operators import is_quantising
from robustgate.spec.arrays import Batch

_ROUNDING = 1e-4  # of a tensor's norm. Reordered float32 arithmetic gives about 1e-6.
_NEGLIGIBLE = 0.1  # of how far a layer departs in the end
_HALF_FLOATS = (TensorProto.FLOAT16, TensorProto.BFLOAT16)
_BOOKKEEPING = {"Cast", "DequantizeLinear", "DynamicQuantizeLinear", "Identity", "QuantizeLinear"}


@dataclass(frozen=True)
class Difference:
    name: str  # a key of the card, a torch module, or an ONNX node or tensor
    cause: Cause
    detail: str
    module: str = ""  # where it is in the torch model, as far as the names of weights tell
    is_statistics: bool = False  # a batch norm's running mean and variance
    alignment: Alignment | None = None  # None for a key
    layer: int = 0
    constants: tuple[tuple[str, str], ...] = ()  # ours and theirs; without any, the whole layer
    growth: int = 0  # the bytes that swapping it adds
    is_in_state: bool = False  # its constants are tensors of a torch model's state dict


def find_differences(
    alignment: Alignment, ours: Graph, images: Batch, *, same_weights: bool, is_torch: bool
) -> list[Difference]:
    """In the order of the layers.

    `ours` is the alignment's own graph, made to normalise as the other does. With `same_weights`,
    both were made from one torch model, so whatever differs comes from exporting or quantising it.
    With `is_torch`, both are unfused exports.
    """
    both, layers = alignment.side_by_side(ours), range(len(alignment.layers))
    ends = [(in_float(own.ours[0]), in_float(own.theirs[0])) for own in alignment.layers]
    departures = np.max(
        [
            [_departure(values[own], values[other]) for own, other in ends]
            for values in both.tensors((name for pair in ends for name in pair), images)
        ],
        axis=0,
    )
    pairs = {at: _paired_constants(alignment, at) for at in layers}
    shared = _shared([pair for own in pairs.values() for pair in own or ()])
    found: dict[object, Difference] = {}
    module = ""
    for at in layers:
        module = _module(alignment, at) or module
        changed = [pair for pair in pairs[at] or () if not _is_equal(alignment, *pair)]
        is_weights = all(
            _is_weights(alignment.ours, own) and own not in shared for own, _ in changed
        )
        if at and changed and is_weights and not same_weights and not _is_coarse(alignment, at):
            found |= {own.constants: own for own in _weights(alignment, at, changed, is_torch)}
        elif departures[at] > _ROUNDING and (changed or pairs[at] is None or not at):
            layer = Difference("", "graph", "", module, alignment=alignment, layer=at)
            found[at] = _described(layer, both, images, same_weights=same_weights)
    return list(found.values())


def count_modules(alignment: Alignment) -> int:
    """How many differences in weights there would be if every weight had changed."""
    graph, nodes = alignment.ours, alignment.ours.nodes_for([alignment.ours.output])
    weights = (name for name in graph.constants_of(nodes) if _is_weights(graph, name))
    return len({owner for owner, _ in (_owner(graph, nodes, name) for name in weights)})


def _departure(ours: NDArray[Any], theirs: NDArray[Any]) -> float:
    if np.shape(ours) != np.shape(theirs):
        return np.inf
    gap = np.linalg.norm(ours.astype(np.float64).ravel() - theirs.ravel())
    return float(np.nan_to_num(gap / (np.linalg.norm(theirs.ravel()) + 1e-12), nan=np.inf))


def _paired_constants(alignment: Alignment, at: int) -> list[tuple[str, str]] | None:
    """None unless the two layers are alike in all but the values of their constants."""
    sides = list(zip((alignment.ours, alignment.theirs), alignment.nodes(at), strict=True))
    ours, theirs = ([_signature(graph, node) for node in nodes] for graph, nodes in sides)
    if ours != theirs:
        return None
    return list(dict.fromkeys(zip(*(g.constants_of(nodes) for g, nodes in sides), strict=True)))


def _signature(graph: Graph, node: NodeProto) -> object:
    constants = [graph.constants.get(name) for name in node.input]
    shapes = [own and (own.data_type, list(own.dims)) for own in constants]
    return node.op_type, attributes_of(node), shapes


def _shared(pairs: Sequence[tuple[str, str]]) -> set[str]:
    """Our constants that stand for several of theirs, as when an exporter has merged equal ones."""
    first: dict[str, str] = {}
    return {ours for ours, theirs in pairs if first.setdefault(ours, theirs) != theirs}


def _is_equal(alignment: Alignment, ours: str, theirs: str) -> bool:
    return np.array_equal(alignment.ours.value(ours), alignment.theirs.value(theirs))


def _is_weights(graph: Graph, constant: str) -> bool:
    """A lone number, such as a clip's limit, is part of the graph unless torch has it by name."""
    is_float = graph.value(constant).dtype.kind == "f"
    return is_float and (graph.size(constant) > 1 or BODY in constant)


def _is_coarse(alignment: Alignment, at: int) -> bool:
    """Whether either graph has this layer in integers or in half precision."""
    ours, theirs = alignment.nodes(at)
    layer = alignment.layers[at]
    types = [port.element for port in (*layer.ours, *layer.theirs)]
    for graph, nodes in ((alignment.ours, ours), (alignment.theirs, theirs)):
        types += [graph.constants[name].data_type for name in graph.constants_of(nodes)]
    return any(map(is_quantising, ours + theirs)) or any(own in _HALF_FLOATS for own in types)


def _weights(
    alignment: Alignment, at: int, changed: Sequence[tuple[str, str]], is_torch: bool
) -> Iterator[Difference]:
    """One for each module's weights, and one for each batch norm's statistics."""
    graph, nodes = alignment.ours, alignment.nodes(at)[0]
    by_owner = defaultdict(list)
    for pair in changed:
        by_owner[_owner(graph, nodes, pair[0])].append(pair)
    for (owner, is_statistics), pairs in by_owner.items():
        ours = np.concatenate([graph.value(own).ravel() for own, _ in pairs])
        theirs = np.concatenate([alignment.theirs.value(own).ravel() for _, own in pairs])
        what = "running statistics" if is_statistics else "weights"
        module = _module_of(pairs[0][0])
        yield Difference(
            name=pairs[0][0] if module and not is_torch else owner,
            cause="weights",
            detail=f"its {what} differ from the baseline's by {_departure(ours, theirs):.1%}",
            module=module,
            is_statistics=is_statistics,
            alignment=alignment,
            layer=at,
            constants=tuple(pairs),
            is_in_state=is_torch and all(BODY in own for own, _ in pairs),
        )


def _owner(graph: Graph, nodes: Sequence[NodeProto], constant: str) -> tuple[str, bool]:
    """The module or else the node that has a constant, and whether that is a running statistic."""
    node = next(node for node in nodes if constant in graph.constants_of([node]))
    is_statistics = constant.endswith((".running_mean", ".running_var")) or (
        node.op_type == "BatchNormalization" and constant in node.input[3:]
    )
    return _module_of(constant) or name_of(node), is_statistics


def state_key(constant: str) -> str:
    """A constant's name in the torch model's state dict, if it came from there."""
    return re.sub(r"^(_*(baseline|twin)/)*", "", constant).removeprefix(BODY)


def _module_of(constant: str) -> str:
    key = state_key(constant)
    module = key.rpartition(".")[0] if re.fullmatch(r"[\w.]+", key) else ""
    return module or (key if BODY in constant else "")


def _module(alignment: Alignment, at: int) -> str:
    """That of the layer's kernel or matrix, or else of its other weights, such as a bias."""
    graph, nodes = alignment.theirs, alignment.nodes(at)[1]
    others = (name for name in graph.constants_of(nodes) if name.endswith((".weight", ".bias")))
    names = [*filter(None, map(graph.weights, nodes)), *others]
    return next(filter(None, map(_module_of, names)), "")


def _described(layer: Difference, both: Graph, images: Batch, *, same_weights: bool) -> Difference:
    """A whole layer, with its name and its cause."""
    alignment, at = layer.alignment, layer.layer
    assert alignment is not None
    (ours, theirs), graph = alignment.nodes(at), alignment.ours
    working = [n for n in ours if n.output[0] in graph.depths and n.op_type not in _BOOKKEEPING]
    main = next((node for node in working if graph.weights(node)), (working or ours)[0])
    growth = alignment.theirs.bytes_for(theirs) - graph.bytes_for(ours)
    layer = replace(layer, name=name_of(main), growth=growth)
    if not same_weights and has_other_weights(alignment, at):
        return replace(layer, cause="weights", detail="its weights are not the baseline's")
    if _is_coarse(alignment, at):
        where = "of" if _module(alignment, at) else "after"
        place = f" {where} {layer.module}" if layer.module else ""
        return replace(layer, cause="quantisation", detail=f"the {main.op_type}{place}")
    node, detail = _first_departure(alignment, at, both, images)
    return replace(layer, name=name_of(node), detail=detail)


def _first_departure(
    alignment: Alignment, at: int, both: Graph, images: Batch
) -> tuple[NodeProto, str]:
    """Our node that follows the last tensor on which the two layers agree, and how it differs."""
    sides = zip((alignment.ours, alignment.theirs), alignment.nodes(at), strict=True)
    ours, theirs = ([n for n in nodes if n.output[0] in graph.depths] for graph, nodes in sides)
    departures = np.max(
        [
            [[_departure(values[a.output[0]], values[b.output[0]]) for b in theirs] for a in ours]
            for values in both.tensors((node.output[0] for node in (*ours, *theirs)), images)
        ],
        axis=0,
    )
    # Rounded weights earlier in the layer must not take the blame for a far larger fault.
    agreeing = departures <= max(min(departures[-1, -1], 1) * _NEGLIGIBLE, _ROUNDING)
    a, b = max(map(tuple, np.argwhere(agreeing).tolist()), default=(-1, -1))
    own, other = ours[min(a + 1, len(ours) - 1)], theirs[min(b + 1, len(theirs) - 1)]
    if a + 1 == len(ours):
        how = f"the baseline has {other.op_type} after it"
    elif b + 1 == len(theirs):
        how = f"the baseline has no {own.op_type} there"
    elif own.op_type != other.op_type:
        how = f"it has {own.op_type} where the baseline has {other.op_type}"
    else:
        left, right = attributes_of(own), attributes_of(other)
        changed = [f"{k} {v}, not {right[k]}" for k, v in left.items() if right.get(k, v) != v]
        how = f"this {own.op_type} has {'; '.join(changed) or 'other constants or inputs'}"
    return own, f"{own.output[0]} is the first tensor that departs: {how}"
