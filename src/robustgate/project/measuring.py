"""`robustgate.evaluate`: pull, export and measure one model, in any folder."""

import os
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import Field

from robustgate.data.labels import match_labels
from robustgate.data.manifest import pull_manifest
from robustgate.data.sources import open_source
from robustgate.errors import RobustgateError
from robustgate.evaluation.executors.choosing import choose_device
from robustgate.evaluation.plan import plan_suite
from robustgate.evaluation.run import Evidence, run_evaluation
from robustgate.evaluation.sets import Pull, pull_sets
from robustgate.evaluation.settings import Settings
from robustgate.models.checkpoints import pull_checkpoint
from robustgate.models.declarations import declare
from robustgate.models.model import export_model
from robustgate.models.torch_model import TorchModel
from robustgate.results.results import Results
from robustgate.spec.config import validate
from robustgate.spec.models import Checkpoint
from robustgate.spec.numbers import Whole
from robustgate.spec.params import DeviceChoice, ExecutorName, Precision, Runtime
from robustgate.spec.records import Record
from robustgate.storage.cache.pruning import within_limit
from robustgate.storage.files import cache_home

if TYPE_CHECKING:
    from torch import nn

Location = str | os.PathLike[str]


class _Options(Record):
    images: Annotated[Whole, Field(ge=1)] | None
    seed: Whole
    device: DeviceChoice
    runtime: Runtime
    precision: Precision
    batch_size: Annotated[Whole, Field(ge=1)] | None
    workers: Annotated[Whole, Field(ge=1, le=256)] | None
    executor: ExecutorName


@within_limit()
def evaluate(
    model: "Location | nn.Module",
    data: Location,
    *,
    classes: Sequence[str] | Location | None = None,
    preprocess: Mapping[str, Any] | None = None,
    out: Location | None = None,
    suite: Location = "pr",
    only: str | Sequence[str] = (),
    images: int | None = None,
    seed: int = 0,
    device: DeviceChoice = "auto",
    runtime: Runtime = "onnx",
    precision: Precision = "float32",
    batch_size: int | None = None,
    workers: int | None = None,
    executor: ExecutorName = "local",
    skip_unreadable: bool = False,
    cache: bool = True,
) -> Results:
    """Measure a model under a suite's conditions.

    Args:
        model: a card's path, a source such as `timm:resnet18.a1_in1k`, or a torch module, which
            is copied and left as it is.
        data: a folder with a subfolder of photos for each class, `sample`, or a named source.
        classes: for a module, a name for each output, or a file of them. ImageNet's by default.
        preprocess: for a module, the keys of a card's `preprocess`. A timm module knows its own.
        out: a folder to save the results in.
        suite: `smoke`, `pr`, `full`, or a suite file.
        only: glob patterns; other conditions are left out. `clean` always runs.
        images: the size of the seeded subset. All photos by default.
        seed: decides the subset and the noise.
        device: `auto` is CUDA where there is a GPU.
        runtime: what scores the model. Gradients always come from torch.
        precision: of the scores. `float16` is meant for a GPU, and can flip close predictions.
        batch_size: images in one forward pass. It halves if memory runs out.
        workers: threads that decode photos and make noise.
        executor: `ray` measures on the cluster that `RAY_ADDRESS` names, or that Ray has joined.
        skip_unreadable: leave out photos that cannot be read, and count them, instead of failing.
        cache: whether to reuse and keep exports and finished shards.
    """
    given = {"images": images, "seed": seed, "device": device, "runtime": runtime}
    how = {"batch_size": batch_size, "workers": workers, "executor": executor}
    options = validate(given | how | {"precision": precision}, _Options, "evaluate")
    patterns = (only,) if isinstance(only, str) else tuple(only)
    source, suite = os.fspath(data), os.fspath(suite)

    # Cheapest first, so that a mistake costs as little as it can.
    plans = plan_suite(suite, patterns)
    resolved_device = choose_device(options.device, options.executor)
    photos = open_source(source)
    checkpoint, torch_model, onnx = _pull(
        model, classes, preprocess, cache_home() if cache else None
    )
    manifest = pull_manifest(photos, options.images, options.seed, skip_unreadable=skip_unreadable)
    match_labels((photo.label for photo in manifest.photos), checkpoint.classes, source)
    pull = Pull(options.images, options.seed, skip_unreadable=skip_unreadable)
    evidence = Evidence(manifest, {plan.family: pull_sets(plan, pull) for plan in plans})
    if out is not None:
        Path(out).mkdir(parents=True, exist_ok=True)

    with nullcontext(cache_home()) if cache else TemporaryDirectory() as home:
        settings = Settings(
            seed=options.seed,
            device=resolved_device,
            cache=Path(home),
            runtime=options.runtime,
            precision=options.precision,
            batch_size=options.batch_size,
            workers=options.workers,
            executor=options.executor,
        )
        files = export_model(checkpoint, torch_model, onnx, settings.cache)
        results = run_evaluation(files, evidence, plans, settings, suite=suite, only=patterns)
    if out is not None:
        results.save(out)
    return results


def _pull(
    model: object, classes: object, preprocess: Mapping[str, Any] | None, cache: Path | None
) -> tuple[Checkpoint, TorchModel | None, Path | None]:
    if not isinstance(model, str | os.PathLike):
        from robustgate.models.sources.live_modules import pull_module

        return pull_module(model, classes, preprocess)
    if classes is not None or preprocess is not None:
        raise RobustgateError(
            "classes and preprocess describe a torch module. For a card or a source, "
            "put them in a card."
        )
    return pull_checkpoint(declare(os.fspath(model)), cache)
