"""Exporting a network to ONNX, and proving that the file agrees with it."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import accumulate
from pathlib import Path

import numpy as np
import onnx
import torch
from onnx_ir.passes.common import ClearMetadataAndDocStringPass
from torch import nn

from robustgate.data.sources import SAMPLE, open_source
from robustgate.errors import RobustgateError, gist
from robustgate.models.misbehaviour import (
    MisbehaviourError,
    require_finite,
    require_independent,
    require_repeatable,
)
from robustgate.models.network import full_precision
from robustgate.models.runtime import onnx_scorer
from robustgate.models.sources.onnx_files import MAX_BYTES, stamp
from robustgate.spec.arrays import Batch, Logits
from robustgate.spec.models import Checkpoint
from robustgate.storage.files import replacing

# Set by us, since onnx's defaults run ahead of what ONNX Runtime accepts.
OPSET = 18
IR_VERSION = 10

PARITY_BATCH_SIZES = (1, 3, 8)
# As a share of the logits' range. Reordered float32 arithmetic gives about 1e-6.
PARITY_TOLERANCE = 1e-3


@full_precision()
def export_onnx(network: nn.Module, photos: Batch, path: Path, checkpoint: Checkpoint) -> None:
    """Write one file with a dynamic batch. It appears only if it matches torch on `photos`.

    Those are the first of the sample photos.
    """
    title = checkpoint.title
    if sum(tensor.nbytes for tensor in network.state_dict().values()) > MAX_BYTES:
        raise RobustgateError(f"{title} has over 2 GB of weights, more than one ONNX file holds.")
    with _naming_sample_photo():  # or the exporter would fail on these, with no word of the cause
        require_independent(partial(_score, network), photos[:2], title)
    try:
        with _quiet_exporter():
            program = torch.onnx.export(
                network,
                (torch.from_numpy(photos[:2]),),  # an example of one would freeze the batch size
                input_names=["images"],
                output_names=["logits"],
                dynamic_shapes=({0: torch.export.Dim("batch")},),
                opset_version=OPSET,
                dynamo=True,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        raise RobustgateError(
            f"{title} cannot be exported to ONNX: {gist(error.__cause__ or error)}. "
            "Check that preprocess.size in its card suits it."
        ) from None
    assert program is not None
    # The metadata has this machine's paths. Without it, equal models export to equal bytes.
    ClearMetadataAndDocStringPass()(program.model)
    proto = program.model_proto
    proto.ir_version = IR_VERSION
    stamp(proto, checkpoint)
    with replacing(path) as unchecked:
        onnx.save_model(proto, unchecked, format="protobuf")
        check_parity(network, unchecked, photos, title)


def check_parity(network: nn.Module, path: Path, photos: Batch, title: str) -> None:
    score = onnx_scorer(path, "cpu")
    for size, end in zip(PARITY_BATCH_SIZES, accumulate(PARITY_BATCH_SIZES), strict=True):
        batch = photos[end - size : end]
        expected, actual = _score(network, batch), score(batch)
        with _naming_sample_photo(start=end - size):
            require_finite(expected, batch, title)
        gap = np.abs(actual - expected).max() if actual.shape == expected.shape else np.inf
        allowed = PARITY_TOLERANCE * np.ptp(expected)
        if not gap <= allowed:
            with _naming_sample_photo(start=end - size):
                require_repeatable(partial(_score, network), batch, title)
            raise RobustgateError(
                f"The ONNX export of {title} does not match torch: at batch size {len(batch)} the "
                f"logits differ by {gap:.3g}, and {allowed:.3g} is allowed. Look for layers "
                "that are random or that depend on the batch size."
            )


@torch.no_grad()
def _score(network: nn.Module, batch: Batch) -> Logits:
    logits: Logits = network(torch.tensor(batch)).numpy()
    return logits


@contextmanager
def _naming_sample_photo(start: int = 0) -> Iterator[None]:
    try:
        yield
    except MisbehaviourError as error:
        photo = open_source(SAMPLE).labelled()[start + error.row]
        raise error.on(f"the sample photo {photo.path}") from None


@contextmanager
def _quiet_exporter() -> Iterator[None]:
    """The exporter warns about torch's own internals. Parity is the test that counts."""
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logger.setLevel(level)
