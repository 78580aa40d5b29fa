"""Reaching the user's Ray cluster, asking what it has, and sending folders to it."""

import logging
import os
import socket
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from robustgate.errors import RobustgateError, gist
from robustgate.spec.run_config import Device
from robustgate.storage.files import replacing

ADDRESS = "RAY_ADDRESS"
_CONNECT_SECONDS = 10
# One process gains little from more, so a larger node runs several.
_MOST_CORES = 8

FolderContents = Mapping[str, bytes]  # of a folder, by path


class TaskResources(NamedTuple):
    """What one task asks Ray for."""

    cpus: int
    gpus: int


def connect() -> Any:
    """The `ray` module, connected. Left to itself, Ray would start a cluster on this machine."""
    try:
        import ray
    except ImportError:
        raise RobustgateError(
            "The ray executor needs that package. Run pip install 'robustgate[ray]'."
        ) from None
    if ray.is_initialized():
        return ray
    address = os.environ.get(ADDRESS, "").strip()
    if address in ("", "local"):
        raise RobustgateError(
            f"The executor is ray, but {ADDRESS} names no cluster. Set it to HOST:6379 on one of "
            "the cluster's machines or to ray://HOST:10001 elsewhere, or use the local executor."
        )
    try:
        if address != "auto":
            _knock(address)
        ray.init(address, logging_level=logging.ERROR)
    except (OSError, RuntimeError, ValueError) as error:
        raise RobustgateError(
            f"Could not join the Ray cluster at {address} ({gist(error)}). Check {ADDRESS}, and "
            "that the cluster is running with the same versions of Ray and Python."
        ) from None
    return ray


def has_gpus() -> bool:
    return any(node.get("GPU", 0) >= 1 for node in _nodes())


def task_resources(device: Device) -> TaskResources:
    """One GPU and its part of the cores; or a node's cores. It fits on the smallest node."""
    gpus = int(device == "cuda")
    nodes = [node for node in _nodes() if node.get("CPU", 0) >= 1 and node.get("GPU", 0) >= gpus]
    if not nodes:
        raise RobustgateError(
            "The device is cuda, but no node of the Ray cluster offers a GPU. Add one, or set the "
            "device to cpu."
            if gpus
            else "No node of the Ray cluster offers a CPU. Add one, and run again."
        )
    cores = min(node["CPU"] / (node["GPU"] if gpus else 1) for node in nodes)
    return TaskResources(min(max(int(cores), 1), _MOST_CORES), gpus)


def room_for(task: TaskResources) -> int:
    """How many such tasks the living nodes can run at once."""

    def room(node: dict[str, float]) -> float:
        by_cores = node.get("CPU", 0) // task.cpus
        return min(by_cores, node.get("GPU", 0)) if task.gpus else by_cores

    return sum(int(room(node)) for node in _nodes())


def contents_of(folder: Path) -> FolderContents:
    files = (path for path in folder.rglob("*") if path.is_file() and path.suffix != ".pyc")
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def write_contents(contents: FolderContents, folder: Path) -> None:
    for name, content in contents.items():
        with replacing(folder / name) as partial:
            partial.write_bytes(content)


def _nodes() -> list[dict[str, float]]:
    return [node["Resources"] for node in connect().nodes() if node["Alive"]]


def _knock(address: str) -> None:
    """Ray would try a dead address for many minutes."""
    url = urlsplit(address if "://" in address else f"//{address}")
    if not url.hostname or not url.port or url.scheme not in ("", "ray"):
        raise ValueError("it is neither HOST:PORT nor ray://HOST:PORT")
    socket.create_connection((url.hostname, url.port), _CONNECT_SECONDS).close()
