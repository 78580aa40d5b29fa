"""`robustgate doctor`: whether this machine and this project are ready, and what to fix."""

import shutil
import sys
from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module, metadata
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import NamedTuple

from robustgate.data.labels import match_labels
from robustgate.data.published import PUBLISHED
from robustgate.data.sources import open_source
from robustgate.errors import RobustgateError, counted, gist
from robustgate.evaluation.photo_sets import pull_data
from robustgate.models.checkpoints import pull_checkpoint
from robustgate.models.declarations import Declaration, declare
from robustgate.models.devices import gpu_count, resolve_device, usable_cores
from robustgate.project import layout
from robustgate.project.planning import read_params, read_request
from robustgate.project.revision.baselines import declare_baseline
from robustgate.spec.config import as_path
from robustgate.spec.params import Params
from robustgate.spec.run_config import Device, DeviceChoice
from robustgate.storage.files import cache_home

# The wheels in a group write the same files, and `pip check` does not mind.
_RIVALS = {
    "onnxruntime": ("onnxruntime-gpu", "onnxruntime"),
    "cv2": ("opencv-python-headless", "opencv-python"),
}
_LEAST_FREE = 1 << 30


class Symptom(NamedTuple):
    subject: str
    healthy: bool
    text: str  # what was found; for a fault, the remedy too


def examine() -> Iterator[Symptom]:
    """One fault does not hide the next. No photo is scored, and the store is only read."""
    for module, wheels in _RIVALS.items():
        yield _probe("wheels", partial(_wheel, module, wheels))
    yield _probe("wheels", _torch)
    yield _probe("cache", _cache)
    yield _probe("store", _store)
    yield (found := _probe("params", _params))
    if not found.healthy:
        yield _probe("device", partial(_device, "auto"))
        return
    params = read_params()
    yield _probe("device", partial(_device, params.device))
    yield _probe("dvc", _dvc)
    yield (candidate := _probe("model", lambda: _model(declare(params.model))))
    if candidate.healthy:  # the others would only repeat its fault
        yield (baseline := _probe("baseline", partial(_baseline, params)))
        if baseline.healthy:
            yield _probe("policy", partial(_policy, params))
    named = {as_path(name) for name in (params.model, params.baseline) if name}
    for card in sorted(set(Path("registry").glob("*.y*ml")) - named):
        yield _probe("card", partial(_card, card))
    yield _probe("data", partial(_data, params, match=candidate.healthy))


def _probe(subject: str, look: Callable[[], str]) -> Symptom:
    try:
        return Symptom(subject, True, look())
    except RobustgateError as error:
        return Symptom(subject, False, layout.reworded(str(error)))
    except Exception as error:  # a broken installation may raise anything
        fault = f"{type(error).__name__}: {gist(error)}"
        return Symptom(subject, False, f"{fault}. Install robustgate in a new environment.")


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
    _start_runtime(device := resolve_device(choice))
    if device == "cpu":
        return f"cpu, {counted(usable_cores(), 'core')}"
    import torch

    if not torch.cuda.is_available():
        raise RobustgateError(
            f"The driver reports a GPU, but torch {torch.__version__} cannot use it. Install the "
            "build of torch that fits the driver, or set the device to cpu."
        )
    return f"cuda, {gpu_count()} x {torch.cuda.get_device_name()}"


def _start_runtime(device: Device) -> None:
    """Only a real session shows whether a provider works."""
    import onnx

    from robustgate.models.runtime import open_session

    graph = '<ir_version: 10, opset_import: ["" : 18]> g (float[1] x) => (float[1] y) {y = Relu(x)}'
    with TemporaryDirectory() as scratch:
        onnx.save(onnx.parser.parse_model(graph), path := Path(scratch, "probe.onnx"))
        open_session(path, device)


def _cache() -> str:
    cache, remedy = cache_home(), "Set ROBUSTGATE_CACHE to another folder."
    try:
        cache.mkdir(parents=True, exist_ok=True)
        TemporaryFile(dir=cache).close()
    except OSError as error:
        raise RobustgateError(f"{cache} cannot be written: {error.strerror}. {remedy}") from None
    if (free := shutil.disk_usage(cache).free) < _LEAST_FREE:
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


def _model(declared: Declaration) -> str:
    checkpoint, _, _ = pull_checkpoint(declared)
    height, width = checkpoint.preprocess.size
    return f"{checkpoint.title}: {len(checkpoint.classes):,} classes, {height} x {width} pixels"


def _baseline(params: Params) -> str:
    if params.baseline is None:
        return "none"
    return _model(declare_baseline(params.baseline, declare(params.model)))


def _card(path: Path) -> str:
    return declare(path.as_posix()).origin


def _policy(params: Params) -> str:
    request = read_request()
    metrics = request.checked()
    skipped = {c.name for plan in request.families_for(request.candidate) for c in plan.skipped}
    if blind := [c.name for metric in metrics for c in metric.conditions if c.name in skipped]:
        raise RobustgateError(
            f"{params.policy} needs {blind[0]}, and a bare ONNX file has no gradients for it. "
            "Name the model's twin in its card, or check only Square and transfer."
        )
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
