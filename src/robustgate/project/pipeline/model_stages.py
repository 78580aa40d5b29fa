"""The DVC stages that pull and export a model."""

import logging
import shutil
import sys
from contextlib import suppress
from pathlib import Path

from robustgate.errors import RobustgateError
from robustgate.models.checkpoints import pull_checkpoint
from robustgate.models.declarations import Declaration
from robustgate.models.description_cache import LIBRARIES
from robustgate.models.model import Model, export_model, load_model
from robustgate.models.onnx_parts import data_files
from robustgate.models.torch_model import TorchModel
from robustgate.project.baselines import declare_baseline
from robustgate.project.pipeline.outputs import ROLES, is_absent, mark_absent
from robustgate.project.pipeline.plan import ModelPlan
from robustgate.project.project import Project
from robustgate.spec.models import Checkpoint, ModelInfo
from robustgate.storage.files import cache_home, replacing

logger = logging.getLogger(__name__)

_GIVEN_ONNX = "onnx/model.onnx"


def checkpoint(project: Project, role: str) -> None:
    folder = project.outputs / role / "checkpoint"
    plan = ModelPlan.read(project.outputs / "plan" / f"{role}.json", project.rerun)
    if plan.card_sha256 is None:
        mark_absent(folder, role)
        return
    declared = _declare(project, role)
    pulled, torch_model, onnx = pull_checkpoint(plan.require(declared), cache_home())
    if declared.label and pulled.twin:
        pulled = pulled.model_copy(update={"twin": _with_code_in(folder / "code", pulled.twin)})
        _remove_unloaded_code(folder / "code", torch_model)
    if torch_model and isinstance(torch_model.weights, Path):
        _copy(torch_model.weights, folder / f"weights{torch_model.checkpoint.weights_suffix}")
    if onnx is not None:
        _copy(onnx, folder / _GIVEN_ONNX)
        for data in data_files(onnx):
            _copy(data, folder / "onnx" / data.relative_to(onnx.parent))
    pulled.write(folder / "checkpoint.json")
    logger.info("%s: weights %s", pulled.title, pulled.weights_sha256)
    if "torch" in sys.modules:
        _export_ahead(project)


def _declare(project: Project, role: str) -> Declaration:
    candidate = project.declare(project.params.model)
    return (role == "baseline" and declare_baseline(project, candidate)) or candidate


def _export_ahead(project: Project) -> None:
    """On a first run, fill the cache for the next three stages, which then need not import torch.

    That import takes longer than a small model's export. Each stage reports its own errors.
    """
    for role in ROLES:
        with suppress(RobustgateError):
            plan = ModelPlan.read(project.outputs / "plan" / f"{role}.json", project.rerun)
            if plan.card_sha256 and not (
                plan.label or (project.outputs / role / "export").exists()
            ):
                declared = _declare(project, role)
                if declared.card.kind in LIBRARIES:
                    load_model(declared)


def export(project: Project, role: str) -> None:
    source, folder = project.outputs / role / "checkpoint", project.outputs / role / "export"
    if is_absent(source):
        mark_absent(folder, role)
        return
    pulled = Checkpoint.read(source / "checkpoint.json", project.rerun)
    onnx = source / _GIVEN_ONNX if pulled.kind == "onnx" else None
    exported = export_model(pulled, _torch_model(project, role, pulled), onnx, cache_home())
    _copy(exported.onnx, folder / "model.onnx")
    exported.info.write(folder / "model.json")
    parity = "" if onnx else ", matches torch"
    logger.info("%s: ONNX %s%s", pulled.title, exported.info.onnx_sha256, parity)


def exported_model(project: Project, role: str) -> Model:
    """What the two stages left for a role."""
    folder = project.outputs / role / "export"
    info = ModelInfo.read(folder / "model.json", project.rerun)
    return Model(info, folder.absolute() / "model.onnx", _torch_model(project, role, info))


def _with_code_in(folder: Path, twin: Checkpoint) -> Checkpoint:
    """A stored model's factory is in this machine's cache, which another clone does not have."""
    if twin.code is None or twin.code.folder is None:
        return twin
    shutil.copytree(
        twin.code.folder, folder, ignore=shutil.ignore_patterns("*.safetensors"), dirs_exist_ok=True
    )
    moved = twin.code.model_copy(update={"folder": folder.as_posix()})
    return twin.model_copy(update={"code": moved})


def _remove_unloaded_code(folder: Path, model: TorchModel | None) -> None:
    """A version may have been stored with its whole package, which `dvc push` would pass on."""
    modules = {path.relative_to(folder).as_posix(): path for path in folder.rglob("*.py")}
    if model and len(modules) > 1:
        with suppress(RobustgateError):  # only an attack needs it to build, and will say why not
            for place in modules.keys() - model.build.sources.keys():
                modules[place].unlink()


def _torch_model(project: Project, role: str, pulled: Checkpoint) -> TorchModel | None:
    own, folder = pulled.torch_model, project.outputs.absolute() / role / "checkpoint"
    if own is None:
        return None
    weights = None if own.weights_suffix is None else folder / f"weights{own.weights_suffix}"
    return TorchModel(own, weights, project.root.absolute())


def _copy(source: Path, target: Path) -> None:
    with replacing(target) as partial:
        shutil.copyfile(source, partial)
