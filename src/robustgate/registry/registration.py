"""Registering: one version for each distinct model, and one run for each distinct set of results.

Every step looks before it writes, so a repeat adds nothing and finishes what a killed one began.
"""

import re
from collections.abc import Iterator, Mapping
from typing import Literal

from mlflow.entities import LoggedModel, Run
from mlflow.entities.model_registry import ModelVersion

from robustgate.errors import RobustgateError
from robustgate.models.model import Model
from robustgate.registry import model_files
from robustgate.registry.champion import read_champion_log
from robustgate.registry.mlflow_helpers import (
    DENIED,
    MISSING,
    TAKEN,
    ignoring,
    repeated_on_collision,
)
from robustgate.registry.model_files import FINGERPRINT_TAG, MODEL_TAG, SOURCE_PARAM
from robustgate.registry.references import Registration, all_versions, find_version
from robustgate.registry.result_runs import log_results, model_params, run_for
from robustgate.registry.store import FORMAT_TAG, Store
from robustgate.registry.verdicts import VERDICT_TAG, clear_tag, clear_verdict
from robustgate.results.metrics import HEADLINES, headlines, matching
from robustgate.results.results import Results
from robustgate.spec.models import Logged, ModelInfo
from robustgate.spec.records import FORMAT_VERSION
from robustgate.storage.files import digest

MEASURED_TAG = "measured_on"
RUN_TAG = "robustgate.run"
_BASELINE_TAG = "robustgate.was_baseline"

Purpose = Literal["candidate", "baseline", "trial"]


@repeated_on_collision
def register(
    store: Store,
    results: Results,
    files: Model,
    tags: Mapping[str, str],
    purpose: Purpose = "candidate",
) -> Registration:
    """`tags`, such as the git commit, go on the run if it is new."""
    model = results.provenance.model
    if files.info.fingerprint != model.fingerprint:
        raise RobustgateError(f"{files.onnx} is not the file that was evaluated. Run again.")
    run = run_for(store, results, tags)
    run_id = run.info.run_id
    version = (
        (model.logged and _attach(store, files, model.logged, run_id, purpose))
        or version_of(store, model)
        or _create_version(store, files, run_id)
    )
    if purpose == "baseline" and MODEL_TAG in version.tags:
        store.client.set_model_version_tag(model.name, str(version.version), _BASELINE_TAG, "true")
    logged = model_files.logged_model(store, version)
    model_files.upload(store, logged, files)
    log_results(store, run, results, logged.model_id)
    _show_results(store, version, results, run_id, purpose)
    return Registration(
        name=model.name, version=int(version.version), run_id=run_id, results_sha256=results.sha256
    )


def version_of(store: Store, model: ModelInfo) -> ModelVersion | None:
    """The version that holds this model: the one that its card names, else the first.

    A tag finds it, but a tag can be edited.
    """
    sources = model.logged.sources if model.logged else ()
    number = model.logged and model.logged.version
    tagged = _tagged_versions(store, model)
    for version in sorted(
        tagged, key=lambda v: (int(v.version) != number, digest(v.source) not in sources)
    ):
        if model_files.fingerprint_of(store, version) == model.fingerprint:
            return version
    return None


def registering_runs(store: Store, name: str) -> Iterator[Run]:
    """The run that made each of robustgate's versions of a registered model, the newest first."""
    for version in reversed(all_versions(store, name)):
        with ignoring(MISSING):
            run_id = version.run_id  # of another tool's version, that is the training run
            if own := version.tags.get(MODEL_TAG):
                run_id = store.client.get_logged_model(own.removeprefix("models:/")).source_run_id
            if FINGERPRINT_TAG in version.tags and run_id:
                yield store.client.get_run(run_id)


def _show_results(
    store: Store, version: ModelVersion, results: Results, run_id: str, purpose: Purpose
) -> None:
    """A version shows its latest figures, and a verdict on earlier ones would contradict them.

    A trial never replaces them. A baseline does only if they differ, so that a champion keeps its
    verdict when it is rebuilt from MLflow and gives the same answers.
    """
    provenance = results.provenance
    tags = {name: f"{value:.4f}" for name, value in headlines(results.metrics).items()}
    tags[MEASURED_TAG] = (
        f"{provenance.data.images} photos from {provenance.data.source}, suite {provenance.suite}"
    )
    if fewer := [f"{p.family} on {p.images}" for p in provenance.families if p.recorded]:
        tags[MEASURED_TAG] += f" (at most: {', '.join(fewer)})"
    shown = version.tags.get(RUN_TAG)
    unchanged = purpose == "baseline" and tags.items() <= version.tags.items()
    if shown and (shown == run_id or unchanged or purpose == "trial"):
        return
    name, number = version.name, str(version.version)
    # The run's tag goes first and returns last, so that the figures are never a mixture under it.
    if shown:
        clear_tag(store, version, RUN_TAG)
    clear_verdict(store, version)
    for pattern in HEADLINES:
        for key in matching(pattern, version.tags.keys() - tags.keys()):
            clear_tag(store, version, key)
    for key, value in (tags | {RUN_TAG: run_id}).items():
        store.client.set_model_version_tag(name, number, key, value)


