"""Registering: one version for each distinct model, and one run for each distinct set of results.

Every step looks before it writes, so a repeat adds nothing and finishes what a killed one began.
"""

import re
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory

from mlflow.entities import LoggedModelOutput, Metric, Param, Run
from mlflow.entities.model_registry import ModelVersion
from mlflow.exceptions import MlflowException

from robustgate.errors import RobustgateError
from robustgate.gates.verdict import Verdict
from robustgate.registry.store import FORMAT_TAG, Store
from robustgate.reports import write_reports
from robustgate.results.caveats import caveats
from robustgate.results.metrics import HEADLINES, headlines, matching
from robustgate.results.results import METRICS, PREDICTIONS, PROVENANCE, Results
from robustgate.spec.models import Model
from robustgate.spec.records import FORMAT_VERSION, Record

FINGERPRINT_TAG = "robustgate.fingerprint"
RESULTS_TAG = "robustgate.results"
RUN_TAG = "robustgate.run"
MODEL_TAG = "robustgate.logged_model"
VERDICT_TAG = "robustgate.verdict"
_MAX_TAG_LENGTH = 8000


class Registration(Record):
    name: str
    version: int
    run_id: str
    results_sha256: str


def register(
    store: Store, results: Results, onnx: Path, tags: Mapping[str, str], *, trial: bool = False
) -> Registration:
    """`tags`, such as the git commit, go on the run if it is new.

    A `trial` is recorded as a run, but does not replace the figures that a version shows.
    """
    client, model = store.client, results.provenance.model
    run = _find_run(store, results) or _create_run(store, results, tags)
    run_id = run.info.run_id
    version = _find_version(store, model) or _create_version(store, model, onnx, run_id)
    number, model_id = str(version.version), version.tags[MODEL_TAG]

    try:
        client.get_logged_model(model_id)
    except MlflowException as error:
        if error.error_code != "RESOURCE_DOES_NOT_EXIST":
            raise
        raise RobustgateError(
            f"The files of models:/{model.name}/{number} have been deleted in MLflow. "
            "Delete that version too, and the next run will register the model again."
        ) from None
    stored = {file.path for file in client.list_logged_model_artifacts(model_id)}
    if not stored >= {"MLmodel", "model.onnx"}:
        _upload_model(store, model, onnx, model_id)
    _log_results(store, run, results, model_id)
    if version.tags.get(RUN_TAG) != run_id and not (trial and RUN_TAG in version.tags):
        _show_results(store, version, results, run_id)
    return Registration(
        name=model.name, version=int(number), run_id=run_id, results_sha256=results.sha256
    )


def tag_verdict(
    store: Store, registration: Registration, verdict: Verdict, *, trial: bool = False
) -> None:
    """Keep the reports with the candidate's run and, except in a trial, tag its version."""
    client, name, number = store.client, registration.name, str(registration.version)
    reports = f"verdicts/{verdict.digest()[:12]}"
    with TemporaryDirectory() as folder:
        write_reports(verdict, Path(folder))
        client.log_artifacts(registration.run_id, folder, reports)
    if trial:
        return
    tags = {
        f"{VERDICT_TAG}.baseline": verdict.baseline.fingerprint if verdict.baseline else "none",
        f"{VERDICT_TAG}.policy": verdict.policy,
        f"{VERDICT_TAG}.policy_sha256": verdict.policy_sha256,
        f"{VERDICT_TAG}.reports": f"runs:/{registration.run_id}/{reports}",
        VERDICT_TAG: verdict.outcome,  # last, so that it never stands beside another's details
    }
    version = client.get_model_version(name, number)
    if not tags.items() <= version.tags.items():
        _clear_verdict(store, version)
        for key, value in tags.items():
            client.set_model_version_tag(name, number, key, value)


def _show_results(store: Store, version: ModelVersion, results: Results, run_id: str) -> None:
    """A version shows its latest figures, and a verdict on earlier ones would contradict them."""
    _clear_verdict(store, version)
    data = results.provenance.data
    tags = {name: f"{value:.4f}" for name, value in headlines(results.metrics).items()}
    tags["measured_on"] = (
        f"{data.images} photos from {data.source}, suite {results.provenance.suite}"
    )
    for pattern in HEADLINES:
        for key in matching(pattern, version.tags.keys() - tags.keys()):
            store.client.delete_model_version_tag(version.name, str(version.version), key)
    for key, value in (tags | {RUN_TAG: run_id}).items():
        store.client.set_model_version_tag(version.name, str(version.version), key, value)


def _clear_verdict(store: Store, version: ModelVersion) -> None:
    for key in sorted(key for key in version.tags if key.startswith(VERDICT_TAG)):
        store.client.delete_model_version_tag(version.name, str(version.version), key)


def _find_run(store: Store, results: Results) -> Run | None:
    query = f"tags.`{RESULTS_TAG}` = '{results.sha256}'"
    return next(iter(store.client.search_runs([store.experiment_id], query)), None)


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


def _find_version(store: Store, model: Model) -> ModelVersion | None:
    # A card's name has no quotes, so it is safe in a filter.
    query = f"name = '{model.name}' AND tags.`{FINGERPRINT_TAG}` = '{model.fingerprint}'"
    found = store.client.search_model_versions(query, order_by=["version_number ASC"])
    return next(iter(found), None)


def _create_version(store: Store, model: Model, onnx: Path, run_id: str) -> ModelVersion:
    client = store.client
    try:
        client.create_registered_model(model.name)
    except MlflowException as error:
        if error.error_code != "RESOURCE_ALREADY_EXISTS":
            raise
    name = re.sub(r"[^\w-]+", "-", model.title).strip("-")  # MLflow refuses dots and slashes here
    logged = client.create_logged_model(
        store.experiment_id, name, source_run_id=run_id, params=_model_params(model)
    )
    _upload_model(store, model, onnx, logged.model_id)
    client.finalize_logged_model(logged.model_id, "READY")
    tags = {
        FORMAT_TAG: str(FORMAT_VERSION),
        FINGERPRINT_TAG: model.fingerprint,
        MODEL_TAG: logged.model_id,
    }
    return client.create_model_version(
        model.name,
        f"models:/{logged.model_id}",
        run_id,
        tags,
        description=model.title,
        model_id=logged.model_id,
    )


def _upload_model(store: Store, model: Model, onnx: Path, model_id: str) -> None:
    from robustgate.registry.flavor import save_flavor

    with TemporaryDirectory() as scratch:
        save_flavor(model, onnx, Path(scratch, "model"))
        store.client.log_model_artifacts(model_id, str(Path(scratch, "model")))


def _log_results(store: Store, run: Run, results: Results, model_id: str) -> None:
    client, run_id = store.client, run.info.run_id
    finished = run.info.status == "FINISHED"
    stored = {Path(file.path).name for file in client.list_artifacts(run_id, "results")}
    if not (finished and stored >= {PREDICTIONS, METRICS, PROVENANCE}):
        with TemporaryDirectory() as folder:
            results.save(folder)
            client.log_artifacts(run_id, folder, "results")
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


def _model_params(model: Model) -> dict[str, str]:
    return {
        "source": model.source,
        "weights_sha256": model.weights_sha256,
        "onnx_sha256": model.onnx_sha256,
        "classes": str(len(model.classes)),
        **{f"preprocess.{key}": str(value) for key, value in model.preprocess.plain().items()},
    }
