"""A training's folder: what may be in it, and which files there are the training's own."""

import os
from collections.abc import Iterable
from pathlib import Path

from robustgate.errors import RobustgateError, listing
from robustgate.spec.recipes import Training
from robustgate.storage.ownership import remove_own, starts_with

RECORD, STATE, LOCK = "training.json", "resume.pt", ".lock"

_SIGNATURE = rb'\{\s*"format_version": ?\d+,\s*"key": ?"\w+",\s*"recipe":'


def read_record(folder: Path) -> Training | None:
    """None for a folder that is new or empty. One that is no training's is refused."""
    names = sorted(path.name for path in folder.iterdir()) if folder.exists() else []
    if starts_with(folder / RECORD, _SIGNATURE):
        return Training.read(folder / RECORD, "Choose an empty folder for --out.")
    if others := [name for name in names if name[0] != "." and not name.endswith(".partial")]:
        raise RobustgateError(
            f"{folder} has files that training did not write: {listing(others)}. "
            "Choose an empty folder for --out."
        )
    return None


def make_room(folder: Path, names: Iterable[str]) -> None:
    """For the model's files, in the folder of a training that has not finished.

    They are written once the record has every epoch, so any that are there sooner are the user's.
    """
    record = read_record(folder)
    was_writing = record is not None and len(record.epochs) == record.recipe.epochs
    remove_own((folder / name for name in names), lambda path: was_writing and path.is_file())


def path_from(folder: Path, path: Path) -> str:
    """For a record in `folder`. It stays true when the two move together."""
    return Path(os.path.relpath(located(path), folder.resolve())).as_posix()


def located(path: Path) -> Path:
    """Absolute. A link to a recipe stays a link, since the recipe's paths start from its folder."""
    return path.resolve() if path.is_dir() else path.parent.resolve() / path.name
