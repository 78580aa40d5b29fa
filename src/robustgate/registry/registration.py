"""Registering: one version for each distinct model, and one run for each distinct set of results.

Every step looks before it writes, so a repeat adds nothing and finishes what a killed one began.
"""

import re
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

from mlflow.entities import LoggedModelOutput, Metric, Param, Run
from mlflow.entities.model_registry import ModelVersion

from robustgate.errors import RobustgateError
from robustgate.models.model import Model
from robustgate.registry import model_files
from robustgate.registry.mlflow_helpers import TAKEN, ignoring, repeated_on_collision
from robustgate.registry.model_files import FINGERPRINT_TAG
from robustgate.registry.references import Registration, all_versions
from robustgate.registry.store import FORMAT_TAG, Store
from robustgate.registry.verdicts import clear_verdict
from robustgate.results.caveats import caveats
from robustgate.results.metrics import HEADLINES, headlines, matching
from robustgate.results.results import METRICS, PREDICTIONS, PROVENANCE, Results
from robustgate.spec.models import ModelInfo
from robustgate.spec.records import FORMAT_VERSION

MEASURED_TAG = "measured_on"
RESULTS_TAG = "robustgate.results"
RUN_TAG = "robustgate.run"
_MAX_TAG_LENGTH = 8000

Purpose = Literal["candidate", "baseline", "trial"]


@repeated_on_collision
def register(
    store: Store,
    results: Results,
    files: Model,
    tags: Mapping[str, str],
    purpose: Purpose = "candidate",
) -> Registration:
    """`tags`, such as the git commit, go on the run if it is new."""
    model = results.provenance.model
    if files.info.fingerprint != model.fingerprint:
        raise RobustgateError(f"{files.onnx} is not the file that was evaluated. Run dvc repro.")
    run = _find_run(store, results) or _create_run(store, results, tags)
    run_id = run.info.run_id
    version = version_of(store, model) or _create_version(store, files, run_id)
    logged = model_files.logged_model(store, version)
    model_files.upload(store, logged, files)
    _log_results(store, run, results, logged.model_id)
    _show_results(store, version, results, run_id, purpose)
    return Registration(
        name=model.name, version=int(version.version), run_id=run_id, results_sha256=results.sha256
    )


def version_of(store: Store, model: ModelInfo) -> ModelVersion | None:
    """The first version that holds this model. A tag finds it, but a tag can be edited."""
    for version in all_versions(
        store, model.name, f"tags.`{FINGERPRINT_TAG}` = '{model.fingerprint}'"
    ):
        ours = model_files.is_ours(store, version)
        if ours and model_files.fingerprint_of(store, version) == model.fingerprint:
            return version
    return None


def _show_results(
    store: Store, version: ModelVersion, results: Results, run_id: str, purpose: Purpose
) -> None:
    """A version shows its latest figures, and a verdict on earlier ones would contradict them.

    A trial never replaces them. A baseline does only if they differ, so that a champion keeps its
    verdict when it is rebuilt from MLflow and gives the same answers.
    """
    provenance = results.provenance
    tags = {name: f"{value:.4f}" for name, value in headlines(results.metrics).items()}
    tags[MEASURED_TAG] = (
        f"{provenance.data.images} photos from {provenance.data.source}, suite {provenance.suite}"
    )
    if shown := version.tags.get(RUN_TAG):
        unchanged = purpose == "baseline" and tags.items() <= version.tags.items()
        if shown == run_id or unchanged or purpose == "trial":
            return
    name, number = version.name, str(version.version)
    # The run's tag goes first and returns last, so that the figures are never a mixture under it.
    if shown:
        store.client.delete_model_version_tag(name, number, RUN_TAG)
    clear_verdict(store, version)
    for pattern in HEADLINES:
        for key in matching(pattern, version.tags.keys() - tags.keys()):
            store.client.delete_model_version_tag(name, number, key)
    for key, value in (tags | {RUN_TAG: run_id}).items():
        store.client.set_model_version_tag(name, number, key, value)


