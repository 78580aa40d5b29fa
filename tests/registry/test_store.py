"""Finding and opening the store, and what is said when that fails."""

import base64
import logging
import os
import shutil
import sqlite3
from contextlib import closing, contextmanager
from functools import partial
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest

from robustgate.registry.addresses import find_store
from robustgate.registry.store import open_store
from tests.registry.processes import killed_before_write
from tests.registry.servers import held_port
from tests.registry.support import NAME, ProcessGroup
from tests.support import refused, write

PASSWORD, ESCAPED = "hunter2@/x", "hunter2%40%2Fx"


def opened(home, **options):
    with open_store(home, **options):
        pass


def test_an_empty_database_is_made_again(local):
    write(local.home / "mlflow.db", "")
    assert local.register().version == 1


def test_a_damaged_store_is_named_and_left_alone(tmp_path):
    write(tmp_path / "mlflow.db", "not a database" * 100)
    with refused("mlflow.db", "damaged"):
        opened(tmp_path)
    assert (tmp_path / "mlflow.db").read_text() == "not a database" * 100


def test_a_store_from_a_newer_mlflow_is_not_called_damaged(local):
    with closing(sqlite3.connect(local.home / "mlflow.db")) as connection, connection:
        connection.execute("UPDATE alembic_version SET version_num = 'newer'")
    with refused("version of MLflow"):
        opened(local.home)


def test_reading_creates_no_store(tmp_path):
    with refused("Nothing is registered", "promote --first"):
        opened(tmp_path, create=False)
    assert not list(tmp_path.iterdir())


def test_reading_creates_nothing_on_a_server(remote):
    for _ in range(2):
        with refused("Nothing is registered", "http://127.0.0.1"):
            opened(remote.home, create=False)
    remote.crown(1)
    assert not list(remote.home.iterdir())


def test_the_champion_loads_after_the_project_has_moved(local, tmp_path):
    local.crown(1)
    home = local.home.rename(tmp_path / "100% moved?")
    moved = ProcessGroup(home, home / "mlruns")
    assert moved.served() == 1
    moved.gate(2, against=1)
    moved.promote(2)
    assert (moved.served(), moved.rollback().version, moved.served()) == (2, 1, 1)
    assert not local.home.exists()


def test_a_copy_of_a_project_leaves_the_original_alone(local, tmp_path):
    local.register()
    home = shutil.copytree(local.home, tmp_path / "copy")
    ProcessGroup(home, home / "mlruns").gate()
    assert [len(list(h.glob("**/verdict.json"))) for h in (local.home, home)] == [0, 1]


