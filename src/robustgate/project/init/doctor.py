"""`robustgate doctor`: whether this machine and this project are ready, and what to fix."""

import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from importlib import import_module, metadata
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryFile
from typing import NamedTuple

from robustgate.data.labels import match_labels
from robustgate.data.published import PUBLISHED
from robustgate.errors import RobustgateError, counted, gist, what_to_install
from robustgate.models.checkpoints import pull_checkpoint
from robustgate.models.declarations import Declaration
from robustgate.models.devices import gpu_count, resolve_device, usable_cores
from robustgate.models.model import load_model, load_torch_model, sample_batch
from robustgate.models.predictor import Predictor
from robustgate.project.baselines import declare_baseline
from robustgate.project.comparison import checked_metrics, declare_models
from robustgate.project.init.advice import advice_for_ci
from robustgate.project.pipeline.plan import plan_models
from robustgate.project.project import Project
from robustgate.project.revision.dvc_files import dvc_root
from robustgate.spec.config import as_path
from robustgate.spec.params import Params
from robustgate.spec.run_config import DeviceChoice
from robustgate.storage.files import cache_home

# The wheels in a group write the same files, and `pip check` does not mind.
_RIVALS = {
    "onnxruntime": ("onnxruntime-gpu", "onnxruntime"),
    "cv2": ("opencv-python-headless", "opencv-python"),
}
_LEAST_FREE = 1 << 30


class Health(NamedTuple):
    subject: str
    healthy: bool
    text: str  # what was found; for a fault, the remedy too


def examine(project: Project) -> Iterator[Health]:
    """One fault does not hide the next. The store is only read."""
    for module, wheels in _RIVALS.items():
        yield _status("wheels", partial(_wheel, module, wheels))
    yield _status("wheels", _torch)
    yield _status("cache", _cache)
    store = _status("store", partial(_store, project))
    yield store
    settings = _status("params", partial(_params, project))
    yield settings
    if not settings.healthy:
        yield _status("device", partial(_device, "auto"))
        return
    params = project.params
    hardware = _status("device", partial(_device, params.device))
    yield hardware
    yield _status("dvc", partial(_dvc, project))
    # Each of the next three would only repeat an earlier fault.
    project = project if hardware.healthy else replace(project, overrides={"device": "cpu"})
    candidate = _status("model", lambda: _model(project.declare(params.model), project.params))
    yield candidate
    if candidate.healthy:
        baseline = _status("baseline", partial(_baseline, project))
        if store.healthy or baseline.healthy:  # what ships is looked for in the store
            yield baseline
        if baseline.healthy:
            yield _status("policy", partial(_policy, project))
    named = {as_path(name) for name in (params.model, params.baseline) if name}
    cards = {card.relative_to(project.root) for card in project.root.glob("registry/*.y*ml")}
    for card in sorted(cards - named):
        yield _status("card", partial(_card, project, card))
    yield _status("data", partial(_data, project, match=candidate.healthy))
    with suppress(RobustgateError):  # which a line above has named
        yield from (Health("ci", True, advice) for advice in advice_for_ci(project))


def _status(subject: str, look: Callable[[], str]) -> Health:
    try:
        return Health(subject, True, look())
    except RobustgateError as error:
        return Health(subject, False, str(error))
    except Exception as error:  # a broken installation or model may raise anything
        if missing := what_to_install(error):
            return Health(subject, False, missing)
        remedy = "Unless a file of yours is at fault, install robustgate in a new environment."
        return Health(subject, False, f"{type(error).__name__}: {gist(error)}. {remedy}")


def _wheel(module: str, wheels: tuple[str, ...]) -> str:
    installed = {d.name.lower().replace("_", "-"): d.version for d in metadata.distributions()}
    present = [wheel for wheel in wheels if wheel in installed]
    if len(present) > 1:
        raise RobustgateError(
            f"{' and '.join(present)} overwrite each other. Run: pip uninstall --yes "
            f"{' '.join(present)} && pip install {present[0]}=={installed[present[0]]}"
        )
    version = import_module(module).__version__
    return f"{present[0] if present else module} {version}"


def _torch() -> str:
    if not find_spec("torch"):
        return "no torch, so only ONNX files can be judged, and without attacks"
    names = ("torch", "torchvision", "timm")
    return ", ".join(f"{name} {import_module(name).__version__}" for name in names)


