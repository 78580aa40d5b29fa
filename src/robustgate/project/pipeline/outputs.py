"""What the stages leave in `outputs/`. `dvc.yaml` repeats the paths."""

from pathlib import Path
from typing import Literal, get_args

from robustgate.errors import RobustgateError
from robustgate.project.project import Project
from robustgate.results.results import Results
from robustgate.storage.files import write_text

Role = Literal["candidate", "baseline"]
ROLES: tuple[Role, ...] = get_args(Role)


def results_folders(project: Project) -> dict[str, Path]:
    folders: dict[str, Path] = {role: project.outputs / role / "results" for role in ROLES}
    return folders | {"anchor": project.outputs / "anchor"}


def load_results(project: Project) -> dict[str, Results]:
    """By role, for the models that the project has."""
    folders = results_folders(project)
    for folder in folders.values():
        if not folder.is_dir():
            raise RobustgateError(f"There are no results in {folder}. {project.rerun}")
    return {role: Results.load(folder) for role, folder in folders.items() if not is_absent(folder)}


def mark_absent(folder: Path, role: str) -> None:
    """DVC's stages are fixed, so one with nothing to do still has to write its output."""
    write_text(folder / "ABSENT", f"The project has no {role}.\n")


def is_absent(folder: Path) -> bool:
    return (folder / "ABSENT").exists()
