"""Results as MLflow runs, one for each distinct set: logging them, and reading them back."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from tempfile import TemporaryDirectory

from mlflow.entities import LoggedModelOutput, Metric, Param, Run

from robustgate.errors import RobustgateError
from robustgate.registry.mlflow_helpers import all_pages
from robustgate.registry.model_files import FINGERPRINT_PARAM, FINGERPRINT_TAG
from robustgate.registry.store import FORMAT_TAG, Store
from robustgate.results.caveats import caveats
from robustgate.results.results import METRICS, PREDICTIONS, PROVENANCE, Results
from robustgate.spec.models import ModelInfo
from robustgate.spec.records import FORMAT_VERSION

RESULTS_TAG = "robustgate.results"
_TRAINING_RUN_TAG = "robustgate.training_run"
_MAX_TAG_LENGTH = 8000


def run_for(store: Store, results: Results, tags: Mapping[str, str]) -> Run:
    """The first run that has these results, or a new one with `tags`."""
    query = f"tags.`{RESULTS_TAG}` = '{results.sha256}'"
    for run in store.client.search_runs([store.experiment_id], query, order_by=["start_time ASC"]):
        return run
    model = results.provenance.model
    own = {
        FORMAT_TAG: str(FORMAT_VERSION),
        RESULTS_TAG: results.sha256,
        FINGERPRINT_TAG: model.fingerprint,
    }
    if model.logged and model.logged.run_id:
        own[_TRAINING_RUN_TAG] = model.logged.run_id
    notes = caveats(results)
    if notes:
        own["robustgate.notes"] = "\n".join(notes)[:_MAX_TAG_LENGTH]
    return store.client.create_run(store.experiment_id, tags={**tags, **own}, run_name=model.title)


def log_results(store: Store, run: Run, results: Results, model_id: str) -> None:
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
        params = model_params(provenance.model) | {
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


def model_params(model: ModelInfo) -> dict[str, str]:
    return {
        FINGERPRINT_PARAM: model.fingerprint,
        "source": model.source,
        "weights_sha256": model.weights_sha256,
        "onnx_sha256": model.onnx_sha256,
        "classes": str(len(model.classes)),
        **{f"preprocess.{key}": str(value) for key, value in model.preprocess.plain().items()},
    }


def registered_results(store: Store) -> Iterator[tuple[str, Results]]:
    """Each finished run's, the newest first, named after the version that holds its model."""
    versions = all_pages(store.client.search_model_versions)
    names = {
        version.tags.get(FINGERPRINT_TAG): f"{version.name} v{version.version}: "
        for version in sorted(versions, key=lambda version: -int(version.version))
    }
    query = f"tags.`{RESULTS_TAG}` LIKE '%' AND attributes.status = 'FINISHED'"
    for run in all_pages(store.client.search_runs, [store.experiment_id], query):
        with TemporaryDirectory() as scratch:
            folder = store.files(run.info.artifact_uri).download_artifacts("results", scratch)
            try:
                results = Results.load(Path(folder))
            except RobustgateError:
                results = None
        if results is None or results.sha256 != run.data.tags[RESULTS_TAG]:
            raise RobustgateError(
                f"The results of MLflow's run {run.info.run_id} are not those that were "
                "registered. Restore its artifacts, or delete the run."
            )
        model = results.provenance.model
        yield names.get(model.fingerprint, "") + model.title, results
