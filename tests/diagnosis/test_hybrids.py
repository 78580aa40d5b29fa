import itertools

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper
from onnxruntime.transformers.float16 import convert_float_to_float16

from robustgate.diagnosis.hybrids import plan_hybrids
from robustgate.diagnosis.quantisation import failing_ranges
from robustgate.models.model import load_model
from robustgate.models.runtime import onnx_scorer
from tests.diagnosis.support import (
    anonymous,
    jittered,
    network,
    never,
    node,
    pixels,
    quantised,
    save,
)
from tests.project.support import write_model


@pytest.fixture
def mix(tmp_path):
    def plan(proto, baseline=None, **preprocess):
        cards = (
            save(tmp_path, "new", proto, **preprocess),
            save(tmp_path, "old", baseline or network()),
        )
        return plan_hybrids(*(load_model(str(card)) for card in cards), pixels(4))

    return plan


def logits(model):
    return onnx_scorer(model.onnx, "cpu")(pixels())


def assert_spans_the_two(hybrids, folder):
    assert hybrids.unmixable is None
    assert not np.allclose(logits(hybrids.candidate), logits(hybrids.baseline), atol=1e-5)
    for swaps, model in (((), hybrids.candidate), (hybrids.differences, hybrids.baseline)):
        assert logits(hybrids.build(swaps, folder)) == pytest.approx(logits(model), abs=1e-5)


@pytest.mark.parametrize("form", ["QDQ", "QOperator", "dynamic"])
def test_every_layer_of_a_renamed_int8_file_can_be_put_back_in_float(form, mix, tmp_path):
    anonymous(proto := quantised(tmp_path, form=form))
    hybrids = mix(proto)
    assert hybrids.unmixable is None
    assert {own.cause for own in hybrids.differences} == {"quantisation"}
    assert len(hybrids.differences) == (5 if form == "dynamic" else 6)
    assert_spans_the_two(hybrids, tmp_path)
    for one in hybrids.differences:
        mixed = logits(hybrids.build([one], tmp_path))
        assert mixed == pytest.approx(logits(hybrids.baseline), abs=0.1)


@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
def test_onnx_runtime_does_not_quantise_a_lone_float_layer_again(form, mix, tmp_path):
    hybrids = mix(quantised(tmp_path, form=form))
    (inner,) = (own for own in hybrids.differences if own.name.startswith("inner"))
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(tmp_path / "optimised.onnx")
    hybrid = hybrids.build([inner], tmp_path).onnx
    onnxruntime.InferenceSession(hybrid, options, providers=["CPUExecutionProvider"])
    operators = [own.op_type for own in onnx.load(options.optimized_model_filepath).graph.node]
    assert operators.count("QLinearConv") == 3


def test_noise_that_flattens_each_channel_makes_its_range_too_coarse(mix, tmp_path):
    (alignment,) = mix(quantised(tmp_path)).alignments
    grain = np.random.default_rng(0).normal(0, 1, (4, 3, 16, 16)).astype(np.float32)
    tints = pixels(4).mean(axis=(2, 3), keepdims=True)
    clean, flat = tints + grain / 20, tints + grain / 2000
    coarse = [own for own in failing_ranges(alignment, flat, clean) if own.fault == "too coarse"]
    assert coarse
    assert all(own.levels < own.clean_levels / 2 for own in coarse)
    assert "too coarse" not in [own.fault for own in failing_ranges(alignment, clean, clean)]


def test_float16_is_a_kind_of_quantisation(mix, tmp_path):
    hybrids = mix(convert_float_to_float16(network(), keep_io_types=True))
    assert {own.cause for own in hybrids.differences} == {"quantisation"}
    assert logits(hybrids.build(hybrids.differences, tmp_path)) == pytest.approx(
        logits(hybrids.baseline), abs=2e-3
    )


def test_two_int8_files_differ_only_around_the_range_that_changed(mix, tmp_path):
    hybrids = mix(quantised(tmp_path, ranges={"e": 40}), quantised(tmp_path))
    assert [own.name for own in hybrids.differences] == ["inner", "outer"]
    assert_spans_the_two(hybrids, tmp_path)


