"""What needs no running cluster."""

import socket
import sys

import pytest

from robustgate.evaluation.executors import ray_cluster
from robustgate.evaluation.executors.ray_cluster import (
    connect,
    room_for,
    task_resources,
)
from tests.support import refused


@pytest.fixture(autouse=True)
def _never_started(monkeypatch):
    monkeypatch.setattr("ray.init", lambda *_, **__: pytest.fail("Ray was started"))


@pytest.mark.parametrize("address", ["", "local"])
def test_no_cluster_is_started_for_want_of_an_address(monkeypatch, address):
    monkeypatch.setenv("RAY_ADDRESS", address)
    with refused("RAY_ADDRESS names no cluster"):
        connect()


def test_a_dead_or_malformed_address_is_refused_at_once(monkeypatch):
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        place = f"127.0.0.1:{silent.getsockname()[1]}"
        for address, cause in (
            (place, "refused"),
            (f"ray://{place}", "refused"),
            (f"http://{place}", "neither HOST:PORT"),
        ):
            monkeypatch.setenv("RAY_ADDRESS", address)
            with refused(f"Could not join the Ray cluster at {address}", cause):
                connect()


def test_the_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    with refused("robustgate[ray]"):
        connect()


def test_a_task_fits_the_smallest_node(monkeypatch):
    nodes = [{}, {"CPU": 4.0}, {"CPU": 24.0, "GPU": 4.0}, {"CPU": 64.0, "GPU": 1.0}]
    monkeypatch.setattr(ray_cluster, "_nodes", lambda: nodes)
    assert (task_resources("cpu"), room_for(task_resources("cpu"))) == ((4, 0), 23)
    assert (task_resources("cuda"), room_for(task_resources("cuda"))) == ((6, 1), 5)
