"""What CI installs: this robustgate, with the versions of the libraries that are beside it."""

import json
import re
from importlib.metadata import distribution, distributions
from pathlib import Path

REQUIREMENTS, CONSTRAINTS = Path("gates/requirements.txt"), Path("gates/constraints.txt")

_HEADING = (
    "# What CI installs: robustgate, and anything that the models import.\n"
    f"--constraint {CONSTRAINTS.name}\n"
)
# The last three belong to one build of torch, and CI may take another.
_UNPINNED = re.compile("robustgate|pip|setuptools|wheel|nvidia-.*|cuda-.*|triton")
_RUNTIMES = {"onnxruntime", "onnxruntime-gpu"}  # CI's platform may take the other


def requirements() -> tuple[str, str | None]:
    """The file's text, and a warning if a runner could not follow it."""
    installed = distribution("robustgate")
    record = installed.read_text("direct_url.json")
    if record is None:  # from a package index
        return f"{_HEADING}robustgate=={installed.version}\n", None
    origin = json.loads(record)  # pip leaves credentials out of it
    url = origin["url"]
    if "vcs_info" in origin:
        url = f"{origin['vcs_info']['vcs']}+{url}@{origin['vcs_info']['commit_id']}"
    if "subdirectory" in origin:
        url += f"#subdirectory={origin['subdirectory']}"
    warning = (
        "installs robustgate from this machine. Before using CI, give it a URL that CI reaches."
    )
    return f"{_HEADING}robustgate @ {url}\n", warning if origin["url"].startswith("file:") else None


def constraints() -> str:
    """Only releases that an index can have. Without its `+cu130`, any build of torch will do."""
    pins: dict[str, str] = {}
    for installed in distributions():
        name = re.sub(r"[-_.]+", "-", installed.name or "").lower()
        release = re.fullmatch(r"([\d.]+(\.post\d+)?)(\+.*)?", installed.version or "")
        if release and not _UNPINNED.fullmatch(name) and not installed.read_text("direct_url.json"):
            for own in _RUNTIMES if name in _RUNTIMES else [name]:
                pins.setdefault(own, release[1])  # the first on the path is the one in use
    heading = (
        "# The versions that robustgate init found, so that CI measures as that machine does. To "
        "renew\n# them, delete this file and requirements.txt, and run it again.\n"
    )
    return heading + "".join(f"{name}=={pins[name]}\n" for name in sorted(pins))
