"""A quantised file's activation ranges: which of them fail, and calibrating them again."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import replace
from io import StringIO
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper

from robustgate.diagnosis.alignment import Alignment, Port, in_float
from robustgate.diagnosis.explanation import Range
from robustgate.diagnosis.graphs import Graph, Tensors
from robustgate.models.onnx_operators import is_quantising
from robustgate.spec.arrays import Batch

# ONNX Runtime's ways to choose a range, and what to call each.
METHODS = {"MinMax": "min-max", "Percentile": "percentiles"}

_VALUES_PER_IMAGE = 50_000
_FEWEST_POSITIONS = 16  # that tell how far a channel's values vary
_OUTER = 0.001  # the share of values, at each end, that is left out of the span
_MOST_CLIPPED = 0.005
_FEW_LEVELS = 32  # for a channel, if the noise has taken half of those that it has when clean
_FEWEST_LEVELS = 16  # for a whole tensor
_MOST_SHOWN = 12


def has_ranges(alignment: Alignment) -> bool:
    """Whether ours has fixed ranges for its activations, and theirs works in float."""
    ours, theirs = ([own[side][0].quantiser for own in alignment.layers] for side in (0, 1))
    return any(ours) and not any(theirs)


def failing_ranges(alignment: Alignment, noisy: Batch, clean: Batch) -> list[Range]:
    """In the order of the layers. The float model says what each activation should have held."""
    layers = [own for own in alignment.layers if own.ours[0].quantiser]
    if not layers:  # it is quantised dynamically, or only its weights are
        return []
    names = [in_float(own.theirs[0]) for own in layers]
    graph = alignment.theirs.edited(own.theirs[0].read(in_float(own.theirs[0])) for own in layers)
    drawn = [
        [_by_channel(values[name]) for name in names]
        for values in graph.tensors(names, np.concatenate([noisy, clean]))
    ]
    found = (
        _range(alignment.ours, layer.ours[0], *np.split(np.array(values), [len(noisy)]))
        for layer, values in zip(layers, zip(*drawn, strict=True), strict=True)
    )
    failing = [own for own in found if own]
    worst = sorted(failing, key=lambda own: (-own.clipped * (own.fault == "clips"), own.levels))
    return [own for own in failing if own in worst[:_MOST_SHOWN]]


def _by_channel(tensor: NDArray[Any]) -> NDArray[Any]:
    """A sample of one image's values, with a row for each channel of a feature map."""
    is_map = tensor.ndim == 4 and tensor[0, 0].size >= _FEWEST_POSITIONS
    rows = tensor[0].reshape(tensor.shape[1], -1) if is_map else tensor.reshape(1, -1)
    count = min(rows.shape[1], max(_VALUES_PER_IMAGE // len(rows), _FEWEST_POSITIONS))
    return np.random.default_rng(0).choice(rows, count, replace=False, axis=1)


def _range(graph: Graph, port: Port, noisy: NDArray[Any], clean: NDArray[Any]) -> Range | None:
    """The values are by image, channel and position."""
    if not set(port.quantiser) <= graph.constants.keys():
        return None
    step, zero = (*(float(graph.value(name).item()) for name in port.quantiser), 0.0)[:2]
    integers = np.iinfo(helper.tensor_dtype_to_np_dtype(port.element))
    low, high = (integers.min - zero) * step, (integers.max - zero) * step
    clipped = float(((noisy < low - step) | (noisy > high + step)).mean())
    levels, clean_levels = (_levels(values.clip(low, high), step) for values in (noisy, clean))
    in_all = _levels(noisy.clip(low, high).reshape(len(noisy), 1, -1), step)
    is_coarse = in_all < _FEWEST_LEVELS or levels < min(_FEW_LEVELS, clean_levels / 2)
    if clipped <= _MOST_CLIPPED and not is_coarse:
        return None
    maker = graph.makers[port.tensor]
    return Range(
        tensor=maker.input[0] if maker.op_type == "QuantizeLinear" else port.tensor,
        low=low,
        high=high,
        clipped=clipped,
        levels=levels,
        clean_levels=clean_levels,
        fault="clips" if clipped > _MOST_CLIPPED else "too coarse",
    )


def _levels(values: NDArray[Any], step: float) -> int:
    """For the mean channel, since noise may flatten each and leave them as far apart as before.

    It is the median image's, since one that has much contrast would hide the others.
    """
    low, high = np.quantile(values, [_OUTER, 1 - _OUTER], axis=2)
    return round(float(np.median((high - low).mean(axis=1))) / step) + 1


def recalibrated(alignment: Alignment, floats: Graph, images: Batch, method: str) -> Graph:
    """A float graph, quantised by ONNX Runtime in the formats that our graph has.

    Only what follows the first layer's input is quantised, and the steps before it are ours again.
    """
    from onnxruntime import quantization

    port = alignment.layers[0].ours[0]
    inputs = [values[port.tensor] for values in floats.tensors([port.tensor], images)]
    shape = [floats.batch or "batch", *inputs[0].shape[1:]]
    proto = floats.to_model(helper.make_tensor_value_info(port.tensor, port.element, shape))
    batches = ({port.tensor: own} for own in inputs)

    class Reader(quantization.CalibrationDataReader):  # type: ignore[misc]
        def get_next(self) -> Tensors | None:
            return next(batches, None)

    with TemporaryDirectory(prefix="robustgate-") as folder, _quietly():
        source, target = Path(folder, "float.onnx"), Path(folder, "quantised.onnx")
        onnx.save_model(proto, source)
        quantization.quant_pre_process(source, source, skip_symbolic_shape=True)
        how = quantization.CalibrationMethod[method]
        quantization.quantize_static(
            source, target, Reader(), calibrate_method=how, **_formats(alignment)
        )
        quantised = Graph.of(onnx.load(target))
    front = alignment.ours.nodes_for([port.tensor])
    return replace(quantised.beside(alignment.ours).edited(front), input=alignment.ours.input)


def _formats(alignment: Alignment) -> dict[str, object]:
    from onnxruntime.quantization import QuantFormat, QuantType

    graph = alignment.ours
    nodes = graph.nodes_for([graph.output])
    kernels = [graph.value(name) for name in map(graph.weights, nodes) if name]
    kernels = [kernel for kernel in kernels if kernel.dtype.kind in "iu"] or [np.array([127], "i1")]
    kinds = {
        np.dtype(own.lower()): QuantType[f"Q{own}"] for own in ("Int8", "UInt8", "Int16", "UInt16")
    }
    port = next(own.ours[0] for own in alignment.layers if own.ours[0].quantiser)
    quantisers = [node for node in nodes if is_quantising(node)]
    scales = (
        name for name in graph.constants_of(quantisers) if graph.value(name).dtype.kind == "f"
    )
    is_fused = any(node.op_type.startswith(("QLinear", "QGemm")) for node in nodes)
    return {
        "quant_format": QuantFormat.QOperator if is_fused else QuantFormat.QDQ,
        "activation_type": kinds.get(
            helper.tensor_dtype_to_np_dtype(port.element), QuantType.QUInt8
        ),
        "weight_type": kinds.get(kernels[0].dtype, QuantType.QInt8),
        "per_channel": any(graph.size(name) > 1 for name in scales),
        "reduce_range": all(np.ptp(kernel.astype(int)) <= 128 for kernel in kernels),
    }


@contextmanager
def _quietly() -> Iterator[None]:
    """The quantiser prints its progress, and logs advice to the root logger."""
    logging.disable(logging.WARNING)
    try:
        with redirect_stdout(StringIO()):
            yield
    finally:
        logging.disable(logging.NOTSET)
