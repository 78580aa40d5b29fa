"""Reading back the results that were registered."""

from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from mlflow.entities.model_registry import ModelVersion

from robustgate.errors import RobustgateError
from robustgate.registry.mlflow_helpers import every
from robustgate.registry.model_files import FINGERPRINT_TAG
from robustgate.registry.registration import RESULTS_TAG
from robustgate.registry.store import Store
from robustgate.results.results import Results


def registered_results(store: Store) -> Iterator[tuple[str, Results]]:
    """Each finished run's, the newest first, named after the version that holds its model."""
    versions: list[ModelVersion] = list(every(store.client.search_model_versions))
    names = {
        version.tags.get(FINGERPRINT_TAG): f"{version.name} v{version.version}: "
        for version in sorted(versions, key=lambda version: -int(version.version))
    }
    query = f"tags.`{RESULTS_TAG}` LIKE '%' AND attributes.status = 'FINISHED'"
    for run in every(store.client.search_runs, [store.experiment_id], query):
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
