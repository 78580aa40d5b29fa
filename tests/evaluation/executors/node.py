"""One Ray node, run as a script: node.py head|worker GPUS PORT RAY_FOLDER HIDDEN_FOLDER."""

import os
import subprocess
import sys

from ray._private.node import Node
from ray._private.parameter import RayParams

role, gpus, port, folder, hidden = sys.argv[1:]
subprocess.run(["mount", "-t", "tmpfs", "empty", hidden], check=True)

# Ray starts this server even with the dashboard off, and it asks the clouds' metadata services
# where it is even with usage statistics off.
Node.start_api_server = lambda *_, **__: None

if role == "head":
    own = {
        "gcs_server_port": 6379,
        "ray_client_server_port": 10001,
        "_system_config": {"health_check_period_ms": 1000},
    }
else:
    own = {"gcs_address": "127.0.0.1:6379"}
params = RayParams(
    node_ip_address="127.0.0.1",
    num_cpus=1,
    num_gpus=int(gpus),
    object_store_memory=100 * 2**20,
    include_dashboard=False,
    no_monitor=True,
    temp_dir=folder,
    min_worker_port=0,
    max_worker_port=0,
    # Left to choose these, the agents must report back in seconds, which fails on a busy machine.
    metrics_agent_port=int(port),
    metrics_export_port=int(port) + 1,
    dashboard_agent_listen_port=int(port) + 2,
    runtime_env_agent_port=int(port) + 3,
    **own,
)
node = Node(params, head=role == "head")
print("ready", node.node_id[:8], len(os.listdir(hidden)), flush=True)  # noqa: PTH208
sys.stdin.read()  # so that the node ends with the tests, however they end
