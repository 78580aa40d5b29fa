"""A label file's further columns, which may be private.

What a project measures goes to MLflow, DVC's remote and CI, so it has only the columns that the
policy slices by. Any other is read from the label file when a later policy asks for it.
"""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, TypeVar

from robustgate.errors import RobustgateError, suggest
from robustgate.results.provenance import DataSummary
from robustgate.results.results import Results

if TYPE_CHECKING:
    from robustgate.data.manifest import Manifest
    from robustgate.evaluation.photo_sets import EvaluationData

Listing = TypeVar("Listing", DataSummary, "Manifest")


def keep_columns(photos: Listing, names: Collection[str]) -> Listing:
    kept = {name: values for name, values in photos.columns.items() if name in names}
    return photos.model_copy(update={"columns": kept})


def keep_data_columns(
    data: "EvaluationData", names: Collection[str], policy: str
) -> "EvaluationData":
    """A name that no label file has is refused here, while the others can still be suggested."""
    summaries = [own.summary for family in data.sets.values() for own in family]
    known = [*data.manifest.columns, *(name for summary in summaries for name in summary.columns)]
    for name in names:
        if name not in known:
            raise RobustgateError(
                f"{policy} slices by '{name}', which is not a column of {data.manifest.source}. "
                f"{suggest(name, ['class', *known])} Columns come from a label file."
            )
    sets = {
        family: [own.model_copy(update={"summary": keep_columns(own.summary, names)}) for own in of]
        for family, of in data.sets.items()
    }
    return replace(data, manifest=keep_columns(data.manifest, names), sets=sets)


def keep_results_columns(results: Results, names: Collection[str]) -> Results:
    return _with_summaries(results, [keep_columns(own, names) for own in _summaries(results)])


def restore_columns(results: Results, names: Collection[str]) -> Results:
    """With the label files' columns, if the results lack one of `names` and the files are here."""
    summaries = _summaries(results)
    if all(any(name in own.columns for own in summaries) for name in names):
        return results
    return _with_summaries(results, [_restored(own, results.provenance.seed) for own in summaries])


def _restored(summary: DataSummary, seed: int) -> DataSummary:
    """The photos are hashed, since another folder may have a label file of the same name."""
    from robustgate.data.manifest import pull_manifest
    from robustgate.data.sources import open_source

    with suppress(RobustgateError):  # the gate then refuses the slice, and says what it needs
        source = open_source(summary.source, offline=True)
        source = source.without_labels() if summary.unlabelled else source
        if source.label_file:
            now = pull_manifest(
                source, summary.images, seed, decode=False, skip_unreadable=bool(summary.skipped)
            ).summary()
            if now.sha256 == summary.sha256:
                return summary.model_copy(update={"columns": now.columns | summary.columns})
    return summary


def _summaries(results: Results) -> list[DataSummary]:
    return [results.provenance.data, *results.provenance.sets.values()]


def _with_summaries(results: Results, summaries: list[DataSummary]) -> Results:
    provenance = results.provenance
    update = {"data": summaries[0], "sets": dict(zip(provenance.sets, summaries[1:], strict=True))}
    return replace(results, provenance=provenance.model_copy(update=update))
