"""The SQLite store: created in one step, and kept right when its folder moves."""

import glob
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from filelock import FileLock
from mlflow import MlflowClient

from robustgate.errors import RobustgateError
from robustgate.registry.addresses import ARTIFACTS
from robustgate.storage.files import replacing

# Where MLflow keeps absolute paths.
_PATH_COLUMNS = (
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("logged_models", "artifact_location"),
    ("model_versions", "storage_location"),
)


def database_uri(database: Path) -> str:
    return "sqlite:///" + database.as_posix().replace("%", "%25").replace("?", "%3F")


def artifacts_uri(database: Path) -> str:
    return database.with_name(ARTIFACTS).as_uri()


def exists(database: Path) -> bool:
    return database.exists() and database.stat().st_size > 0  # a running UI recreates one empty


@contextmanager
def locked(database: Path, experiment: str) -> Iterator[None]:
    """SQLite has one writer at a time, so processes wait for their turn here, with no timeout."""
    with FileLock(f"{database}.lock"):
        if exists(database):
            _require_no_upgrade(database, experiment)
            _follow_move(database, experiment)
        else:
            _create(database)
        yield


def _create(database: Path) -> None:
    """MLflow makes its tables in many steps, and a store killed among them stays broken.

    The caller holds the lock, so any other partial file is from a process that was killed.
    """
    for abandoned in database.parent.glob(f"{glob.escape(database.name)}.{'?' * 32}.partial*"):
        abandoned.unlink()
    with replacing(database) as partial:
        uri = database_uri(partial)
        MlflowClient(uri, uri).search_registered_models(max_results=1)


def _require_no_upgrade(database: Path, experiment: str) -> None:
    """MLflow migrates whatever it opens, and a team's own older MLflow would then refuse it."""
    with closing(sqlite3.connect(database)) as connection:
        query = "SELECT 1 FROM experiments WHERE name = ?"
        if connection.execute(query, (experiment,)).fetchone():
            return
        found = connection.execute("SELECT version_num FROM alembic_version").fetchall()
    from mlflow.store.db.utils import _get_latest_schema_revision

    if found != [(_get_latest_schema_revision(),)]:
        raise RobustgateError(
            f"{database} was made by another version of MLflow, and opening it would change it. "
            "Set MLFLOW_TRACKING_URI to sqlite:///robustgate.db for a store of its own; or back "
            f"it up, and run: mlflow db upgrade {database_uri(database)}"
        )


def _follow_move(database: Path, experiment: str) -> None:
    """After the project is moved or copied, keep MLflow from using the old folder."""
    new = artifacts_uri(database)
    with closing(sqlite3.connect(database)) as connection, connection:
        query = "SELECT artifact_location FROM experiments WHERE name = ?"
        for (old,) in connection.execute(query, (experiment,)).fetchall():
            if old == new or not (old.startswith("file:") and old.endswith(ARTIFACTS)):
                continue
            for table, column in _PATH_COLUMNS:
                connection.execute(
                    f"UPDATE {table} SET {column} = :new || substr({column}, length(:old) + 1) "
                    f"WHERE substr({column}, 1, length(:old)) = :old",
                    {"old": old, "new": new},
                )
