"""Refusing a model that a user's own DVC stage would make differently now."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from robustgate.errors import RobustgateError
from robustgate.models.declarations import Declaration, local_files
from robustgate.models.isolation.imports import normalised
from robustgate.project.git import ask_git
from robustgate.project.revision.dvc_files import dvc_errors, dvc_root, hash_once_pulled
from robustgate.spec.models import Checkpoint


def model_files(declared: Declaration, built: Checkpoint | None) -> Iterator[Path]:
    """Its cards, the files that they name, what its factory read, and where their links lead."""
    if declared.label:  # a stored copy
        return
    cards = filter(None, (part.card_path for part in declared.parts))
    code = built and (built.twin or built).code
    read = code.files if code else ()
    for name in (*cards, *local_files(declared.origin, declared.root), *read):
        path = normalised(str(declared.root / name))
        while path.is_symlink() and path.exists():
            yield path
            path = normalised(str(path.parent.resolve() / path.readlink()))
        if not path.is_dir():
            yield from {path, path.resolve()}


def require_up_to_date(files: Iterable[Path], project: Path) -> None:
    """Each stage that writes one of these files, and each stage upstream, must match dvc.lock."""
    by_root = defaultdict(list)
    for path in files:
        by_root[dvc_root(path) or dvc_root(project.resolve())].append(path)  # it may lie outside
    for root in filter(None, by_root):
        from dvc.repo import Repo

        failure = "tell whether the model's files are up to date"
        with (
            dvc_errors(failure, "Run dvc status, and mend what it reports."),
            Repo(str(root)) as dvc,
        ):
            faults = [(path, *fault) for path in by_root[root] for fault in _faults(dvc, path)]
        for path, stage, changed in faults:
            raise RobustgateError(
                f"{os.path.relpath(path)} comes from the DVC stage {stage}, which is out of date: "
                f"{changed} is not as dvc.lock records it. Run dvc repro {stage} and the stages "
                "after it, and commit dvc.lock; or run dvc pull if that was done elsewhere."
            )


def _faults(dvc: Any, path: Path) -> Iterator[tuple[str, str]]:
    """Each stage that is out of date, with what has changed."""
    outputs = [out for out in _outputs_at(dvc, path) if out.stage.cmd]
    stages = [out.stage for out in outputs]
    for stage in stages:  # which grows
        if stage.frozen or not stage.cmd:
            continue
        if stage.cmd_changed:
            yield stage.addressing, "its command"
        for dependency in stage.deps:
            if _has_changed(dvc, dependency):
                yield stage.addressing, str(dependency)
            if dependency.protocol == "local":
                upstream = _outputs_at(dvc, Path(dependency.fs_path))
                stages += {out.stage for out in upstream}.difference(stages)
    yield from ((out.stage.addressing, str(out)) for out in outputs if _has_changed(dvc, out))


def _has_changed(dvc: Any, entry: Any) -> bool:
    """As `dvc status` tells it, but data that has not been pulled is judged by its pointer."""
    if entry.hash_info.value is None:
        return True  # the stage has never run with it
    if entry.protocol != "local":
        return False
    path = Path(entry.fs_path)
    outputs = _outputs_at(dvc, path)
    if not (outputs or entry.exists):  # data that neither git nor DVC tracks may be absent
        root = Path(dvc.root_dir)
        ignored = ask_git(root, "check-ignore", "--no-index", str(path), f"{path}/")
        return path.is_relative_to(root) and not ignored
    if entry.hash_info.name == "params":
        return entry.exists and bool(entry.workspace_status())
    pointers = [out.hash_info.value for out in outputs if Path(out.fs_path) == path]
    if pointers and pointers != [entry.hash_info.value]:
        return True
    if (pointers and not entry.exists) or not entry.workspace_status():
        return False
    return not outputs or hash_once_pulled(dvc, path, entry.hash_info.name) != entry.hash_info.value


def _outputs_at(dvc: Any, path: Path) -> list[Any]:
    """Those that are this path, hold it, or lie in it."""
    places = ((out, Path(out.fs_path)) for out in dvc.index.outs if out.protocol == "local")
    return [out for out, own in places if path.is_relative_to(own) or own.is_relative_to(path)]
