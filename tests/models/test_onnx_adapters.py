"""ONNX files of other layouts. Each graph's logits are channel means, so its answer is known."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from PIL import Image

from robustgate.models.declarations import declare, local_files
from tests.models.support import IMAGES, exported, logits, rebuilt
from tests.support import refused, write

MEANS = IMAGES.mean(axis=(2, 3))
POOL = "y = ReduceMean<axes = [2, 3], keepdims = 0>(x)"
RED_LESS_BLUE = (
    "m = ReduceMean<axes = [2, 3], keepdims = 0>(x)"
    " w = Constant<value = float[3, 1] {2000, 0, -2000}>() z = MatMul(m, w)"
)


def card(folder, takes, gives, body, classes="r, g, b", more=""):
    header = '<ir_version: 8, opset_import: ["" : 13]>'
    graph = f"{header} g ({takes} x) => ({gives} y) {{ {body} }}"
    onnx.save(onnx.parser.parse_model(graph), folder / "m.onnx")
    preprocess = f"preprocess: {{crop: 1, interpolation: bilinear, {more}}}"
    return write(folder / "card.yaml", f"source: onnx:m.onnx\nclasses: [{classes}]\n{preprocess}")


@pytest.mark.parametrize(
    ("takes", "gives", "body"),
    [
        ("float[1, 3, 32, 32]", "float[1, 3]", POOL),
        ("float[2, 3, 32, 32]", "float[2, 3]", POOL),
        ("float[n, 32, 32, 3]", "float[n, 3]", POOL.replace("2, 3", "1, 2")),
        ("float[1, 32, 32, 3]", "float[1, 3]", POOL.replace("2, 3", "1, 2")),
        ("float[n, 3, 32, 32]", "float[n, 3, 1, 1]", "y = GlobalAveragePool(x)"),
        ("float16[n, 3, 32, 32]", "float16[n, 3]", POOL),
    ],
)
def test_every_layout_gives_the_same_logits(tmp_path, takes, gives, body):
    normalised = "mean: [0.1, 0.2, 0.3], std: [0.5, 0.25, 1/8]"
    files = exported(card(tmp_path, takes, gives, body, more=normalised))
    expected = (MEANS - [0.1, 0.2, 0.3]) * [2, 4, 8]
    assert logits(files) == pytest.approx(expected, abs=2e-3 if "16" in takes else 1e-5)
    assert np.array_equal(logits(rebuilt(files, tmp_path)), logits(files))


def test_one_channel_gets_pillows_grey_at_a_size_that_is_not_square(tmp_path):
    files = exported(
        card(
            tmp_path,
            "float[n, 8, 16, 1]",
            "float[n, 128]",
            "y = Flatten(x)",
            str(list(range(128)))[1:-1],
        )
    )
    assert files.info.preprocess.size == (8, 16)
    pixels = np.random.default_rng(0).integers(256, size=(8, 16, 3), dtype=np.uint8)
    grey = np.asarray(Image.fromarray(pixels).convert("L")).ravel()
    batch = pixels.transpose(2, 0, 1)[None].astype(np.float32) / 255
    assert 255 * logits(files, batch)[0] == pytest.approx(grey, abs=0.51)


@pytest.mark.parametrize(
    ("gives", "ending"),
    [
        ("float[n, 1]", "y = Identity(z)"),
        ("float[n, 1]", "y = Sigmoid(z)"),
        ("float[n]", "p = Sigmoid(z) y = Squeeze(p)"),
    ],
)
def test_one_output_is_the_second_class_against_the_first(tmp_path, gives, ending):
    model = card(tmp_path, "float[n, 3, 32, 32]", gives, f"{RED_LESS_BLUE} {ending}", "blue, red")
    lead = 2000 * (MEANS[:, 0] - MEANS[:, 2])
    assert np.abs(lead).max() > 17  # where a float32 sigmoid has rounded to 0 or 1
    files = exported(model)
    assert logits(files) == pytest.approx(np.stack([0 * lead, lead], axis=1), abs=1e-2)
    rebuilt(files, tmp_path)


def test_external_data_is_part_of_the_model(tmp_path):
    body = f"{POOL.replace('y', 'm')} y = Mul(m, scale)"
    model = card(tmp_path, "float[n, 3, 32, 32]", "float[n, 3]", body)
    proto = onnx.load(tmp_path / "m.onnx")
    proto.graph.initializer.append(numpy_helper.from_array(np.ones(3, np.float32), "scale"))
    onnx.save(
        proto, tmp_path / "m.onnx", save_as_external_data=True, location="m.data", size_threshold=0
    )
    first = exported(model)
    data = write(tmp_path / "m.data", np.array([1, 2, 3], np.float32).tobytes())
    second = exported(model)
    assert second.info.fingerprint != first.info.fingerprint
    assert second.info.card_sha256 != first.info.card_sha256

    write(data, b"short")
    with refused("external data of onnx:m.onnx cannot be read"):
        exported(model)
    data.unlink()
    assert logits(rebuilt(second, tmp_path)) == pytest.approx(MEANS * [1, 2, 3], abs=1e-5)
    assert local_files(str(model)) == [tmp_path / "m.onnx", data]
    with refused(f"no weights file at {data}"):
        declare(str(model))


@pytest.mark.parametrize(
    ("takes", "gives", "more", "message"),
    [
        ("int8[n, 3, 32, 32]", "float[n, 3]", "", "takes INT8"),
        ("float[n, 3, 32, 32]", "float[n, 1]", "", "has one output. List two classes"),
        ("float[n, 3, 32, 32]", "float[n, 3]", "size: 64", "takes only [32, 32]"),
        ("float[n, 1, 32, 32]", "float[n, 3]", "mean: [0.1, 0.2, 0.3]", "takes one channel"),
    ],
)
def test_a_file_that_cannot_be_adapted(tmp_path, takes, gives, more, message):
    with refused(message):
        exported(card(tmp_path, takes, gives, POOL, more=more))


def with_outputs(folder, outputs, body, classes="r, g, b", more=""):
    header = '<ir_version: 8, opset_import: ["" : 13]>'
    graph = f"{header} g (float[n, 3, 32, 32] x) => ({outputs}) {{ {POOL} {body} }}"
    onnx.save(onnx.parser.parse_model(graph), folder / "m.onnx")
    rest = f"classes: [{classes}]\npreprocess: {{crop: 1, interpolation: bilinear}}\n{more}"
    return write(folder / "card.yaml", f"source: onnx:m.onnx\n{rest}")


@pytest.mark.parametrize(
    ("outputs", "body"),
    [
        ("int64[n] best, float[n, 3] y", "best = ArgMax<axis = 1, keepdims = 0>(y)"),
        ("int64[n, 1] best, float[n, 3] y", "best = ArgMax<axis = 1>(y)"),
        ("float[n, 6] features, float[n, 3] y", "features = Concat<axis = 1>(y, y)"),
        ("float[n, 1] top, float[n, 3] y", "top = ReduceMax<axes = [1]>(y)"),
        ("float[n, 3] y, float[n, 3] chances", "chances = Softmax(y)"),
    ],
)
def test_the_only_output_that_can_be_the_scores_is_taken(tmp_path, outputs, body):
    files = exported(with_outputs(tmp_path, outputs, body))
    assert logits(files) == pytest.approx(MEANS, abs=1e-5)
    assert np.array_equal(logits(rebuilt(files, tmp_path)), logits(files))


def test_where_several_outputs_could_be_the_scores_the_card_says_which(tmp_path):
    both = tmp_path, "float[n, 3] other, float[n, 3] y", "other = Neg(y)"
    with refused("other, y", "`output: y`"):
        exported(with_outputs(*both))
    assert logits(exported(with_outputs(*both, more="output: y"))) == pytest.approx(MEANS, abs=1e-5)
    files = exported(with_outputs(*both, more="output: other"))
    assert logits(files) == pytest.approx(-MEANS, abs=1e-5)
    with refused("no output 'others'", "Did you mean 'other'?"):
        exported(with_outputs(*both, more="output: others"))


def test_a_file_that_gives_only_the_class_is_refused(tmp_path):
    only = "int64[n] best", "best = ArgMax<axis = 1, keepdims = 0>(y)"
    with refused("gives only best", "logits or probabilities"):
        exported(with_outputs(tmp_path, *only, classes="a, b"))


@pytest.mark.parametrize(("shape", "axes"), [("n, 3, 32, 32", "2, 3"), ("1, 32, 32, 3", "1, 2")])
def test_an_input_of_bytes_gets_the_photos_own(tmp_path, shape, axes):
    body = f"f = Cast<to = 1>(x) y = ReduceMax<axes = [{axes}], keepdims = 0>(f)"
    graph = tmp_path, f"uint8[{shape}]", "float[n, 3]", body
    every_byte = np.arange(258).reshape(-1, 3).clip(max=255)
    images = np.tile(every_byte[..., None, None], (1, 1, 32, 32)).astype(np.float32) / 255
    assert np.array_equal(logits(exported(card(*graph)), images), every_byte)
    with refused("own bytes", "Remove mean and std"):
        exported(card(*graph, more="mean: 0.5, std: 0.5"))


def test_blue_comes_first_before_the_mean_is_taken_off(tmp_path):
    more = "channels: bgr, mean: [0.1, 0.2, 0.3], std: [1, 1, 1]"
    files = exported(card(tmp_path, "float[n, 3, 32, 32]", "float[n, 3]", POOL, more=more))
    assert logits(files) == pytest.approx(MEANS[:, ::-1] - [0.1, 0.2, 0.3], abs=1e-5)
    assert np.array_equal(logits(rebuilt(files, tmp_path)), logits(files))
