"""A registered model's versions, and who made which of them the champion."""

from datetime import UTC, datetime

from mlflow.entities.model_registry import ModelVersion

from robustgate.registry.champion import Change, read_champion_log
from robustgate.registry.mlflow_helpers import MISSING, ignoring
from robustgate.registry.model_files import FINGERPRINT_TAG, MODEL_TAG
from robustgate.registry.references import all_versions, uri_of
from robustgate.registry.registration import MEASURED_TAG, RUN_TAG
from robustgate.registry.store import Store
from robustgate.registry.verdicts import REPORTS_TAG, VERDICT_TAG
from robustgate.results.metrics import headlines
from robustgate.spec.records import Document, Record


class Version(Record):
    """What MLflow shows for a version. One that another tool registered has little of it."""

    version: int
    title: str
    registered: datetime
    fingerprint: str | None
    run_id: str | None
    commit: str | None
    measured_on: str | None
    metrics: dict[str, float]
    verdict: str | None
    against: int | None  # the version that was the verdict's baseline
    reports: str | None
    training_run_id: str | None = None  # of a version that another tool registered
    serve: str | None = None  # the URI of the model that takes photos


class History(Document):
    name: str
    champion: int | None
    versions: tuple[Version, ...]
    changes: tuple[Change, ...]
    notes: tuple[str, ...]


def read_history(store: Store, name: str) -> History:
    log = read_champion_log(store, name)
    versions = all_versions(store, name)
    numbers = {
        version.tags[FINGERPRINT_TAG]: int(version.version)
        for version in reversed(versions)
        if FINGERPRINT_TAG in version.tags
    }
    notes = []
    recorded = log.changes[-1].version if log.changes else None
    if log.pending:
        notes.append(
            "The last change is unfinished, and the alias may not have moved yet. "
            "Repeat its command to finish it."
        )
    elif log.champion != recorded:
        fate = f"moved to version {log.champion}" if log.champion else "removed"
        notes.append(f"The champion alias was {fate} outside robustgate.")
    return History(
        name=name,
        champion=log.champion,
        versions=tuple(_describe(store, version, numbers) for version in versions),
        changes=log.changes,
        notes=tuple(notes),
    )


def _describe(store: Store, version: ModelVersion, numbers: dict[str, int]) -> Version:
    tags = {key: value for key, value in version.tags.items() if value}
    metrics, commit = {}, None
    run_id, is_ours = tags.get(RUN_TAG), FINGERPRINT_TAG in tags and MODEL_TAG not in tags
    if run_id:
        with ignoring(MISSING):
            data = store.client.get_run(run_id).data
            metrics, commit = data.metrics, data.tags.get("mlflow.source.git.commit")
    return Version(
        version=int(version.version),
        title=version.description or (f"run {version.run_id}" if version.run_id else ""),
        registered=datetime.fromtimestamp(version.creation_timestamp // 1000, UTC),
        fingerprint=tags.get(FINGERPRINT_TAG),
        run_id=run_id,
        commit=commit,
        measured_on=tags.get(MEASURED_TAG),
        metrics=headlines(metrics),
        verdict=tags.get(VERDICT_TAG),
        against=numbers.get(tags.get(f"{VERDICT_TAG}.baseline", "")),
        reports=tags.get(REPORTS_TAG),
        training_run_id=None if is_ours else version.run_id or None,
        serve=uri_of(version) if is_ours else tags.get(MODEL_TAG),
    )
