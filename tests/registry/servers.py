"""Real servers on 127.0.0.1: a throwaway PostgreSQL cluster, and `mlflow server` on top of it."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.request import urlopen

import psycopg2


def postgres_programs():
    """The folder of the server's programs, which Debian keeps off PATH. None if there is none."""
    found = [*Path("/usr/lib/postgresql").glob("*/bin/initdb"), shutil.which("initdb")]
    return next((Path(path).resolve().parent for path in found if path), None)


@contextmanager
def postgres(programs):
    """Yields the address of an empty database."""
    user = "postgres" if os.geteuid() == 0 else None  # it refuses to run as root
    port = _free_port()
    uri = f"postgresql://mlflow@127.0.0.1:{port}/postgres"
    with TemporaryDirectory() as folder:  # only their owner may enter pytest's folders
        if user:
            shutil.chown(folder, user)
        options = {"user": user, "cwd": folder, "env": os.environ | {"LC_ALL": "C"}}
        create = [programs / "initdb", "data", "-Umlflow", "-Atrust", "-EUTF8", "--no-sync"]
        subprocess.run(create, check=True, stdout=subprocess.DEVNULL, **options)
        serve = [programs / "postgres", "-Ddata", "-h127.0.0.1", f"-p{port}", "-k", "", "-F"]
        with _running(serve, Path(folder, "log"), lambda: psycopg2.connect(uri), **options):
            yield uri


@contextmanager
def mlflow_server(database, folder):
    """Yields its address. The options are those in docs/mlflow.md."""
    port = _free_port()
    uri = f"http://127.0.0.1:{port}"
    serve = [
        *(sys.executable, "-m", "mlflow", "server", "--host=127.0.0.1", f"--port={port}"),
        f"--backend-store-uri={database.replace('postgresql:', 'postgresql+psycopg2:')}",
        f"--artifacts-destination={folder / 'artifacts'}",
        "--workers=1",
    ]
    env = os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    probe = f"{uri}/api/2.0/mlflow/registered-models/search"
    with _running(serve, folder / "log", lambda: urlopen(probe, timeout=60), cwd=folder, env=env):
        yield uri


@contextmanager
def model_server(model_uri, folder):
    """Yields the address to post to."""
    port = _free_port()
    serve = [sys.executable, "-m", "mlflow", "models", "serve", f"--model-uri={model_uri}"]
    serve += ["--host=127.0.0.1", f"--port={port}", "--env-manager=local"]
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    uri, env = f"http://127.0.0.1:{port}", os.environ | {"PATH": path}
    with _running(serve, folder / "serving.log", lambda: urlopen(f"{uri}/ping"), env=env):
        yield f"{uri}/invocations"


def wipe(database):
    with closing(psycopg2.connect(database)) as connection, connection:
        connection.cursor().execute("TRUNCATE experiments, registered_models CASCADE")


@contextmanager
def held_port(*, listening):
    """A port that refuses connections or, if `listening`, takes them and never answers."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        if listening:
            held.listen()
        yield held.getsockname()[1]


def _free_port():
    with held_port(listening=False) as port:
        return port


@contextmanager
def _running(command, log, connect, **options):
    with log.open("w") as file:
        process = subprocess.Popen(
            command, stdout=file, stderr=subprocess.STDOUT, start_new_session=True, **options
        )
    try:
        for _ in range(1500):
            assert process.poll() is None, log.read_text()
            try:
                connect().close()
                break
            except (OSError, psycopg2.OperationalError):
                time.sleep(0.2)
        else:
            raise AssertionError(f"{command[0]} never answered: {log.read_text()}")
        yield
    finally:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGTERM)
            process.wait()
