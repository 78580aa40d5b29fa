"""A project's GitHub workflows, and the requirements file that they install."""

import json
import re
from importlib.metadata import distribution
from pathlib import Path

from robustgate.project.init.card import quoted
from robustgate.spec.params import repro_command

_HEADING = "# What the workflows install: robustgate, and anything that the models import.\n"


def workflow_for(template: Path, top: Path, folder: str, params_file: Path) -> tuple[Path, str]:
    """The path and text of a workflow, for the project in `folder` of the repository at `top`.

    GitHub reads workflows only at the top, so a second project gets files of its own there.
    """
    reports = params_file.parent / "outputs/gate"
    text = template.read_text(encoding="utf-8")
    for usual, own in {
        "working-directory: .": f"working-directory: {quoted(folder)}",
        "path: outputs/gate": f"path: {quoted((folder / reports).as_posix())}",
        "announce outputs/gate": f"announce {reports.as_posix()}",
        "dvc repro": repro_command(params_file),
    }.items():
        text = text.replace(usual, own)
    path = _free_path(top / ".github/workflows" / template.name, folder, gate=_is_gate(text))
    if path.name != template.name:
        # Workflows of one name would cancel each other, and a required check goes by its job's.
        text = re.sub("(?m)^name: (.*)", lambda m: f"name: {quoted(f'{m[1]} ({folder})')}", text)
        text = text.replace("\n  gate:\n", f"\n  gate:\n    name: {quoted(f'gate ({folder})')}\n")
    return path, text


def _free_path(usual: Path, folder: str, *, gate: bool) -> Path:
    """The usual file, unless that does another job or serves another project."""
    label = re.sub(r"\W+", "-", folder).strip("-") or "root"
    path, number = usual, 0
    while path.exists():
        text = path.read_text(encoding="utf-8", errors="replace")
        if _runs_in(text, folder) and _is_gate(text) == gate:
            break
        number += 1
        path = usual.with_suffix(f".{label}.yml" if number == 1 else f".{label}-{number}.yml")
    return path


def _is_gate(workflow: str) -> bool:
    return "pull_request" in workflow and bool(re.search("actions/gate|robustgate check", workflow))


def _runs_in(workflow: str, folder: str) -> bool:
    named = re.findall(r"(?m)working-directory: +(.*?)(?: +#.*)?\s*$", workflow) or ["."]
    return any(name == quoted(folder) or Path(name.strip("'\"")) == Path(folder) for name in named)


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
