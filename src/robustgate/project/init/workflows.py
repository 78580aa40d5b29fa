"""A project's GitHub workflows, or its GitLab pipeline."""

import json
import re
import sys
from pathlib import Path

from robustgate.project.init.card import quoted
from robustgate.spec.params import repro_command

GITLAB_JOBS = Path("gates/gitlab-ci.yml")
GITLAB_PIPELINE = ".gitlab-ci.yml"
_PYTHON = "{}.{}".format(*sys.version_info)  # the pinned versions may not exist for another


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
        'python-version: "3.11"': f'python-version: "{_PYTHON}"',
        "dvc repro": repro_command(params_file),
    }.items():
        text = text.replace(usual, own)
    path = _free_path(top / ".github/workflows" / template.name, folder, gate=_is_gate(text))
    if path.name != template.name:
        # Workflows of one name would cancel each other, and a required check goes by its job's.
        text = re.sub("(?m)^name: (.*)", lambda m: f"name: {quoted(f'{m[1]} ({folder})')}", text)
        text = text.replace("\n  gate:\n", f"\n  gate:\n    name: {quoted(f'gate ({folder})')}\n")
    return path, text


def gitlab_jobs(folder: str, params_file: Path) -> str:
    """All of a repository's jobs share one pipeline, so a subfolder's have it in their names."""
    text = Path(__file__).with_name(GITLAB_JOBS.name).read_text(encoding="utf-8")
    for usual, own in {
        "PROJECT_FOLDER: .": f"PROJECT_FOLDER: {json.dumps(folder.replace('$', '$$'))}",
        "python:3.11": f"python:{_PYTHON}",
        "dvc repro": repro_command(params_file),
    }.items():
        text = text.replace(usual, own)
    if folder == ".":
        return text
    names = r"(?m)(^|(?<=extends: ))(\.robustgate|robustgate \w+)(?=:?$)"
    return re.sub(names, lambda name: json.dumps(f"{name[0]} ({folder})"), text)


def gitlab_include(folder: str) -> str:
    return f"include:\n  - local: {quoted((folder / GITLAB_JOBS).as_posix())}\n"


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
