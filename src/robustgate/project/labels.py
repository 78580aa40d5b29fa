"""The labels that a person has given to a project's unlabelled photos."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from robustgate.evaluation.to_label import TO_LABEL, filled_rows, read_labels, write_to_label
from robustgate.gates.unlabelled import Labels, disagreements
from robustgate.project.comparison import references_of
from robustgate.project.project import ASIDE, Project
from robustgate.results.results import Results
from robustgate.spec.models import ModelInfo


def filled_labels(project: Project, models: Iterable[ModelInfo], *folders: Path) -> Labels:
    """From beside its verdicts, from `folders`, and from the copy that it keeps in git."""
    classes = {name for model in models for name in model.classes}
    return read_labels(_files(project, *folders), classes)


def typed_labels(project: Project) -> list[tuple[str, str]]:
    """Paths and labels as they are typed, which tell a change without a model at hand."""
    return sorted(
        {(path, label) for file in _files(project) for _, path, label in filled_rows(file)}
    )


def _files(project: Project, *folders: Path) -> list[Path]:
    places = project.root / ASIDE, project.outputs / "gate", project.outputs / "check", *folders
    return [place / TO_LABEL for place in places] if project.params.unlabelled else []


def ask_for_labels(results: Mapping[str, Results], labels: Labels, folder: Path) -> None:
    candidate, references = results["candidate"], references_of(results)
    if candidate.provenance.data.unlabelled and references:
        write_to_label(folder / TO_LABEL, disagreements(candidate, references.values()), labels)
