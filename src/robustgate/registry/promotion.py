"""The rules for changing the champion."""

import logging
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory

from mlflow.entities.model_registry import ModelVersion
from mlflow.exceptions import MlflowException

from robustgate.errors import RobustgateError, listing
from robustgate.gates.statistics import Outcome
from robustgate.gates.verdict import Verdict
from robustgate.registry import champion, model_files
from robustgate.registry.champion import UNREPORTED_TAG, Action, ChampionLog, Change
from robustgate.registry.logged_models import require_unchanged
from robustgate.registry.references import find_version, uri_of
from robustgate.registry.store import Store
from robustgate.registry.verdicts import REPORTS_TAG, stored_verdict
from robustgate.results.provenance import Provenance
from robustgate.results.results import PROVENANCE

logger = logging.getLogger(__name__)

_LONGEST_REASON = 1000


@dataclass(frozen=True)
class ChangeRequest:
    by: str
    reason: str | None = None
    first: bool = False  # there is no champion to compare with
    force: bool = False  # whatever the verdict says, and even if there is none

    def __post_init__(self) -> None:
        if self.reason is not None and not 0 < len(self.reason.strip()) <= _LONGEST_REASON:
            raise RobustgateError(
                f"--reason has {len(self.reason.strip()):,} characters. "
                f"Say why in 1 to {_LONGEST_REASON:,}."
            )
        if (self.first or self.force) and not self.reason:
            flag = "--force" if self.force else "--first"
            raise RobustgateError(f"{flag} is recorded with a reason. Add --reason TEXT.")


class NotPassedError(RobustgateError):
    """The gate has judged the version, and it did not pass."""

    def __init__(self, message: str, outcome: Outcome) -> None:
        super().__init__(message)
        self.outcome = outcome


def is_champion(store: Store, version: ModelVersion) -> bool:
    """Finishes any change in progress first, so that a yes is true of the alias too."""
    log = champion.finish_pending(store, champion.read_champion_log(store, version.name))
    return log.champion == int(version.version)


def promote(
    store: Store,
    version: ModelVersion,
    request: ChangeRequest,
    require_terms: Callable[[Verdict, Provenance], None] | None = None,
) -> Change | None:
    """Make `version` the champion, and return the record; or None if it already is.

    `require_terms` refuses a verdict on record that is not the project's own.
    """
    number = int(version.version)
    log = champion.finish_pending(store, champion.read_champion_log(store, version.name))
    if log.champion == number:
        return None
    _require_the_right_request(store, log, version, request)
    verdict = None
    if request.force:
        with suppress(RobustgateError):  # only for the record
            verdict = stored_verdict(store, version)
    else:
        verdict = stored_verdict(store, version)
        if require_terms:
            require_terms(verdict, _stored_provenance(store, version))
        _require_a_pass(store, version, verdict)
        _require_the_champion_as_baseline(store, log, version, verdict)
    _verify(store, version)

    action: Action = "force" if request.force else "first" if request.first else "promote"
    change = _change(log, action, number, request)
    if verdict is not None:
        evidence = {"verdict": verdict.outcome, "reports": version.tags[REPORTS_TAG]}
        change = change.model_copy(update=evidence)
    winner = champion.make_change(store, log, change)
    if winner.version != number:
        remedy = "Run it again if it is still meant." if request.force else _gate_again(store)
        raise RobustgateError(f"{_overtaken(winner)}, so {uri_of(version)} was not. {remedy}")
    return change if winner == change else None


def notes_for_servers(store: Store, name: str, change: Change) -> Iterator[str]:
    """What those who load the champion need to know of a change."""
    versions = [
        find_version(store, name, number or 0) for number in (change.previous, change.version)
    ]
    models = []
    # The change has been made, and the files of the version that it replaced may be lost.
    with suppress(RobustgateError, MlflowException, OSError):
        models = [model_files.judged_model(store, version) for version in versions if version]
    if len(models) == 2:
        old, new = models
        if old.preprocess.size != new.preprocess.size:
            sizes = (" x ".join(map(str, model.preprocess.size)) for model in (old, new))
            yield "Its input size changes from {} to {}.".format(*sizes)
        if added := [own for own in new.classes if own not in old.classes]:
            yield f"It adds the classes {listing(added)}."
        if dropped := [own for own in old.classes if own not in new.classes]:
            yield f"It drops the classes {listing(dropped)}."
        if old.classes != new.classes and not (added or dropped):
            yield "It has its classes in another order."
    if versions[1] and versions[1].tags.get(model_files.MODEL_TAG):
        yield (
            "Its own files are as they were logged. To serve photos as they were judged, run "
            f"mlflow models serve --model-uri {model_files.logged_uri(versions[1])}"
        )


def rollback(
    store: Store, name: str, request: ChangeRequest, report: Callable[[Change], None]
) -> None:
    """Restore the champion before this one, and tell the user through `report`.

    Each rollback goes one further back. But one that has not been reported is finished instead,
    since someone who repeats a command that was killed does not mean to go back twice.
    """
    found = champion.read_champion_log(store, name)
    log = champion.finish_pending(store, found)
    if found.interrupted_rollback:
        logger.info("Finished the rollback that %s had begun.", found.interrupted_rollback.by)
    report(found.interrupted_rollback or _go_back(store, log, request))
    champion.set_tag(store, name, UNREPORTED_TAG, None)


