"""The requirement by which a workflow installs the robustgate that is running now."""

import json
from importlib.metadata import distribution

_HEADING = "# What the workflows install: robustgate, and anything that the models import.\n"


def requirements() -> tuple[str, str | None]:
    """The file's text, and a warning if a runner could not follow it."""
    installed = distribution("robustgate")
    if (record := installed.read_text("direct_url.json")) is None:  # from a package index
        return f"{_HEADING}robustgate=={installed.version}\n", None
    origin = json.loads(record)  # pip leaves credentials out of it
    url = origin["url"]
    if vcs := origin.get("vcs_info"):
        url = f"{vcs['vcs']}+{url}@{vcs['commit_id']}"
    if subfolder := origin.get("subdirectory"):
        url += f"#subdirectory={subfolder}"
    warning = (
        "installs robustgate from this machine. Before using CI, give it a URL that CI reaches."
    )
    return f"{_HEADING}robustgate @ {url}\n", warning if origin["url"].startswith("file:") else None
