"""Keeps the libraries we use from phoning home."""

import os

_OPT_OUTS = {
    "DVC_NO_ANALYTICS": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "ORT_DISABLE_TELEMETRY": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
}


def opt_out() -> None:
    """Turn telemetry off unless the user has chosen. Must run before those libraries load."""
    for name, value in _OPT_OUTS.items():
        os.environ.setdefault(name, value)