def _go_back(store: Store, log: ChampionLog, request: ChangeRequest) -> Change:
    for number in log.earlier_champions():
        version = find_version(store, log.name, number)
        if version:
            break
        logger.info("Passing over version %d, which has been deleted in MLflow.", number)
    else:
        raise RobustgateError(
            f"{log.name} has no earlier champion to restore. To choose a version yourself, run "
            "robustgate promote VERSION --force --reason TEXT."
        )
    if model_files.fingerprint_of(store, version):  # another tool's version cannot be verified
        _verify(store, version)
    champion.set_tag(store, log.name, UNREPORTED_TAG, str(log.next_number))
    winner = champion.make_change(store, log, _change(log, "rollback", number, request))
    if winner.version != number:
        raise RobustgateError(
            f"{_overtaken(winner)}, so nothing was rolled back. Look at robustgate history, and "
            "run it again if it is still meant."
        )
    return winner


def _require_the_right_request(
    store: Store, log: ChampionLog, version: ModelVersion, request: ChangeRequest
) -> None:
    if request.first and log.champion is not None:
        raise RobustgateError(
            f"{log.name} already has a champion, version {log.champion}. Leave out --first, "
            f"and gate against it with `baseline: champion` in {store.params_file}."
        )
    if log.champion is None and not (request.first or request.force):
        raise RobustgateError(
            f"{log.name} has no champion to compare with. To make {uri_of(version)} the first, "
            "add --first --reason TEXT."
        )
    # Otherwise the workflow that promotes after every merge would undo the rollback.
    undone = log.rollback_of(int(version.version))
    if undone and not request.reason:
        why = f" ({undone.reason})" if undone.reason else ""
        raise RobustgateError(
            f"{uri_of(version)} was rolled back by {undone.by} on {undone.at:%Y-%m-%d}{why}. "
            f"Revert the model in {store.params_file} or its card; or, to promote it again, add "
            "--reason TEXT."
        )


def _require_a_pass(store: Store, version: ModelVersion, verdict: Verdict) -> None:
    if not verdict.passed:
        blocking = list(dict.fromkeys(f.name for f in verdict.findings if f.blocks))
        raise NotPassedError(
            f"{uri_of(version)} did not pass the gate: {verdict.outcome} on {listing(blocking)}. "
            f"The reports are at {version.tags[REPORTS_TAG]}. To promote it regardless, add "
            "--force --reason TEXT.",
            verdict.outcome,
        )
    scored = (verdict.candidate.runtime, verdict.candidate.precision)
    if scored != ("onnx", "float32"):
        raise RobustgateError(
            f"{uri_of(version)} was scored by {' in '.join(scored)}, so its own ONNX file has not "
            "passed. Gate it with runtime: onnx and precision: float32, or use --force."
        )
    for finding in verdict.findings:
        if finding.waiver and finding.waiver.expired:
            raise RobustgateError(
                f"{uri_of(version)} passed with a waiver for {finding.name} that expired on "
                f"{finding.waiver.expires}. {_gate_again(store)}"
            )


def _require_the_champion_as_baseline(
    store: Store, log: ChampionLog, version: ModelVersion, verdict: Verdict
) -> None:
    if log.champion is None:
        return
    present = store.client.get_model_version(log.name, str(log.champion))
    fingerprint = model_files.fingerprint_of(store, present)
    if fingerprint is None:
        raise RobustgateError(
            f"The champion, {uri_of(present)}, was not registered by robustgate, so no verdict is "
            f"known to be against it. {model_files.card_steps(store, present)} To replace it "
            "unjudged, add --force --reason TEXT."
        )
    baseline = verdict.baseline
    if baseline is None or baseline.fingerprint != fingerprint:
        against = f"against {baseline.title}" if baseline else "without a baseline"
        raise RobustgateError(
            f"{uri_of(version)} passed {against}, but the champion is now another model, "
            f"{uri_of(present)}. {_gate_again(store)}"
        )


def _stored_provenance(store: Store, version: ModelVersion) -> Provenance:
    """Of the results that the version's verdict is about."""
    run = store.client.get_run(version.tags[REPORTS_TAG].split("/")[1])
    with TemporaryDirectory() as scratch:
        files = store.files(run.info.artifact_uri)
        path = Path(files.download_artifacts(f"results/{PROVENANCE}", scratch))
        return Provenance.read(path, _gate_again(store))


def _verify(store: Store, version: ModelVersion) -> None:
    """Never from the cache: what matters is what a server would load."""
    with TemporaryDirectory() as scratch:
        model_files.download(store, version, Path(scratch, "bundle"))
    if version.tags.get(model_files.MODEL_TAG):
        require_unchanged(store, version)


def _change(log: ChampionLog, action: Action, version: int, request: ChangeRequest) -> Change:
    return Change(
        number=log.next_number,
        action=action,
        version=version,
        previous=log.champion,
        by=request.by,
        at=datetime.now(UTC),
        reason=request.reason,
    )


def _overtaken(winner: Change) -> str:
    return f"Version {winner.version} has just been made the champion by {winner.by}"


def _gate_again(store: Store) -> str:
    return f"Gate it again: set `baseline: champion` in {store.params_file}, and run {store.repro}."
