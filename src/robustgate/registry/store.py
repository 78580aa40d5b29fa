"""Opening the MLflow store, and turning its failures into errors that name the remedy."""

import logging
import os
import re
import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import mlflow
from mlflow import MlflowClient
from mlflow.entities import Experiment
from mlflow.exceptions import MlflowException
from mlflow.store.artifact.artifact_repo import ArtifactRepository
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository
from requests import RequestException
from sqlalchemy.exc import SQLAlchemyError

from robustgate.errors import RobustgateError, gist
from robustgate.registry import sqlite
from robustgate.registry.addresses import URI_VARIABLE, Server, find_store
from robustgate.registry.mlflow_helpers import TAKEN, ignoring
from robustgate.spec.params import repro_command
from robustgate.spec.records import FORMAT_VERSION
from robustgate.storage.credentials import hide_in_message

EXPERIMENT = "robustgate"
FORMAT_TAG = "robustgate.format_version"

_TIMEOUT = "MLFLOW_HTTP_REQUEST_TIMEOUT"
_RETRIES = "MLFLOW_HTTP_REQUEST_MAX_RETRIES"
# Each applies unless the user has set it.
_SETTINGS = {
    # With MLflow's own settings, one call to a server that is down blocks for four minutes.
    _RETRIES: "2",
    "MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR": "1",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    # A pooled connection would outlive a database that is renamed, replaced or deleted.
    "MLFLOW_SQLALCHEMYSTORE_POOLCLASS": "NullPool",
}
# The first call finds out a server that hangs. Later ones may be uploads, which need longer.
_FIRST_CALL = {_TIMEOUT: "5", _RETRIES: "0"}


class EmptyStoreError(RobustgateError):
    """The store can be reached, or made, but has nothing of ours."""


@dataclass(frozen=True)
class Store:
    client: MlflowClient
    own_experiment: str | None  # None in a store that only other tools have written to
    address: str  # for messages
    params_file: Path  # the project's, from its root, for messages

    @property
    def experiment_id(self) -> str:
        if self.own_experiment is None:
            raise _empty(self.address, self.params_file)
        return self.own_experiment

    @property
    def repro(self) -> str:
        return repro_command(self.params_file)

    def files(self, location: str) -> ArtifactRepository:
        """The client's own methods remember where files were, even after the project has moved."""
        return get_artifact_repository(location, tracking_uri=self.client.tracking_uri)


@contextmanager
def open_store(
    home: Path, params_file: Path = Path("params.yaml"), *, create: bool = True
) -> Iterator[Store]:
    """The store of the project at `home`. Without `create`, one that is empty is an error."""
    logging.getLogger("mlflow").setLevel(logging.WARNING)
    place = find_store(home)
    if isinstance(place, Path) and not (create or sqlite.exists(place)):
        raise _empty(place, params_file)
    first_call = _unless_set(_FIRST_CALL)
    try:
        with _environment(_unless_set(_SETTINGS)), ExitStack() as stack:
            if isinstance(place, Server):
                stack.enter_context(_environment(place.credentials))
                uri, artifacts = place.uri, None
            else:
                stack.enter_context(sqlite.locked(place, EXPERIMENT))
                uri, artifacts = sqlite.database_uri(place), sqlite.artifacts_uri(place)
            stack.enter_context(_as_global(uri))
            client = MlflowClient(uri, uri)
            with _environment(first_call):
                experiment = client.get_experiment_by_name(EXPERIMENT)
            if experiment is None and create:
                experiment = _create_experiment(client, artifacts)
            if experiment is None and _is_empty(client):
                raise _empty(place, params_file)
            own = str(_usable(experiment).experiment_id) if experiment else None
            yield Store(client, own, str(place), params_file)
    except (MlflowException, RequestException, SQLAlchemyError, sqlite3.Error) as error:
        raise _failure(place, error) from None