def coarse(folder, proto, form):
    if form == "float16":
        return convert_float_to_float16(proto, keep_io_types=True)
    return quantised(folder, proto, form)


OTHER_WEIGHTS = {
    "a dead channel": {"last_w": never(2)},
    "a negated kernel": {"last_w": lambda own: -own},
    "two channels exchanged": {"last_w": lambda own: own[[1, 0, 2, 3, 4, 5]]},
    "a convolution's bias": {"last_b": lambda own: own + 0.3 * np.eye(6)[0]},
    "the head's bias": {"head_b": lambda own: own - [0, 0, 0.3]},
}


@pytest.mark.parametrize("form", ["QDQ", "QOperator", "dynamic", "float16"])
@pytest.mark.parametrize("change", OTHER_WEIGHTS)
def test_other_weights_under_the_quantisation_are_told_from_it(change, form, mix, tmp_path):
    hybrids = mix(coarse(tmp_path, network(**OTHER_WEIGHTS[change]), form))
    (tensor,) = OTHER_WEIGHTS[change]
    assert [own.name[:4] for own in hybrids.differences if own.cause == "weights"] == [tensor[:4]]


def test_a_float_files_other_weights_are_told_from_its_baselines_quantisation(mix, tmp_path):
    hybrids = mix(network(**OTHER_WEIGHTS["the head's bias"]), quantised(tmp_path))
    assert [own.name for own in hybrids.differences if own.cause == "weights"] == ["head"]


def test_a_file_that_is_only_renamed_and_of_another_opset_has_no_difference(mix):
    anonymous(proto := onnx.version_converter.convert_version(network(), 19))
    sum_ = next(own for own in proto.graph.node if own.op_type == "Add")
    sum_.input[:] = reversed(sum_.input)
    hybrids = mix(proto)
    assert (hybrids.differences, hybrids.unmixable) == ((), None)


def test_a_file_of_one_batch_size_can_be_mixed(mix, tmp_path):
    proto = jittered()
    for entry in (*proto.graph.input, *proto.graph.output):
        entry.type.tensor_type.shape.dim[0].dim_value = 1
    assert_spans_the_two(mix(proto), tmp_path)


def test_a_fault_of_the_graph_is_named_by_its_own_node_and_spoils_no_later_layer(mix, tmp_path):
    node(proto := network(), "pool").op_type = "AveragePool"
    hybrids = mix(proto)
    ((name, cause, detail),) = [(own.name, own.cause, own.detail) for own in hybrids.differences]
    assert (name, cause) == ("pool", "graph")
    assert detail.startswith("c is the first tensor that departs")
    assert "AveragePool where the baseline has MaxPool" in detail
    assert_spans_the_two(hybrids, tmp_path)


def test_a_lost_skip_connection_is_found(mix, tmp_path):
    node(proto := network(), "sum").CopyFrom(helper.make_node("Identity", ["f"], ["g"], "sum"))
    hybrids = mix(proto)
    assert [own.cause for own in hybrids.differences] == ["graph"]
    assert_spans_the_two(hybrids, tmp_path)


def test_each_choice_of_keys_gives_the_model_of_that_card(mix, tmp_path):
    wrong = {"mean": [0.1, 0.4, 0.7], "std": [0.2, 0.5, 0.9], "channels": "bgr"}
    hybrids = mix(network(), **wrong)
    assert [own.name for own in hybrids.differences] == list(wrong)
    for count in range(4):
        for swaps in itertools.combinations(hybrids.differences, count):
            rest = {key: wrong[key] for key in wrong.keys() - {own.name for own in swaps}}
            rest = {"mean": [0.5] * 3, "std": [0.25] * 3} | rest
            expected = logits(load_model(str(save(tmp_path, "card", network(), **rest))))
            assert logits(hybrids.build(swaps, tmp_path)) == pytest.approx(expected, abs=1e-5)


def test_networks_without_weights_say_why_they_cannot_be_mixed(tmp_path):
    models = (load_model(str(write_model(tmp_path, n, blue))) for n, blue in (("a", 0), ("b", -1)))
    assert "neither has a convolution" in plan_hybrids(*models, pixels()).unmixable
