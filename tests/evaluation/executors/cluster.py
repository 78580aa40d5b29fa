"""A Ray cluster on a network that has only loopback, whose nodes cannot see the driver's files."""

import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import suppress
from itertools import count
from pathlib import Path

import psutil

ENVIRONMENT = {
    "RAY_ADDRESS": "127.0.0.1:6379",
    "RAY_AUTH_MODE": "disabled",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_CLIENT_SERVER_CHECK_CHANNEL_TIMEOUT_S": "300",
    # Ray's client server forks among gRPC's threads, and gRPC's handlers then crash the child.
    "GRPC_ENABLE_FORK_SUPPORT": "0",
    # On Linux too, this makes Ray take 127.0.0.1 and not look for an outward address.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
}
_PRIVATE_NETWORK = ["unshare", "--map-root-user", "--net"]


def can_isolate():
    probe = [*_PRIVATE_NETWORK, "--mount", "ip", "link", "set", "lo", "up"]
    return bool(shutil.which("unshare")) and not subprocess.run(probe, check=False).returncode


class Cluster:
    def __init__(self, hidden):
        self.hidden, self._nodes = hidden, {}
        self._ports = count(20000, 10)  # the network is ours alone
        self.folder = Path(tempfile.mkdtemp(prefix="ray", dir="/tmp"))  # sockets need short paths
        self._network = subprocess.Popen(
            [*_PRIVATE_NETWORK, "sh", "-c", "ip link set lo up && echo up && read _"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        assert self._network.stdout.readline() == b"up\n"
        self.inside = ["nsenter", f"-t{self._network.pid}", "-U", "-n", "--preserve-credentials"]

    def add(self, role="worker", gpus=0, **environment):
        """Returns the start of the node's id. Ray gives a node a fixed 15 s or so to come up."""
        for _ in range(3):
            if name := self._start(role, gpus, environment):
                return name
            self.kill(None)
        raise AssertionError("The Ray node did not start")

    def _start(self, role, gpus, environment):
        own = {"ROBUSTGATE_CACHE": tempfile.mkdtemp(dir=self.folder), "HOME": str(self.folder)}
        script = [Path(__file__).with_name("node.py"), role, str(gpus), str(next(self._ports))]
        folders = [self.folder, self.hidden]
        process = subprocess.Popen(
            [*self.inside, "unshare", "--mount", sys.executable, "-P", *script, *folders],
            cwd=self.folder,
            env=os.environ | ENVIRONMENT | own | environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        self._nodes[None] = process
        if not (ready := next((line for line in process.stdout if line[:5] == "ready"), None)):
            return None
        _, name, visible = ready.split()
        self._nodes[name] = self._nodes.pop(None)
        assert visible == "0"
        assert any(self.hidden.iterdir())
        return name

    def kill(self, name):
        """Every process of the node at once, as when its machine loses power."""
        node = self._nodes.pop(name)
        for process in psutil.Process(node.pid).children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                process.kill()
        node.kill()
        node.wait()
        node.stdin.close()
        node.stdout.close()

    def close(self):
        for name in list(self._nodes):
            self.kill(name)
        self._network.communicate()
        shutil.rmtree(self.folder, ignore_errors=True)
