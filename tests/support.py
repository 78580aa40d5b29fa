"""Builders for small, real inputs."""

import re
import tarfile
from contextlib import contextmanager
from io import BytesIO

import numpy as np
import pytest
from PIL import Image

from robustgate import RobustgateError
from robustgate.results.provenance import DataSummary, Provenance
from robustgate.results.results import Results
from robustgate.results.table import Prediction, Row, table_digest, to_table
from robustgate.spec.cards import Preprocess
from robustgate.spec.conditions import Condition, FamilyPlan
from robustgate.spec.models import ModelInfo
from robustgate.storage.files import sha256_of

COLOURS = ("red", "green", "blue")

SMALL_SUITE = """
corruption: {names: [gaussian_noise, fog], severities: [1, 5]}
perturbation: {names: [translate], images: 2}
system: {decoders: [pillow, ffmpeg], resizers: [opencv-nearest]}
attack:
  names: [fgsm, pgd_linf]
  budgets: {small: {linf: 1/255}, large: {linf: 32/255}}
  steps: 5
"""


@contextmanager
def refused(*parts):
    """Expects our own error, with each of `parts` in its message."""
    with pytest.raises(RobustgateError) as caught:
        yield caught
    for part in parts:
        assert part in str(caught.value)


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def edit(path, pattern, replacement):
    text, count = re.subn(pattern, replacement, path.read_text())
    assert count, f"{pattern} is not in {path}"
    path.write_text(text)


def encode(pixels, image_format="PNG", **options):
    image = pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)
    buffer = BytesIO()
    image.save(buffer, image_format, **options)
    return buffer.getvalue()


def tinted(rng, colour, shape=(40, 48)):
    """Grey blotches in which one channel is a little stronger."""
    coarse = rng.uniform(70, 170, (4, 4, 1)) + rng.uniform(0, 10, (4, 4, 3))
    coarse[..., colour] += rng.uniform(15, 50)
    image = Image.fromarray(coarse.astype(np.uint8))
    return np.asarray(image.resize(shape[::-1], Image.Resampling.BICUBIC))


def write_photos(root, per_class, seed=0):
    rng = np.random.default_rng(seed)
    for colour, name in enumerate(COLOURS):
        for number in range(per_class):
            write(root / name / f"{number}.jpg", encode(tinted(rng, colour), "JPEG", quality=95))
    return root


def write_tar(path, files):
    """`files` maps a name in the archive to its bytes."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, "w" if path.suffix == ".tar" else "w:gz") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, BytesIO(content))
    return path


def write_colour_onnx(path, scale=1.0):
    """A real model whose answer is known: its logits are the channel means, times `scale`."""
    import onnx

    graph = f"""
        <ir_version: 10, opset_import: ["" : 18]>
        colour (float[batch, 3, 32, 32] images) => (float[batch, 3] logits)
        <float scale = {{{scale}}}>
        {{
            pooled = GlobalAveragePool(images)
            means = Flatten(pooled)
            logits = Mul(means, scale)
        }}
    """
    onnx.save(onnx.parser.parse_model(graph), path)
    return describe_model(onnx_sha256=sha256_of(path))


def describe_model(**changes):
    preprocess = Preprocess(size=32, crop=1, interpolation="bilinear", mean=[0] * 3, std=[1] * 3)
    fields = {
        "name": "classifier",
        "source": "timm:test_resnet",
        "card_sha256": "card",
        "weights": None,
        "weights_key": None,
        "weights_suffix": ".safetensors",
        "weights_sha256": "weights",
        "preprocess": preprocess,
        "classes": COLOURS,
        "onnx_sha256": "onnx",
    }
    return ModelInfo(**fields | changes)


def make_results(right, model="a", **changes):
    """Results from {condition: a 1, 0 or None (not measured) for each photo}. Every label is 0."""
    if isinstance(model, str):
        model = describe_model(source=f"timm:{model}", onnx_sha256=model)
    rows = [
        Row(f"{photo}.jpg", name, 0, Prediction([0, 1] if correct else [1, 2], 0.5))
        for name, outcomes in right.items()
        for photo, correct in enumerate(outcomes)
        if correct is not None
    ]
    return results_of(rows, model, **changes)


def results_of(rows, model=None, settings=None, **changes):
    """`settings` has the fields of any condition that needs more than its name."""
    table = to_table(rows)
    families = {}
    for name in dict.fromkeys(row.condition for row in rows):
        families.setdefault(name.split("/")[0], []).append(
            Condition(name=name, **(settings or {}).get(name, {}))
        )
    images = len({row.image for row in rows})
    fields = {
        "model": model or describe_model(),
        "sets": {},
        "data": DataSummary(
            source="photos", sha256=f"data{images}", images=images, available=images, duplicates=()
        ),
        "suite": "test",
        "only": (),
        "families": [FamilyPlan(family=name, conditions=c) for name, c in families.items()],
        "seed": 0,
        "noise_version": 1,
        "runtime": "onnx",
        "device": "cpu",
        "code": {},
        "libraries": {},
        "predictions_sha256": table_digest(table),
    }
    return Results(table, Provenance(**fields | changes))
