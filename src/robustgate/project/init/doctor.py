"""`robustgate doctor`: whether this machine and this project are ready, and what to fix."""

import shutil
import sys
from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module, metadata
from pathlib import Path
from tempfile import TemporaryFile
from typing import NamedTuple

from robustgate.data.labels import match_labels
from robustgate.data.published import PUBLISHED
from robustgate.data.sources import open_source
from robustgate.errors import RobustgateError, counted, gist
from robustgate.evaluation.photo_sets import pull_data
from robustgate.models.checkpoints import pull_checkpoint
from robustgate.models.declarations import Declaration, declare
from robustgate.models.devices import gpu_count, resolve_device, usable_cores
from robustgate.models.model import load_model, load_torch_model, sample_batch
from robustgate.models.predictor import Predictor
from robustgate.project import layout
from robustgate.project.planning import read_params, read_request
from robustgate.project.revision.baselines import declare_baseline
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


class Status(NamedTuple):
    subject: str
    healthy: bool
    text: str  # what was found; for a fault, the remedy too


def examine() -> Iterator[Status]:
    """One fault does not hide the next. The store is only read."""
    for module, wheels in _RIVALS.items():
        yield _status("wheels", partial(_wheel, module, wheels))
    yield _status("wheels", _torch)
    yield _status("cache", _cache)
    yield _status("store", _store)
    settings = _status("params", _params)
    yield settings
    if not settings.healthy:
        yield _status("device", partial(_device, "auto"))
        return
    params = read_params()
    hardware = _status("device", partial(_device, params.device))
    yield hardware
    yield _status("dvc", _dvc)
    # Each of the next three would only repeat an earlier fault.
    params = params if hardware.healthy else params.model_copy(update={"device": "cpu"})
    candidate = _status("model", lambda: _model(declare(params.model), params))
    yield candidate
    if candidate.healthy:
        baseline = _status("baseline", partial(_baseline, params))
        yield baseline
        if baseline.healthy:
            yield _status("policy", partial(_policy, params))
    named = {as_path(name) for name in (params.model, params.baseline) if name}
    for card in sorted(set(Path("registry").glob("*.y*ml")) - named):
        yield _status("card", partial(_card, card))
    yield _status("data", partial(_data, params, match=candidate.healthy))


def _status(subject: str, look: Callable[[], str]) -> Status:
    try:
        return Status(subject, True, look())
    except RobustgateError as error:
        return Status(subject, False, str(error))
    except Exception as error:  # a broken installation or model may raise anything
        remedy = "Unless a file of yours is at fault, install robustgate in a new environment."
        return Status(subject, False, f"{type(error).__name__}: {gist(error)}. {remedy}")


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


def _store() -> str:
    from robustgate.registry.addresses import find_store
    from robustgate.registry.store import EmptyStoreError, open_store

    try:
        with open_store(layout.home(), create=False) as store:
            return f"MLflow at {store.address}"
    except EmptyStoreError:
        return f"MLflow at {find_store(layout.home())}, with nothing registered yet"


def _params() -> str:
    if not layout.params_file().exists():
        raise RobustgateError(
            "There is no params.yaml here. Run this at the project's root, or run robustgate init."
        )
    read_params()
    return str(layout.params_file())


def _dvc() -> str:
    if layout.dvc_root(Path.cwd()) is None or not layout.params_file().with_stem("dvc").is_file():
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


def _baseline(params: Params) -> str:
    if params.baseline is None:
        return "none"
    return _model(declare_baseline(params.baseline, declare(params.model)), params)


def _card(path: Path) -> str:
    return f"{declare(path.as_posix()).origin} can be read. It is not in use, so it was not loaded"


def _policy(params: Params) -> str:
    request = read_request()
    metrics = request.checked()
    skipped = {c.name for plan in request.families_for(request.candidate) for c in plan.skipped}
    blind = [c.name for metric in metrics for c in metric.conditions if c.name in skipped]
    if blind:
        raise RobustgateError(
            f"{params.policy} needs {blind[0]}, and a bare ONNX file has no gradients for it. "
            "Name the model's twin in its card, or check only Square and transfer."
        )
    if request.anchor:
        _model(request.anchor, params)
    for surrogate in {c.surrogate for plan in request.families for c in plan.conditions}:
        if surrogate:
            load_torch_model(surrogate).on(resolve_device(params.device))
    return f"{params.policy} checks {counted(len(metrics), 'metric')} of the suite {params.suite}"


def _data(params: Params, *, match: bool) -> str:
    source = open_source(params.data)
    if source.name in PUBLISHED:
        return f"{source.text}, which is fetched and checked on first use"
    manifest = pull_data(params.data, (), params).manifest
    if match:
        checkpoint, _, _ = pull_checkpoint(declare(params.model))
        match_labels(manifest.labels, checkpoint.classes, source.text)
    available = counted(manifest.available, "photo")
    labels = counted(len(manifest.labels), "label")
    return f"{source.text}: {len(manifest.photos):,} of {available}, with {labels}"
