"""`robustgate pull`: from DVC's remote, the files that the gate reads and no others.

DVC's own pull is not used, since one that fails on a part of a tracked folder deletes all of it.
"""

import os
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from robustgate.data.sources import source_name
from robustgate.errors import RobustgateError
from robustgate.evaluation.suites import plan_suite
from robustgate.models.declarations import Declaration, possible_saved_folder
from robustgate.project.named_files import cards_of, files_of, places_in, places_of_listed_photos
from robustgate.project.project import Project
from robustgate.project.revision.dvc_files import dvc_errors, dvc_root, open_dvc, tracked_hashes
from robustgate.spec.config import as_path
from robustgate.spec.params import CHAMPION, FIRST, SHIPPED
from robustgate.spec.suites import BUILT_IN
from robustgate.storage.files import replacing

_REMEDY = "Run dvc push where it was made, and check that this machine can reach the remote."
_AT_ONCE = 16


def pull(project: Project, others: Iterable[Path] = ()) -> list[Path]:
    """Returns the places that lacked files. Other revisions' are fetched when they are needed."""
    root, params = project.root.resolve(), project.params
    if (top := dvc_root(root)) is None:
        return []
    puller = _Puller(root, top)
    puller.fetch(others)
    puller.fetch(as_path(name) for name in (params.policy, params.suite) if name not in BUILT_IN)
    for model in _models_in_this_revision(project):
        puller.fetch_model(model)

    def declare_surrogate(card: str) -> Declaration:
        puller.fetch_model(card)
        return project.declare(card)

    plans = plan_suite(params.suite, root=root, declare_card=declare_surrogate)
    sets = {c.source for plan in plans for c in plan.conditions if c.source}
    for source in (params.data, *sorted(sets)):
        puller.fetch(places_in(source.removeprefix(source_name(source) or "")))
        puller.fetch(places_of_listed_photos(source, root, whole=False))
    return puller.pulled


def _models_in_this_revision(project: Project) -> Iterator[str]:
    for model in (project.params.model, project.params.baseline, project.policy.named_anchor):
        if model and not (
            model in (CHAMPION, SHIPPED, FIRST) or model.startswith(("git:", "models:"))
        ):
            yield model


class _Puller:
    """It adds the files that are missing, and changes none that is there."""

    def __init__(self, root: Path, top: Path) -> None:
        self._root, self._top = root, top
        self.pulled: list[Path] = []
        with dvc_errors("open this repository", "Run dvc status."):
            self._dvc = open_dvc(top, None)

    def fetch_model(self, model: str) -> None:
        self.fetch(cards_of(model, self._root))
        self.fetch(filter(None, [possible_saved_folder(model, self._root)]))
        self.fetch(files_of(model, self._root))

    def fetch(self, paths: Iterable[Path]) -> None:
        for path in paths:
            real = (self._root / path).resolve()
            with dvc_errors(f"pull {path.as_posix()}", _REMEDY):
                if real.is_relative_to(self._top) and self._fill(real.relative_to(self._top)):
                    self.pulled.append(Path(os.path.relpath(real, self._root)))

    def _fill(self, place: Path) -> bool:
        tracked = tracked_hashes(self._dvc, place.as_posix())
        missing = [file for file in tracked if not os.path.lexists(self._top / file)]

        def get(file: str) -> None:
            with replacing(self._top / file) as partial:
                self._dvc.get_file(f"/{file}", str(partial))
                if not tracked[file].fits(partial):
                    raise RobustgateError(f"what it gave for {file} does not have its hash")

        with ThreadPoolExecutor(_AT_ONCE) as pool:
            return bool(list(pool.map(get, missing)))