def test_a_named_sqlite_file_is_treated_like_the_projects_own(local, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/missing.db")
    with refused("Nothing is registered", "missing.db"):
        opened(local.home, create=False)
    assert not (tmp_path / "missing.db").exists()
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{local.home}/mlflow.db")
    (elsewhere := tmp_path / "elsewhere").mkdir()
    ProcessGroup(elsewhere, local.artifacts).crown(1)
    assert not list(elsewhere.iterdir())
    monkeypatch.delenv("MLFLOW_TRACKING_URI")
    assert local.served() == 1


@pytest.mark.parametrize(
    ("variable", "uri", "message"),
    [
        ("TRACKING", "http://ann:hunter2@127.0.0.1:{port}", "cannot be reached"),
        ("TRACKING", "https://hunter2@127.0.0.1:{port}/mlflow", "server is up"),
        ("TRACKING", "http://ann:hunter2/x@127.0.0.1:{port}", "MLFLOW_TRACKING_PASSWORD"),
        ("TRACKING", "http://127.0.0.1:{port}/hunter2@127.0.0.1", "MLFLOW_TRACKING_PASSWORD"),
        ("TRACKING", "http://127.0.0.1:{port}?token=hunter2", "MLFLOW_TRACKING_PASSWORD"),
        ("TRACKING", "postgresql+psycopg2://ann:hunter2@127.0.0.1:{port}/db", "mlflow server"),
        ("TRACKING", "ann:hunter2@127.0.0.1:{port}", "names no server"),
        ("TRACKING", "./mlruns", "names no server"),
        ("REGISTRY", "http://ann:hunter2@127.0.0.1:{port}", "Unset MLFLOW_REGISTRY_URI"),
    ],
)
def test_a_store_that_cannot_be_used_is_an_error_without_the_password(
    tmp_path, monkeypatch, variable, uri, message
):
    monkeypatch.chdir(tmp_path)
    with held_port(listening=False) as port:
        monkeypatch.setenv(f"MLFLOW_{variable}_URI", uri.format(port=port))
        with refused(message) as caught:
            opened(tmp_path)
    assert "hunter2" not in str(caught.value)
    assert not list(tmp_path.iterdir())


def test_a_server_that_never_answers_is_given_up_on(tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_TIMEOUT", "1")
    with held_port(listening=True) as port:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{port}")
        with refused(f"127.0.0.1:{port} did not answer", "results are kept"):
            opened(tmp_path)


@contextmanager
def proxy(upstream, meddle):
    """Stands before the server. `meddle(request, forward)` returns a status and a body."""

    class Handler(BaseHTTPRequestHandler):
        def answer(self):
            content = self.rfile.read(int(self.headers.get("Content-Length", 0)))

            def forward():
                with closing(HTTPConnection(upstream.removeprefix("http://"))) as connection:
                    connection.request(self.command, self.path, content, dict(self.headers))
                    response = connection.getresponse()
                    return response.status, response.read()

            status, body = meddle(self, forward)
            self.send_response(status)
            self.end_headers()
            self.wfile.write(body)

        do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = answer  # noqa: N815

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as front:
        Thread(target=front.serve_forever).start()
        try:
            yield f"127.0.0.1:{front.server_port}"
        finally:
            front.shutdown()


def test_credentials_in_the_uri_are_sent_and_appear_nowhere(
    remote, server, monkeypatch, caplog, capfd
):
    def demand_a_password(request, forward):
        right = f"Basic {base64.b64encode(f'ann:{PASSWORD}'.encode()).decode()}"
        return forward() if request.headers["Authorization"] == right else (401, b"Who is it?")

    caplog.set_level(logging.DEBUG)
    with proxy(server.uri, demand_a_password) as address:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://ann:hunter2@{address}")
        with refused(f"http://{address} refused access") as caught:
            remote.register()
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://ann:{ESCAPED}@{address}")
        environment = dict(os.environ)
        remote.crown(1)
        assert dict(os.environ) == environment
        records = [caught.value, remote.history(), remote.runs_and_versions()]
    records += [path.read_bytes() for path in remote.artifacts.rglob("*") if path.is_file()]
    assert "hunter2" not in repr([records, caplog.text, capfd.readouterr()])


def test_a_claim_whose_answer_is_lost_still_wins(remote, server, monkeypatch):
    def lose_the_first_answer(request, forward):
        answer = forward()
        if request.path.endswith("registered-models/create") and not lost:
            lost.append(answer)
            return 502, b"Bad gateway"
        return answer

    lost = []
    remote.gate()
    with proxy(server.uri, lose_the_first_answer) as address:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://{address}")
        assert remote.promote(1, first=True, reason="To begin").number == 1
    assert lost


def test_a_server_that_fails_during_an_upload_is_an_error_and_the_next_run_goes_on(
    remote, server, monkeypatch
):
    def refuse_uploads(request, forward):
        return (507, b"Disk full") if request.command == "PUT" else forward()

    with proxy(server.uri, refuse_uploads) as address, monkeypatch.context() as patch:
        patch.setenv("MLFLOW_TRACKING_URI", f"http://{address}")
        with refused("507", "results are kept"):
            remote.register()
    assert (remote.logged_models(), remote.registered_models()) == ([], [])
    assert remote.register().version == 1


@pytest.mark.parametrize("made", [False, True])
def test_a_failed_version_keeps_its_files_only_if_it_was_made(remote, server, monkeypatch, made):
    def fail_to_answer(request, forward):
        if not request.path.endswith("model-versions/create"):
            return forward()
        if made:
            forward()
        return 507, b"Disk full"

    with proxy(server.uri, fail_to_answer) as address, monkeypatch.context() as patch:
        patch.setenv("MLFLOW_TRACKING_URI", f"http://{address}")
        with refused("507"):
            remote.register()
    assert len(remote.logged_models()) == made
    assert (remote.register().version, remote.served("/1")) == (1, 1)
    assert len(remote.logged_models()) == 1


@contextmanager
def forbidding(server, monkeypatch, *endpoints):
    """As MLflow's basic auth answers a user who lacks a permission."""

    def refuse(request, forward):
        forbidden = request.command != "GET" and request.path.endswith(endpoints)
        return (403, b"Permission denied") if forbidden else forward()

    with proxy(server.uri, refuse) as address, monkeypatch.context() as patch:
        patch.setenv("MLFLOW_TRACKING_URI", f"http://{address}")
        yield


def test_a_user_who_may_only_read_the_model_leaves_nothing_behind(remote, server, monkeypatch):
    remote.crown(1, 2)
    remote.gate(3, against=2)
    forced = partial(remote.promote, 1, force=True, reason="Mine")
    with forbidding(server, monkeypatch, "/alias", "/set-tag", "/delete-tag"):
        for command in (remote.rollback, partial(remote.promote, 3), forced):
            with refused("refused access"):
                command()
    assert remote.registered_models() == [NAME]
    assert (remote.promote(2), remote.served(), len(remote.moves())) == (None, 2, 2)
    assert remote.rollback().version == 1


@pytest.mark.slow
def test_a_claim_that_only_its_maker_may_delete_blocks_nobody(remote, server, monkeypatch):
    remote.crown(1, 2)
    remote.gate(3, against=2)
    assert killed_before_write(2, partial(remote.promote, 3))
    with forbidding(server, monkeypatch, "registered-models/delete"):
        assert (remote.promote(3), remote.served()) == (None, 3)
        assert [remote.rollback().version for _ in range(2)] == [2, 1]
    assert (remote.served(), remote.history().notes) == (1, ())


def test_a_user_who_may_edit_but_not_delete_can_gate_again_and_promote(remote, server, monkeypatch):
    remote.crown(1, 2)
    remote.gate(3, against=1)
    deletions = "model-versions/delete-tag", "model-versions/delete", "registered-models/delete"
    with forbidding(server, monkeypatch, *deletions):
        remote.gate(3, against=2)
        assert remote.promote(3).version == 3
    assert remote.served() == 3


@pytest.mark.parametrize(
    ("uri", "service"),
    [
        ("databricks", "Databricks"),
        ("databricks://profile", "Databricks"),
        ("databricks-uc", "Databricks"),
        ("https://adb-1.2.azuredatabricks.net/", "Databricks"),
        ("azureml://westus.api.azureml.ms/mlflow/v1.0/subscriptions/1", "Azure ML"),
    ],
)
def test_a_hosted_registry_that_cannot_work_is_refused_by_name(uri, service, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    with refused(f"names {service},"):
        find_store(tmp_path)


def test_a_teams_own_older_database_is_not_upgraded(local):
    database = local.home / "mlflow.db"
    with closing(sqlite3.connect(database)) as connection, connection:
        connection.execute("UPDATE experiments SET name = 'theirs' WHERE name = 'robustgate'")
        connection.execute("UPDATE alembic_version SET version_num = '451aebb31d03'")
    before = database.read_bytes()
    with refused("opening it would change it", "mlflow db upgrade"):
        local.register()
    assert database.read_bytes() == before


def test_a_mistyped_scheme_does_not_show_the_password(tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "htps://ann:sesame@127.0.0.1")
    with refused("MLFLOW_TRACKING_URI") as caught, open_store(tmp_path):
        pass
    assert "sesame" not in str(caught.value)
