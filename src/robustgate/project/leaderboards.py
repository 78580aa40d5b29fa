"""`robustgate leaderboard`: from MLflow, or from folders of results."""

import logging
import os
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from robustgate.errors import RobustgateError, listing
from robustgate.project.project import Project
from robustgate.reports.boards import make_boards
from robustgate.reports.leaderboard import leaderboard_files, write_leaderboard
from robustgate.results.provenance import Provenance
from robustgate.results.results import METRICS, PROVENANCE, Results
from robustgate.storage.ownership import require_own

logger = logging.getLogger(__name__)

_AGAIN = "Evaluate it again, or move it away."


def leaderboard(
    project: Project, folders: Sequence[Path], out: Path, metrics: Sequence[str] = ()
) -> list[Path]:
    require_own(leaderboard_files(out))
    named = _from_folders(folders) if folders else _from_mlflow(project)
    return write_leaderboard(make_boards(named, metrics), out)


def _from_folders(folders: Sequence[Path]) -> list[tuple[str, Results]]:
    """Named by their models; by their folders where that would not tell them apart."""
    found = {path.resolve(): Results.load(path) for folder in folders for path in _within(folder)}
    titles = {path: results.provenance.model.title for path, results in found.items()}
    models = {
        (titles[path], results.provenance.model.fingerprint) for path, results in found.items()
    }
    sharing, root = Counter(title for title, _ in models), os.path.commonpath(list(found))
    places = {path: path.relative_to(root).as_posix().removesuffix("/results") for path in found}
    ambiguous = {path for path in found if sharing[titles[path]] > 1}
    return [((places if path in ambiguous else titles)[path], found[path]) for path in found]


def _within(folder: Path) -> list[Path]:
    if (folder / PROVENANCE).is_file():
        return [folder]
    # The pipeline's folders for single families have no metrics.
    found = sorted(p.parent for p in folder.rglob(PROVENANCE) if p.with_name(METRICS).is_file())
    partial = [p for p in found if Provenance.read(p / PROVENANCE, _AGAIN).is_partial]
    if partial:
        logger.warning("Left out, since check stopped early: %s", listing(list(map(str, partial))))
    if found == partial:
        raise RobustgateError(
            f"There are no results in or under {folder}. Give folders that evaluate wrote."
        )
    return [path for path in found if path not in partial]


def _from_mlflow(project: Project) -> list[tuple[str, Results]]:
    from robustgate.registry.result_runs import registered_results
    from robustgate.registry.store import EmptyStoreError

    with suppress(EmptyStoreError), project.open_store() as store:
        found = list(registered_results(store))
        if found:
            return found
    raise RobustgateError(
        f"MLflow has no results. Run {project.repro_command}, set "
        "MLFLOW_TRACKING_URI, or give folders of results."
    )
