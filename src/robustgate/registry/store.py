"""Opening the MLflow store: a server if one is named, else an SQLite file in the project."""

import logging
import os
import re
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import mlflow
from filelock import FileLock
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException
from sqlalchemy.exc import SQLAlchemyError

from robustgate.errors import RobustgateError, gist
from robustgate.files import replacing
from robustgate.spec.records import FORMAT_VERSION

DATABASE = "mlflow.db"
ARTIFACTS = "mlruns"
EXPERIMENT = "robustgate"
FORMAT_TAG = "robustgate.format_version"

_URI_VARIABLE = "MLFLOW_TRACKING_URI"
_DEFAULTS = {
    # With MLflow's own settings, one call to a server that is down blocks for four minutes.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2",
    "MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR": "1",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
}
# Where the embedded store keeps absolute paths.
_PATH_COLUMNS = (
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("logged_models", "artifact_location"),
    ("model_versions", "storage_location"),
)


@dataclass(frozen=True)
class Store:
    client: MlflowClient
    experiment_id: str


@contextmanager
def open_store(home: Path) -> Iterator[Store]:
    """The project's store, locked against the project's other processes."""
    for name, value in _DEFAULTS.items():
        os.environ.setdefault(name, value)
    logging.getLogger("mlflow").setLevel(logging.WARNING)
    server = os.environ.get(_URI_VARIABLE)
    home = home.resolve()
    try:
        with FileLock(home / f"{DATABASE}.lock"):
            uri = server or _embedded(home)
            with _as_global(uri):
                client = MlflowClient(uri, None if server else uri)
                location = None if server else (home / ARTIFACTS).as_uri()
                yield Store(client, _experiment(client, location))
    except (MlflowException, SQLAlchemyError, sqlite3.Error) as error:
        remedy = (
            "Check MLFLOW_TRACKING_URI and that the server is up"
            if server
            else "If the file is damaged, restore it, or move it away to start a new store"
        )
        message = (
            f"MLflow at {server or home / DATABASE} failed: {gist(error)[:300]}. "
            f"{remedy}, then run again. The results are kept."
        )
        raise RobustgateError(re.sub(r"://\S*@", "://", message)) from None


@contextmanager
def _as_global(uri: str) -> Iterator[None]:
    """Some client calls use the global URI, and would leave a stray mlflow.db without it."""
    before = mlflow.get_tracking_uri() if mlflow.is_tracking_uri_set() else None
    variable = os.environ.get(_URI_VARIABLE)
    mlflow.set_tracking_uri(uri)  # sets both a global and the variable; None clears both
    try:
        yield
    finally:
        mlflow.set_tracking_uri(None if before == variable else before)  # type: ignore[arg-type]
        if variable is not None:
            os.environ[_URI_VARIABLE] = variable


def _embedded(home: Path) -> str:
    database = home / DATABASE
    if database.exists() and database.stat().st_size:  # a running UI recreates a deleted one empty
        _follow_move(database, (home / ARTIFACTS).as_uri())
    else:
        # MLflow makes its tables in many steps, and a store killed among them stays broken.
        with replacing(database) as partial, _as_global(uri := _sqlite_uri(partial)):
            MlflowClient(uri, uri).search_registered_models(max_results=1)
    return _sqlite_uri(database)


def _sqlite_uri(path: Path) -> str:
    return "sqlite:///" + path.as_posix().replace("%", "%25").replace("?", "%3F")


def _follow_move(database: Path, artifacts: str) -> None:
    """After the project is moved or copied, keep MLflow from using the old folder."""
    with closing(sqlite3.connect(database)) as connection, connection:
        query = "SELECT artifact_location FROM experiments WHERE name = ?"
        for (old,) in connection.execute(query, (EXPERIMENT,)).fetchall():
            if old == artifacts or not (old.startswith("file:") and old.endswith(ARTIFACTS)):
                continue
            for table, column in _PATH_COLUMNS:
                connection.execute(
                    f"UPDATE {table} SET {column} = :new || substr({column}, length(:old) + 1) "
                    f"WHERE substr({column}, 1, length(:old)) = :old",
                    {"old": old, "new": artifacts},
                )


def _experiment(client: MlflowClient, location: str | None) -> str:
    experiment = client.get_experiment_by_name(EXPERIMENT)
    if experiment is None:
        tags = {
            FORMAT_TAG: str(FORMAT_VERSION),
            "mlflow.experimentKind": "custom_model_development",  # or the UI opens on LLM traces
        }
        return client.create_experiment(EXPERIMENT, location, tags)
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
    return str(experiment.experiment_id)
