import os
import shutil
from types import SimpleNamespace

import pytest

from robustgate.registry.store import open_store
from tests.registry import servers
from tests.registry.support import ProcessGroup


@pytest.fixture(scope="session")
def empty_store(tmp_path_factory):
    home = tmp_path_factory.mktemp("store")
    with open_store(home):
        return home


@pytest.fixture(scope="session")
def running_server(tmp_path_factory):
    if (programs := servers.postgres_programs()) is None:
        give_up = pytest.fail if os.environ.get("ROBUSTGATE_TEST_POSTGRES") else pytest.skip
        give_up("PostgreSQL is not installed (apt-get install postgresql)")
    folder = tmp_path_factory.mktemp("server")
    with servers.postgres(programs) as database, servers.mlflow_server(database, folder) as uri:
        yield SimpleNamespace(uri=uri, database=database, artifacts=folder / "artifacts")


@pytest.fixture
def server(running_server, monkeypatch):
    """The server, empty, as the store that MLFLOW_TRACKING_URI names."""
    servers.wipe(running_server.database)
    shutil.rmtree(running_server.artifacts, ignore_errors=True)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", running_server.uri)
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_TIMEOUT", "120")  # a busy machine is not a failure
    return running_server


@pytest.fixture
def local(empty_store, tmp_path):
    """A team that uses the embedded store."""
    home = shutil.copytree(empty_store, tmp_path / "my prøject")
    return ProcessGroup(home, home / "mlruns")


@pytest.fixture
def remote(server, tmp_path):
    """A team that uses the server."""
    (home := tmp_path / "project").mkdir()
    return ProcessGroup(home, server.artifacts)


@pytest.fixture(params=["local", "remote"])
def team(request):
    return request.getfixturevalue(request.param)
