"""What the stages leave in `outputs/`. `dvc.yaml` repeats the paths."""

import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Literal, get_args

from robustgate.errors import RobustgateError
from robustgate.evaluation.to_label import TO_LABEL
from robustgate.families import families
from robustgate.project.project import Project
from robustgate.results.results import Results
from robustgate.spec.run_config import ROWS
from robustgate.storage.files import write_text
from robustgate.storage.ownership import is_signed, require_own, starts_with

Role = Literal["candidate", "baseline"]
ROLES: tuple[Role, ...] = get_args(Role)
SAMPLED = "sampled"  # in a folder of results

# How the pipeline's other files start: a plot's table, and the headline metrics.
_STARTS = rb'\w+,candidate,baseline\s|\{\s*(\}\s*\Z|"(clean/top1|\w+/(consistency|flip_rate))":)'
# Copies of a model's own files, which have no signature.
_COPIES = re.compile(r"checkpoint/(weights(\.\w+)?|(onnx|code)/.*)|export/model\.onnx")
_LEFTOVERS = re.compile(r".*\.[0-9a-f]{32}\.partial|\.DS_Store|Thumbs\.db")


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


def load_sampled(project: Project, results: Mapping[str, Results]) -> dict[str, Results]:
    """The rows that the sequential test chose for the verdict, for the roles in `results`."""
    sampled = {}
    for role, recorded in results.items():
        folder = results_folders(project)[role] / SAMPLED
        if not folder.is_dir():
            raise RobustgateError(f"There are no results in {folder}. {project.rerun}")
        sampled[role] = Results.load(folder)
        if _subject(sampled[role]) != _subject(recorded):
            raise RobustgateError(f"{folder} is from another run than its parent. {project.rerun}")
    runs = (side.provenance.sampling for side in sampled.values())
    if len({run and run.digest() for run in runs}) > 1:
        raise RobustgateError(f"The models' results are from different runs. {project.rerun}")
    return sampled


def for_reports(
    results: Mapping[str, Results], sampled: Mapping[str, Results]
) -> Mapping[str, Results]:
    """The recorded rows where they are the whole suite's, and else the verdict's."""
    is_cut = any(plan.recorded for plan in results["candidate"].provenance.families)
    return sampled if is_cut else results


def _subject(results: Results) -> tuple[object, ...]:
    provenance = results.provenance
    return provenance.model, provenance.data.sha256, provenance.settings(*ROWS), provenance.code


def mark_absent(folder: Path, role: str) -> None:
    """DVC's stages are fixed, so one with nothing to do still has to write its output."""
    write_text(folder / "ABSENT", f"The project has no {role}.\n")


def is_absent(folder: Path) -> bool:
    return (folder / "ABSENT").exists()


def require_own_outputs(project: Project) -> None:
    """DVC deletes a stage's outputs before it runs the stage, with whatever else is among them."""
    outputs = project.outputs
    folders = [outputs / "gate", outputs / "plots", *results_folders(project).values()]
    folders += [outputs / role / stage for role in ROLES for stage in ("checkpoint", "export")]
    files = [outputs / "versions.json", *(outputs / "metrics" / f"{role}.json" for role in ROLES)]
    files += sorted(path for folder in folders for path in folder.rglob("*"))
    # These are no stage's output. DVC writes the second if git does not ignore the whole folder.
    spared = (outputs / "gate" / TO_LABEL, outputs / "gate/.gitignore")
    files = [path for path in files if path not in spared]

    def is_own(path: Path) -> bool:
        in_role = path.relative_to(outputs).as_posix().partition("/")[2]
        return bool(_COPIES.fullmatch(in_role) or _LEFTOVERS.fullmatch(path.name)) or _is_own(path)

    require_own(filter(Path.is_file, files), is_own, f"keep your own files out of {outputs}")


def remove_family_results(project: Project) -> None:
    for folder in (project.outputs / role / family for role in ROLES for family in families()):
        for path in filter(_is_own, folder.glob("*")):
            path.unlink(missing_ok=True)
        with suppress(OSError):  # it is not there, or has files of the user's
            folder.rmdir()


def _is_own(path: Path) -> bool:
    return path.name == "ABSENT" or is_signed(path) or starts_with(path, _STARTS)
