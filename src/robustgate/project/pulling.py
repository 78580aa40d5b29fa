"""`robustgate pull`: from DVC's remote, the files that the gate reads and no others."""

import os
from collections.abc import Collection, Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

from robustgate.evaluation.suites import plan_suite
from robustgate.models.declarations import Declaration
from robustgate.project.dvc_status import outputs_at
from robustgate.project.named_files import cards_of, files_of, places_in, places_of_listed_photos
from robustgate.project.project import Project
from robustgate.project.revision.dvc_files import dvc_errors, dvc_root
from robustgate.spec.config import as_path
from robustgate.spec.params import CHAMPION, FIRST, SHIPPED
from robustgate.spec.suites import BUILT_IN

_REMEDY = "Run dvc push where it was made, and check that this machine can reach the remote."


def pull(project: Project) -> list[Path]:
    """Returns what had to be fetched. Other revisions' files are fetched when they are needed."""
    root, pulled = project.root.resolve(), list[Path]()
    if (top := dvc_root(root)) is None:
        return pulled
    from dvc.repo import Repo

    with dvc_errors("open this repository", "Run dvc status."):
        dvc = Repo(str(top))

    def fetch(paths: Iterable[Path]) -> None:
        for path in paths:
            wanted = Path(os.path.normpath(root / path))
            with dvc_errors(f"pull {path.as_posix()}", _REMEDY):
                if targets := _not_yet_here(dvc, wanted, pulled):
                    dvc.pull([str(target) for target in targets])
                    pulled.extend(targets)

    def fetch_model(model: str) -> None:
        fetch(chain(cards_of(model, root), files_of(model, root)))

    def declare_surrogate(card: str) -> Declaration:
        fetch_model(card)
        return project.declare(card)

    params = project.params
    with dvc:
        fetch(as_path(name) for name in (params.policy, params.suite) if name not in BUILT_IN)
        for model in filter(_is_in_this_revision, _models(project)):
            fetch_model(model)
        plans = plan_suite(params.suite, root=root, declare_card=declare_surrogate)
        others = {c.source for plan in plans for c in plan.conditions if c.source}
        for source in (params.data, *sorted(others)):
            fetch(chain(places_in(source), places_of_listed_photos(source, root, whole=False)))
    return [Path(os.path.relpath(path, root)) for path in pulled]


def _models(project: Project) -> Iterator[str]:
    yield from filter(None, (project.params.model, project.params.baseline))
    yield from filter(None, [project.policy.named_anchor])


def _is_in_this_revision(model: str) -> bool:
    return model not in (CHAMPION, SHIPPED, FIRST) and not model.startswith(("git:", "models:"))


def _not_yet_here(dvc: Any, path: Path, pulled: Collection[Path]) -> list[Path]:
    """Of a tracked folder, only the part that is asked for: the rest may be the training set."""
    if any(path.is_relative_to(done) for done in pulled):
        return []
    outputs = (out for out in outputs_at(dvc, path) if out.use_cache and out.workspace_status())
    return [path if path.is_relative_to(out.fs_path) else Path(out.fs_path) for out in outputs]