def first_champion_steps(params_file: Path) -> str:
    return (
        f"To make a first champion, set `baseline: shipped` in {params_file}, run "
        f"{repro_command(params_file)}, then robustgate promote --first --reason TEXT."
    )


def _is_empty(client: MlflowClient) -> bool:
    experiments = [str(own.experiment_id) for own in client.search_experiments(max_results=2)]
    if len(experiments) > 1 or client.search_registered_models(max_results=1):
        return False
    return not (experiments and client.search_runs(experiments, max_results=1))


def _unless_set(variables: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in variables.items() if name not in os.environ}


@contextmanager
def _environment(variables: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


@contextmanager
def _as_global(uri: str) -> Iterator[None]:
    """Some client calls use the global URI, and would leave a stray mlflow.db without it."""
    before = mlflow.get_tracking_uri() if mlflow.is_tracking_uri_set() else None
    only_in_the_variable = before == os.environ.get(URI_VARIABLE)
    with _environment({URI_VARIABLE: uri}):
        mlflow.set_tracking_uri(uri)  # sets both a global and the variable; None clears both
        try:
            yield
        finally:
            mlflow.set_tracking_uri(None if only_in_the_variable else before)  # type: ignore[arg-type]


def _create_experiment(client: MlflowClient, artifacts: str | None) -> Experiment:
    tags = {
        FORMAT_TAG: str(FORMAT_VERSION),
        "mlflow.experimentKind": "custom_model_development",  # or the UI opens on LLM traces
    }
    with ignoring(TAKEN):  # another machine was first
        client.create_experiment(EXPERIMENT, artifacts, tags)
    experiment = client.get_experiment_by_name(EXPERIMENT)
    assert experiment is not None
    return experiment


def _usable(experiment: Experiment) -> Experiment:
    if experiment.lifecycle_stage != "active":
        raise RobustgateError(
            f"The MLflow experiment '{EXPERIMENT}' has been deleted. Bring it back with "
            f"`mlflow experiments restore --experiment-id {experiment.experiment_id}`."
        )
    if (version := experiment.tags.get(FORMAT_TAG, str(FORMAT_VERSION))) != str(FORMAT_VERSION):
        raise RobustgateError(
            f"The MLflow store has format {version}, but this robustgate reads format "
            f"{FORMAT_VERSION}. Upgrade robustgate."
        )
    return experiment


def _empty(place: Server | Path | str, params_file: Path) -> EmptyStoreError:
    return EmptyStoreError(
        f"Nothing is registered in MLflow at {place}. If the models are elsewhere, set "
        f"{URI_VARIABLE}. {first_champion_steps(params_file)}"
    )


def _failure(place: Server | Path, error: Exception) -> RobustgateError:
    text = hide_in_message(gist(error))  # a server's error can quote its database's address
    fault = f"failed: {text[:300]}"
    remedy = f"Check {URI_VARIABLE}, and that the server is up and can reach its database"
    if "database schema" in text:
        remedy = "Use the version of MLflow that last opened it"
    elif isinstance(place, Path):
        remedy = "If the file is damaged, restore it, or move it away to start a new store"
    elif "Invalid Host header" in text:
        fault, remedy = "does not accept that host name", "Add it to the server's --allowed-hosts"
    elif re.search(r"code 40[13]\b|^40[13] |UNAUTHENTICATED|PERMISSION_DENIED", text):
        fault = "refused access"
        remedy = (
            "Check MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD, or "
            "MLFLOW_TRACKING_TOKEN, and that account's permissions"
        )
    elif "timed out" in text:
        fault = "did not answer in time"
        remedy = f"Check that the server is up, or raise {_TIMEOUT} if it is only slow"
    elif cause := re.search(r"\[(?:Errno|WinError) -?\d+\] ([\w ]+)", text):
        fault = f"cannot be reached ({cause[1]})"
        remedy = f"Check {URI_VARIABLE} and that the server is up"
    return RobustgateError(
        f"MLflow at {place} {fault}. {remedy}, then run again. Any results are kept."
    )
