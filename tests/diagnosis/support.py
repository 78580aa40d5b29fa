"""A small residual network that tells three tints apart, and ways to spoil it."""

import json

import numpy as np
import onnx
from onnx import numpy_helper
from onnxruntime import quantization

from robustgate.models.preprocess import to_batch
from tests.support import COLOURS, tinted, write

NETWORK = """
    <ir_version: 8, opset_import: ["" : 17]>
    net (float[batch, 3, 16, 16] images) => (float[batch, 3] logits) {
        [stem] a = Conv <pads = [1, 1, 1, 1]> (images, stem_w, stem_b)
        [stem_relu] b = Relu(a)
        [pool] c = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (b)
        [inner] d = Conv <pads = [1, 1, 1, 1]> (c, inner_w, inner_b)
        [inner_relu] e = Relu(d)
        [outer] f = Conv(e, outer_w, outer_b)
        [sum] g = Add(f, c)
        [sum_relu] h = Relu(g)
        [last] i = Conv(h, last_w, last_b)
        [last_relu] j = Relu(i)
        [mean] k = GlobalAveragePool(j)
        [flat] l = Flatten(k)
        [head] logits = Gemm <transB = 1> (l, head_w, head_b)
    }
"""
PREPROCESS = {"size": 16, "crop": 1, "interpolation": "bilinear", "mean": 0.5, "std": 0.25}
SUITE = "canvas: 16\ncorruption: {names: [brightness, contrast], severities: [1, 2]}\n"


def network(**changes):
    """The stem finds each tint, and the other layers pass it on. A change edits one tensor."""
    rng, weights = np.random.default_rng(0), {}
    shapes = {"stem": (6, 3, 3, 3), "inner": (6, 6, 3, 3), "outer": (6, 6, 1, 1)}
    for name, shape in (shapes | {"last": (6, 6, 1, 1), "head": (3, 6, 1, 1)}).items():
        kernel = rng.normal(0, 0.004, shape)
        tints = np.vstack([np.eye(3) - 1 / 3, 1 / 3 - np.eye(3)])
        kernel[:, :, shape[2] // 2, shape[3] // 2] += (
            tints if name == "stem" else np.eye(*shape[:2])
        )
        weights[f"{name}_w"] = kernel[:, :, 0, 0] if name == "head" else kernel
        weights[f"{name}_b"] = rng.normal(0, 0.004, shape[0])
    proto = onnx.parser.parse_model(NETWORK)
    for name, values in weights.items():
        values = changes.get(name, lambda own: own)(values)
        proto.graph.initializer.append(numpy_helper.from_array(values.astype(np.float32), name))
    return proto


def jittered(seed=1, **changes):
    """Every tensor differs a little, so that a damaged one has to be searched for."""
    rng = np.random.default_rng(seed)

    def jitter(name):
        change = changes.get(name, lambda own: own)
        return lambda own: change(own) + rng.normal(0, 0.001, own.shape)

    return network(**{own.name: jitter(own.name) for own in network().graph.initializer})


def never(colour):
    """Of a kernel: what it passed on of that tint goes to the next one's channel."""

    def change(own):
        own[(colour + 1) % 3] += own[colour]
        own[colour] = 0
        return own

    return change


def node(proto, name):
    return next(own for own in proto.graph.node if own.name == name)


def anonymous(proto):
    """With every node and inner tensor renamed. Returns the nodes' new names by their old ones."""
    graph, nodes = proto.graph, {}
    names = {own.name: own.name for own in (*graph.input, *graph.output)}
    del graph.value_info[:]
    for tensor in graph.initializer:
        tensor.name = names.setdefault(tensor.name, f"t{len(names)}")
    for number, own in enumerate(graph.node):
        nodes[own.name] = own.name = f"n{number}"
        for listed in (own.input, own.output):
            listed[:] = [name and names.setdefault(name, f"t{len(names)}") for name in listed]
    return nodes


def pixels(count=12):
    rng = np.random.default_rng(2)
    return to_batch([tinted(rng, number % 3, (16, 16)) for number in range(count)])


def quantised(folder, proto=None, form="QDQ", ranges=None):
    """By ONNX Runtime. `ranges` has some tensors' greatest values, in place of calibration's."""
    batches = ({"images": (own[None] - 0.5) / 0.25} for own in pixels())

    class Reader(quantization.CalibrationDataReader):
        def get_next(self):
            return next(batches, None)

    overrides = {
        name: [{"rmin": np.float32(0), "rmax": np.float32(most)}]
        for name, most in (ranges or {}).items()
    }
    source, target = folder / "to-quantise.onnx", folder / "quantised.onnx"
    onnx.save(proto or network(), source)
    if form == "dynamic":
        quantization.quantize_dynamic(source, target, weight_type=quantization.QuantType.QUInt8)
    else:
        quantization.quantize_static(
            source,
            target,
            Reader(),
            quant_format=quantization.QuantFormat[form],
            activation_type=quantization.QuantType.QUInt8,
            per_channel=True,
            reduce_range=True,
            extra_options={"TensorQuantOverrides": overrides},
        )
    return onnx.load(target)


def coarsened(proto, *tensors):
    """These quantised tensors get steps so large that a tint rounds to nothing."""
    scales = [f"{name}_scale" for name in tensors]
    # A QLinearConv counts its bias in its input's steps.
    fused = (own for own in proto.graph.node if own.op_type == "QLinearConv")
    factors = {own.input[8]: 1 / 300 for own in fused if own.input[1] in scales}
    factors |= dict.fromkeys(scales, 300)
    for own in (own for own in proto.graph.initializer if own.name in factors):
        values = numpy_helper.to_array(own)
        changed = np.asarray(values * factors[own.name], values.dtype)
        own.CopyFrom(numpy_helper.from_array(changed, own.name))
    return proto


def save(folder, name, proto, classes=COLOURS, **preprocess):
    onnx.save(proto, folder / f"{name}.onnx")
    card = {
        "source": f"onnx:{name}.onnx",
        "classes": classes,
        "preprocess": PREPROCESS | preprocess,
    }
    return write(folder / f"{name}.yaml", json.dumps(card))