def _device(choice: DeviceChoice) -> str:
    if resolve_device(choice) == "cpu":
        return f"cpu, {counted(usable_cores(), 'core')}"
    import torch

    if not torch.cuda.is_available():
        raise RobustgateError(
            f"The driver reports a GPU, but torch {torch.__version__} cannot use it. Install the "
            "build of torch that fits the driver, or set the device to cpu."
        )
    return f"cuda, {gpu_count()} x {torch.cuda.get_device_name()}"


def _cache() -> str:
    cache, remedy = cache_home(), "Set ROBUSTGATE_CACHE to another folder."
    try:
        cache.mkdir(parents=True, exist_ok=True)
        TemporaryFile(dir=cache).close()
    except OSError as error:
        raise RobustgateError(f"{cache} cannot be written: {error.strerror}. {remedy}") from None
    free = shutil.disk_usage(cache).free
    if free < _LEAST_FREE:
        raise RobustgateError(f"The disk of {cache} has only {free >> 20} MiB free. {remedy}")
    return f"{cache}, {free >> 30:,} GiB free"


def _store(project: Project) -> str:
    if not find_spec("mlflow"):
        return "no MLflow, so nothing can be registered"
    from robustgate.registry.addresses import find_store
    from robustgate.registry.store import EmptyStoreError

    try:
        with project.open_store() as store:
            return f"MLflow at {store.address}"
    except EmptyStoreError:
        return f"MLflow at {find_store(project.home)}, with nothing registered yet"


def _params(project: Project) -> str:
    if not (project.root / project.params_file).exists():
        raise RobustgateError(
            "There is no params.yaml here. Run this at the project's root, or run robustgate init."
        )
    return f"{project.params_file}, for {project.params.model}"


def _dvc(project: Project) -> str:
    if not find_spec("dvc"):
        return "no DVC, so use robustgate check in place of the pipeline"
    if dvc_root(project.root.resolve()) is None or not project.pipeline_file.is_file():
        raise RobustgateError("The pipeline is not set up here. Run robustgate init.")
    found = shutil.which("robustgate")
    if found is None or not Path(found).resolve().parent.samefile(_scripts()):
        raise RobustgateError(
            f"DVC's stages would run {found or 'nothing'}, not this robustgate. Activate its "
            f"environment, or put {_scripts()} first on PATH."
        )
    return f"DVC {metadata.version('dvc')}"


def _scripts() -> Path:
    script = Path(sys.argv[0])
    return script.resolve().parent if script.stem == "robustgate" else Path(sys.executable).parent


def _model(declared: Declaration, params: Params) -> str:
    """Loaded and run as an evaluation would, on a few of the sample photos."""
    model = load_model(declared)
    predictor = Predictor(model, params.runtime, resolve_device(params.device), params.precision)
    checkpoint, photos = model.info, sample_batch(model.info)
    predictor.logits(photos)
    if checkpoint.has_gradients:
        predictor.network.score(photos)
    height, width = checkpoint.preprocess.size
    return f"{checkpoint.title}: {len(checkpoint.classes):,} classes, {height} x {width} pixels"


def _baseline(project: Project) -> str:
    candidate = project.declare(project.params.model)
    baseline = declare_baseline(project, candidate)
    if baseline is None or baseline is candidate:
        return "none, since this is a first release" if baseline else "none"
    return _model(baseline, project.params)


def _card(project: Project, path: Path) -> str:
    origin = project.declare(path.as_posix()).origin
    return f"{origin} can be read. It is not in use, so it was not loaded"


def _policy(project: Project) -> str:
    params, models = project.params, declare_models(project)
    plan_models(models)
    metrics = checked_metrics(project, models)
    if "anchor" in models:
        _model(models["anchor"], params)
    for surrogate in {c.surrogate for plan in project.plans for c in plan.conditions}:
        if surrogate:
            load_torch_model(surrogate, project.root).on(resolve_device(params.device))
    return f"{params.policy} checks {counted(len(metrics), 'metric')} of the suite {params.suite}"


def _data(project: Project, *, match: bool) -> str:
    source = project.open_source(project.params.data)
    if source.name in PUBLISHED:
        return f"{source.text}, which is fetched and checked on first use"
    manifest = project.pull_data(()).manifest
    if match and not project.params.unlabelled:
        checkpoint, _, _ = pull_checkpoint(project.declare(project.params.model))
        match_labels(manifest.labels, checkpoint.classes, source.text, manifest.empty)
    available = counted(manifest.available, "photo")
    labels = counted(len(manifest.labels), "label")
    return f"{source.text}: {len(manifest.photos):,} of {available}, with {labels}"
