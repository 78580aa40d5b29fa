"""The DVC stages that pull and export a model."""

import logging
import shutil
from pathlib import Path

from robustgate.models.checkpoints import pull_checkpoint
from robustgate.models.declarations import declare
from robustgate.models.model import Model, export_model
from robustgate.models.onnx_parts import data_files
from robustgate.models.torch_model import TorchModel
from robustgate.project import layout
from robustgate.project.layout import NO_BASELINE, REPRO, Role
from robustgate.project.planning import ModelPart, read_params
from robustgate.project.revision.baselines import declare_baseline
from robustgate.spec.models import Checkpoint, ModelInfo
from robustgate.storage.files import cache_home, replacing

logger = logging.getLogger(__name__)


def checkpoint(role: Role) -> None:
    folder = layout.output(role, "checkpoint")
    part = ModelPart.read(layout.plan_file(role), REPRO)
    if part.card_sha256 is None:
        layout.mark_absent(folder, NO_BASELINE)
        return
    params = read_params()
    declared = declare(params.model)
    if role == "baseline" and params.baseline:
        declared = declare_baseline(params.baseline, declared)
    pulled, torch_model, onnx = pull_checkpoint(part.require(declared), cache_home())
    if declared.label and pulled.twin:
        pulled = pulled.model_copy(update={"twin": _with_code_in(folder / "code", pulled.twin)})
    files = torch_model and torch_model.weights, onnx
    for source, copy in zip(files, _pulled_files(role, pulled), strict=True):
        if isinstance(source, Path) and isinstance(copy, Path):
            _copy(source, copy)
    if onnx is not None:
        for data in data_files(onnx):
            _copy(data, folder / "onnx" / data.relative_to(onnx.parent))
    pulled.write(folder / "checkpoint.json")
    logger.info("%s: weights %s", pulled.title, pulled.weights_sha256)


def export(role: Role) -> None:
    source, folder = layout.output(role, "checkpoint"), layout.output(role, "export")
    if layout.is_absent(source):
        layout.mark_absent(folder, NO_BASELINE)
        return
    pulled = Checkpoint.read(source / "checkpoint.json", REPRO)
    onnx = _pulled_files(role, pulled)[1]
    exported = export_model(pulled, _torch_model(role, pulled), onnx, cache_home())
    _copy(exported.onnx, onnx_file(role))
    exported.info.write(folder / "model.json")
    parity = ", matches torch" if pulled.kind != "onnx" else ""
    logger.info("%s: ONNX %s%s", pulled.title, exported.info.onnx_sha256, parity)


def model_files(role: Role) -> Model:
    """What the two stages left for a role."""
    model = ModelInfo.read(layout.output(role, "export") / "model.json", REPRO)
    return Model(model, onnx_file(role), _torch_model(role, model))


def onnx_file(role: Role) -> Path:
    return layout.output(role, "export") / "model.onnx"


def _with_code_in(folder: Path, twin: Checkpoint) -> Checkpoint:
    """A stored model's factory is in this machine's cache, which another clone does not have."""
    if twin.code is None or twin.code.folder is None:
        return twin
    shutil.copytree(
        twin.code.folder, folder, ignore=shutil.ignore_patterns("*.safetensors"), dirs_exist_ok=True
    )
    moved = twin.code.model_copy(update={"folder": folder.as_posix()})
    return twin.model_copy(update={"code": moved})


def _torch_model(role: Role, pulled: Checkpoint) -> TorchModel | None:
    own, weights = pulled.torch_model, _pulled_files(role, pulled)[0]
    return TorchModel(own, weights and weights.absolute()) if own else None


def _pulled_files(role: Role, pulled: Checkpoint) -> tuple[Path | None, Path | None]:
    folder = layout.output(role, "checkpoint")
    suffix = pulled.torch_model.weights_suffix if pulled.torch_model else None
    return (
        None if suffix is None else folder / f"weights{suffix}",
        folder / "onnx/model.onnx" if pulled.kind == "onnx" else None,
    )


def _copy(source: Path, target: Path) -> None:
    with replacing(target) as partial:
        shutil.copyfile(source, partial)
