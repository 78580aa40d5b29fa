"""Where the store is: on the server that `MLFLOW_TRACKING_URI` names, else in an SQLite file."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote, urlsplit

from robustgate.errors import RobustgateError
from robustgate.storage.credentials import hide_credentials

URI_VARIABLE = "MLFLOW_TRACKING_URI"
DATABASE = "mlflow.db"
ARTIFACTS = "mlruns"  # the folder beside a database

_SQLITE = "sqlite:///"
_NO_SERVER = ("", "file", "mssql", "mysql", "postgres", "postgresql", "sqlite")
# A change of champion needs aliases, and a registered model with a name that these refuse.
_HOSTED = {
    "Databricks": r"databricks(-uc)?(:|$)|https?://[^/]*\.(azuredatabricks\.net|databricks\.com)\b",
    "Azure ML": r"azureml:|https?://[^/]*\.azureml\.ms\b",
}


@dataclass(frozen=True)
class Server:
    uri: str  # without credentials, so that nothing that quotes it can show them
    credentials: dict[str, str] = field(repr=False)  # as MLflow's environment variables

    def __str__(self) -> str:
        return hide_credentials(self.uri)  # a scheme that is not HTTP keeps its own


def find_store(home: Path) -> Server | Path:
    """A server, or the path of an SQLite database."""
    uri = os.environ.get(URI_VARIABLE, "").strip()
    if os.environ.get("MLFLOW_REGISTRY_URI", "").strip() not in ("", uri):
        raise RobustgateError(
            f"MLFLOW_REGISTRY_URI differs from {URI_VARIABLE}, but robustgate keeps versions in "
            "one store with their evidence. Unset MLFLOW_REGISTRY_URI."
        )
    if not uri or uri.startswith(_SQLITE):
        return (home / (unquote(uri.removeprefix(_SQLITE)) or DATABASE)).resolve()
    for service, pattern in _HOSTED.items():
        if re.match(pattern, uri, re.IGNORECASE):
            raise RobustgateError(
                f"{URI_VARIABLE} names {service}, whose registry cannot hold robustgate's "
                "record of champions. Give the address of an `mlflow server`, or unset it for "
                f"robustgate's commands to use the project's {DATABASE}."
            )
    scheme = re.match(r"(?:([a-zA-Z][\w-]+)(?:\+\w+)?://)?", uri)
    assert scheme is not None
    if (scheme[1] or "").lower() in _NO_SERVER:
        raise RobustgateError(
            f"{URI_VARIABLE} names no server, so the models' files would stay on this machine. "
            "Give the address of an `mlflow server`, such as https://mlflow.example.com, or "
            f"{_SQLITE}PATH, or unset it to use the project's {DATABASE}."
        )
    return _server(uri) if uri.lower().startswith("http") else Server(uri, {})


def _server(uri: str) -> Server:
    try:
        parts = urlsplit(uri)
        # An unescaped / ? or # in a password would make part of it the host, or the path.
        intact = parts.port != 0 and not (parts.query or parts.fragment)
        intact = intact and bool(parts.hostname) and not re.search("[^/]@", parts.path)
    except ValueError:
        intact = False
    if not intact:
        raise RobustgateError(
            f"{URI_VARIABLE} is not of the form https://HOST:PORT/PATH. If it holds a password, "
            "move that to MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD."
        )
    given = {"MLFLOW_TRACKING_USERNAME": parts.username, "MLFLOW_TRACKING_PASSWORD": parts.password}
    return Server(
        parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl(),
        {name: unquote(value) for name, value in given.items() if value},
    )
