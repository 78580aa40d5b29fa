"""Where a project keeps things. Paths are relative to its root, and `dvc.yaml` repeats them."""

import os
from pathlib import Path
from typing import Literal, get_args

from robustgate.files import write_text

Role = Literal["candidate", "baseline"]
ROLES: tuple[Role, ...] = get_args(Role)

PARAMS = Path("params.yaml")
OUTPUTS = Path("outputs")
MANIFEST = OUTPUTS / "manifest.json"
VERSIONS = OUTPUTS / "versions.json"
PLOTS = OUTPUTS / "plots"
GATE = OUTPUTS / "gate"
ANCHOR = OUTPUTS / "anchor"

REPRO = "Run dvc repro."
NO_BASELINE = "params.yaml names no baseline."
_ABSENT = "ABSENT"


def plan_file(name: str) -> Path:
    return OUTPUTS / "plan" / f"{name}.json"


def sets_file(family: str) -> Path:
    return OUTPUTS / "sets" / f"{family}.json"


def summary_file(role: Role) -> Path:
    return OUTPUTS / "metrics" / f"{role}.json"


def output(role: Role, step: str) -> Path:
    """`step` is checkpoint, export, a family, or results."""
    return OUTPUTS / role / step


def mark_absent(folder: Path, reason: str) -> None:
    """DVC's stages are fixed, so one with nothing to do still has to write its output."""
    write_text(folder / _ABSENT, f"{reason}\n")


def is_absent(folder: Path) -> bool:
    return (folder / _ABSENT).exists()


def home() -> Path:
    """The real project, even when `dvc exp run --temp` runs a stage in a copy of it.

    The copy lacks the files that git ignores and what lies outside the project, such as photos.
    """
    return Path(os.environ.get("DVC_ROOT") or ".").resolve()
