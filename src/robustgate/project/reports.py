"""A project's reports, with the gallery that its params ask for."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from robustgate.evaluation.gallery import make_gallery
from robustgate.gates.verdict import Verdict
from robustgate.project.project import Project
from robustgate.reports import write_reports
from robustgate.results.results import Results


def write_project_reports(
    project: Project,
    verdict: Verdict,
    results: Mapping[str, Results],
    folder: Path,
    *,
    for_upload: bool = False,
) -> None:
    pair, share = (results["candidate"], results.get("baseline")), project.params.share_photos
    gallery = (
        make_gallery(*pair, project.open_source, for_upload=for_upload, share_photos=share)
        if project.params.gallery
        else ()
    )
    write_reports(verdict, folder, *pair, gallery)


@contextmanager
def reports_for_upload(
    project: Project, verdict: Verdict, results: Mapping[str, Results]
) -> Iterator[Path]:
    """In a folder of their own, since the local one has photos and whatever else was put there."""
    with TemporaryDirectory() as folder:
        write_project_reports(project, verdict, results, Path(folder), for_upload=True)
        yield Path(folder)
