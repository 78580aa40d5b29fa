"""Where a project keeps things. Paths are relative to its root, and `dvc.yaml` repeats them."""

import os
import re
from pathlib import Path
from typing import Literal, get_args

from robustgate.storage.files import write_text

Role = Literal["candidate", "baseline"]
ROLES: tuple[Role, ...] = get_args(Role)

# Where dvc.yaml, params.yaml and outputs/ are, in a repository that has any of its own.
ASIDE = Path("gates")

REPRO = "Run dvc repro."
NO_BASELINE = "params.yaml names no baseline."
_ABSENT = "ABSENT"


def params_file(root: Path = Path()) -> Path:
    aside = root / ASIDE / "params.yaml"
    return aside if aside.is_file() else root / "params.yaml"


def reworded(text: str) -> str:
    """Text that speaks of the usual layout, made true for a pipeline that is set aside."""
    return set_aside(text) if params_file().parent == ASIDE else text


def set_aside(text: str) -> str:
    text = re.sub(r"(?<![\w/\\.-])params\.yaml", f"{ASIDE}/params.yaml", text)
    return re.sub(f"dvc repro(?! {ASIDE})", f"dvc repro {ASIDE}/dvc.yaml", text)


def shared(name: str) -> Path:
    """An output that belongs to neither model."""
    return params_file().parent / "outputs" / name


def plan_file(name: str) -> Path:
    return shared("plan") / f"{name}.json"


def sets_file(family: str) -> Path:
    return shared("sets") / f"{family}.json"


def summary_file(role: Role) -> Path:
    return shared("metrics") / f"{role}.json"


def output(role: Role, step: str) -> Path:
    """`step` is checkpoint, export, a family, or results."""
    return shared(role) / step


def mark_absent(folder: Path, reason: str) -> None:
    """DVC's stages are fixed, so one with nothing to do still has to write its output."""
    write_text(folder / _ABSENT, f"{reason}\n")


def is_absent(folder: Path) -> bool:
    return (folder / _ABSENT).exists()


def home() -> Path:
    """The real project, even when `dvc exp run --temp` runs a stage in a copy of it.

    The copy lacks the files that git ignores and what lies outside the project, such as photos.
    """
    here = Path.cwd().resolve()
    real, top = os.environ.get("DVC_ROOT"), dvc_root(here)
    return (Path(real) / here.relative_to(top)).resolve() if real and top else here


def dvc_root(folder: Path) -> Path | None:
    return next((place for place in (folder, *folder.parents) if (place / ".dvc").is_dir()), None)
