"""An export in which each tensor of the state dict keeps its name and its values.

The usual export folds batch norms into convolutions. In this one, weights and running statistics
can be swapped one module at a time, with no further export. ONNX Runtime folds them as it loads.
"""

import logging
import warnings
from pathlib import Path
from typing import TYPE_CHECKING

from robustgate.models.torch_model import TorchModel
from robustgate.spec.cards import Preprocess
from robustgate.storage.cache.in_use import cache_entry
from robustgate.storage.cache.writing import is_intact, with_receipt, writing_to
from robustgate.storage.files import cache_home, digest
from robustgate.versions import code_version, export_version

if TYPE_CHECKING:
    from onnx_ir import Node

logger = logging.getLogger(__name__)

BODY = "body."  # what an export puts before the names of a torch model's weights


def unfused_export(model: TorchModel, preprocess: Preprocess) -> Path:
    """It is kept in the cache."""
    versions = export_version(), code_version("diagnosis/unfused.py")
    name = f"{digest(model.sha256, preprocess.digest(), versions)}.onnx"
    path, _ = (cache_entry("onnx", own) for own in (name, f"{name}.sha256"))
    if model.checkpoint.runs_own_code or not is_intact(path):
        logger.info("Exporting %s with its modules apart", model.checkpoint.title)
        with writing_to(cache_home()), with_receipt(path) as partial:
            model.run(_export, preprocess, partial)
    return path


def _export(model: TorchModel, preprocess: Preprocess, path: Path) -> None:
    import onnx
    import torch
    from onnx_ir.passes.common import ClearMetadataAndDocStringPass, NameFixPass
    from onnxscript import optimizer

    from robustgate.models.classifier import wrap
    from robustgate.models.export import IR_VERSION, OPSET
    from robustgate.models.network import build_body

    network = wrap(build_body(model), preprocess, model.checkpoint.title)
    logging.getLogger("torch.onnx._internal.exporter._registration").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            network,
            (torch.zeros(2, 3, *preprocess.size),),
            dynamic_shapes=({0: torch.export.Dim("batch")},),
            opset_version=OPSET,
            optimize=False,
            verbose=False,
        )
    assert program is not None
    NameFixPass()(program.model)
    optimizer.fold_constants(program.model, should_fold=_may_fold)
    optimizer.remove_unused_nodes(program.model)
    ClearMetadataAndDocStringPass()(program.model)
    proto = program.model_proto
    proto.ir_version = IR_VERSION
    onnx.save_model(proto, path, format="protobuf")


def _may_fold(node: "Node") -> bool:
    """Casts, shapes and zero biases must go, or ONNX Runtime would not fold the batch norms."""
    return not any(value and str(value.name).startswith(BODY) for value in node.inputs)