def _find_run(store: Store, results: Results) -> Run | None:
    query = f"tags.`{RESULTS_TAG}` = '{results.sha256}'"
    found = store.client.search_runs([store.experiment_id], query, order_by=["start_time ASC"])
    return next(iter(found), None)


def _create_run(store: Store, results: Results, tags: Mapping[str, str]) -> Run:
    model = results.provenance.model
    own = {
        FORMAT_TAG: str(FORMAT_VERSION),
        RESULTS_TAG: results.sha256,
        FINGERPRINT_TAG: model.fingerprint,
    }
    if notes := caveats(results):
        own["robustgate.notes"] = "\n".join(notes)[:_MAX_TAG_LENGTH]
    return store.client.create_run(store.experiment_id, tags={**tags, **own}, run_name=model.title)


def _create_version(store: Store, files: Model, run_id: str) -> ModelVersion:
    """The files go first, so that a version is whole from the moment that it exists."""
    client, model = store.client, files.info
    with ignoring(TAKEN):
        client.create_registered_model(model.name)
    name = re.sub(r"[^\w-]+", "-", model.title).strip("-")  # MLflow refuses dots and slashes here
    logged = client.create_logged_model(
        store.experiment_id, name, source_run_id=run_id, params=_model_params(model)
    )
    model_files.upload(store, logged, files)
    client.finalize_logged_model(logged.model_id, "READY")
    # Another machine may have registered the same model during the upload, or do so right now.
    # Numbers are given in order, so the later of two always sees the earlier, and withdraws.
    ours = version_of(store, model) or repeated_on_collision(client.create_model_version)(
        model.name,
        f"models:/{logged.model_id}",
        run_id,
        {FORMAT_TAG: str(FORMAT_VERSION), FINGERPRINT_TAG: model.fingerprint},
        description=model.title,
        model_id=logged.model_id,
    )
    first = version_of(store, model) or ours
    if first.source != f"models:/{logged.model_id}":
        if ours.source == f"models:/{logged.model_id}":
            client.delete_model_version(model.name, str(ours.version))
        client.delete_logged_model(logged.model_id)
    return first


def _log_results(store: Store, run: Run, results: Results, model_id: str) -> None:
    client, run_id = store.client, run.info.run_id
    finished = run.info.status == "FINISHED"
    repository = store.files(run.info.artifact_uri)
    stored = {Path(file.path).name for file in repository.list_artifacts("results")}
    if not (finished and stored >= {PREDICTIONS, METRICS, PROVENANCE}):
        with TemporaryDirectory() as folder:
            results.save(folder)
            repository.log_artifacts(folder, "results")
    outputs = client.get_run(run_id).outputs
    if not (outputs and any(output.model_id == model_id for output in outputs.model_outputs)):
        provenance = results.provenance
        params = _model_params(provenance.model) | {
            "data": provenance.data.source,
            "data_sha256": provenance.data.sha256,
            "images": str(provenance.data.images),
            "suite": provenance.suite,
            "seed": str(provenance.seed),
            "runtime": provenance.runtime,
            "device": provenance.device,
            "precision": provenance.precision,
            **{f"{name}/source": data.source for name, data in provenance.sets.items()},
            **{f"{name}/sha256": data.sha256 for name, data in provenance.sets.items()},
        }
        # With the run's own time, MLflow takes a metric that is logged again for the same one.
        metrics = [
            Metric(name, value, run.info.start_time, 0, model_id=model_id)
            for name, value in results.metrics.items()
        ]
        client.log_batch(run_id, metrics, [Param(key, value) for key, value in params.items()])
        client.log_outputs(run_id, [LoggedModelOutput(model_id, 0)])
    if not finished:
        client.set_terminated(run_id)


def _model_params(model: ModelInfo) -> dict[str, str]:
    return {
        model_files.FINGERPRINT_PARAM: model.fingerprint,
        "source": model.source,
        "weights_sha256": model.weights_sha256,
        "onnx_sha256": model.onnx_sha256,
        "classes": str(len(model.classes)),
        **{f"preprocess.{key}": str(value) for key, value in model.preprocess.plain().items()},
    }