def _attach(
    store: Store, files: Model, theirs: Logged, run_id: str, purpose: Purpose
) -> ModelVersion | None:
    """Give the user's own version what was judged, unless it must keep what it has.

    The same weights under another card are then another model, and get a version of their own.
    """
    model, version = files.info, _their_version(store, files.info.name, theirs)
    known = model_files.fingerprint_of(store, version)
    if known == model.fingerprint:
        return version
    if known and not _may_replace(store, version, purpose):
        return None
    logged = _log_model(store, model, run_id, {SOURCE_PARAM: digest(version.source)})
    model_files.upload(store, logged, files)
    store.client.finalize_logged_model(logged.model_id, "READY")
    clear_verdict(store, version)
    tags = {
        FORMAT_TAG: str(FORMAT_VERSION),
        FINGERPRINT_TAG: model.fingerprint,
        MODEL_TAG: f"models:/{logged.model_id}",
    }
    for key, value in tags.items():
        store.client.set_model_version_tag(model.name, str(version.version), key, value)
    return store.client.get_model_version(model.name, str(version.version))


def _may_replace(store: Store, version: ModelVersion, purpose: Purpose) -> bool:
    """A card may be corrected. But a candidate's must never weaken what models are held to."""
    if purpose == "trial" or not version.tags.get(MODEL_TAG):
        return False
    log, number = read_champion_log(store, version.name), int(version.version)
    if any(number in (change.previous, change.version) for change in log.changes):
        return False
    was_baseline = _BASELINE_TAG in version.tags
    is_relied_on = was_baseline or number == log.champion or version.tags.get(VERDICT_TAG) == "pass"
    return purpose == "baseline" or not is_relied_on


def _their_version(store: Store, name: str, theirs: Logged) -> ModelVersion:
    """A model that has only been logged is registered where it lies."""
    if theirs.version:
        version = find_version(store, name, theirs.version)
        if version is None or digest(version.source) not in theirs.sources:
            raise RobustgateError(
                f"MLflow at {store.address} does not have the {theirs.uri} that was measured. "
                f"Run {store.repro} with the store that has it."
            )
        return version
    for version in all_versions(store, name):
        if digest(version.source) in theirs.sources:
            return version
    with ignoring(TAKEN):
        store.client.create_registered_model(name)
    source = f"models:/{theirs.model_id}" if theirs.model_id else theirs.uri
    return store.client.create_model_version(name, source, theirs.run_id, model_id=theirs.model_id)


def _log_model(store: Store, model: ModelInfo, run_id: str, more: Mapping[str, str]) -> LoggedModel:
    name = re.sub(r"[^\w-]+", "-", model.title).strip("-")  # MLflow refuses dots and slashes here
    params = {**model_params(model), **more}
    return store.client.create_logged_model(store.experiment_id, name, run_id, params=params)


def _create_version(store: Store, files: Model, run_id: str) -> ModelVersion:
    """The files go first, so that a version is whole from the moment that it exists."""
    client, model = store.client, files.info
    logged = _log_model(store, model, run_id, {})
    source = f"models:/{logged.model_id}"
    tags = {FORMAT_TAG: str(FORMAT_VERSION), FINGERPRINT_TAG: model.fingerprint}
    try:
        model_files.upload(store, logged, files)
        client.finalize_logged_model(logged.model_id, "READY")
        with ignoring(TAKEN):
            client.create_registered_model(model.name)
        if version_of(store, model) is None:  # another machine may have been quicker
            repeated_on_collision(client.create_model_version)(
                model.name, source, run_id, tags, description=model.title, model_id=logged.model_id
            )
    finally:
        # Asked even after a failure, since a version can be made and its answer lost on the way.
        # Numbers are given in order, so the later of two racers always sees the earlier.
        first = version_of(store, model)
        if first is None or first.source != source:
            _withdraw(store, model, logged.model_id)
    assert first is not None
    return first


def _withdraw(store: Store, model: ModelInfo, model_id: str) -> None:
    """Delete a logged model whose registration failed or lost a race, with any version of it."""
    with ignoring(DENIED):  # a user who may not delete leaves a spare copy, which does no harm
        for version in _tagged_versions(store, model):
            if version.source == f"models:/{model_id}":
                store.client.delete_model_version(model.name, str(version.version))
        store.client.delete_logged_model(model_id)


def _tagged_versions(store: Store, model: ModelInfo) -> list[ModelVersion]:
    return all_versions(store, model.name, f"tags.`{FINGERPRINT_TAG}` = '{model.fingerprint}'")
