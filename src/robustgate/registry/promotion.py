"""The rules for changing the champion."""

import logging
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory

from mlflow.entities.model_registry import ModelVersion

from robustgate.errors import RobustgateError, listing
from robustgate.gates.statistics import Outcome
from robustgate.gates.verdict import Verdict
from robustgate.registry import model_files
from robustgate.registry.champion import Action, Change, Ledger, append, read_ledger, settle
from robustgate.registry.references import find_version, uri_of
from robustgate.registry.store import Store
from robustgate.registry.verdicts import REPORTS_TAG, stored_verdict

logger = logging.getLogger(__name__)

_LONGEST_REASON = 1000
_GATE_AGAIN = "Gate it again: set `baseline: champion` in params.yaml, and run dvc repro."


@dataclass(frozen=True)
class Request:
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
    return settle(store, read_ledger(store, version.name)).champion == int(version.version)


def promote(
    store: Store, version: ModelVersion, request: Request, expected: Verdict | None = None
) -> Change | None:
    """Make `version` the champion, and return the record; or None if it already is.

    `expected` is the verdict that the caller has seen, which must be the one on record.
    """
    ledger, number = settle(store, read_ledger(store, version.name)), int(version.version)
    if ledger.champion == number:
        return None
    _require_the_right_request(ledger, version, request)
    verdict = None
    if request.force:
        with suppress(RobustgateError):  # only for the record
            verdict = stored_verdict(store, version)
    else:
        verdict = stored_verdict(store, version)
        if expected is not None and expected.digest() != verdict.digest():
            raise RobustgateError(
                f"The project's verdict is not the one that MLflow has for {uri_of(version)}, and "
                "one from dvc exp run does not count. Run dvc repro."
            )
        _require_a_pass(version, verdict)
        _require_the_champion_as_baseline(store, ledger, version, verdict)
    _verify(store, version)

    action: Action = "force" if request.force else "first" if request.first else "promote"
    change = _change(ledger, action, number, request).model_copy(
        update={"verdict": verdict.outcome, "reports": version.tags[REPORTS_TAG]}
        if verdict is not None
        else {}
    )
    winner = append(store, ledger, change)
    if winner.version != number:
        remedy = "Run it again if it is still meant." if request.force else _GATE_AGAIN
        raise RobustgateError(f"{_overtaken(winner)}, so {uri_of(version)} was not. {remedy}")
    return change if winner == change else None


def rollback(store: Store, name: str, request: Request) -> Change:
    """Restore the champion before this one. Each repeat goes one further back."""
    found = read_ledger(store, name)
    ledger = settle(store, found)
    if (interrupted := found.interrupted) and interrupted.action == "rollback":
        # Someone who repeats a command that was killed does not mean to go back twice.
        logger.info("Finished the rollback that %s had begun.", interrupted.by)
        return interrupted
    for number in ledger.earlier_champions():
        if version := find_version(store, name, number):
            break
        logger.info("Passing over version %d, which has been deleted in MLflow.", number)
    else:
        raise RobustgateError(
            f"{name} has no earlier champion to restore. To choose a version yourself, run "
            "robustgate promote VERSION --force --reason TEXT."
        )
    if model_files.is_ours(store, version):
        _verify(store, version)
    winner = append(store, ledger, _change(ledger, "rollback", number, request))
    if winner.version != number:
        raise RobustgateError(
            f"{_overtaken(winner)}, so nothing was rolled back. Look at robustgate history, and "
            "run it again if it is still meant."
        )
    return winner


def _require_the_right_request(ledger: Ledger, version: ModelVersion, request: Request) -> None:
    if request.first and ledger.champion is not None:
        raise RobustgateError(
            f"{ledger.name} already has a champion, version {ledger.champion}. Leave out --first, "
            "and gate against it with `baseline: champion` in params.yaml."
        )
    if ledger.champion is None and not (request.first or request.force):
        raise RobustgateError(
            f"{ledger.name} has no champion to compare with. To make {uri_of(version)} the first, "
            "add --first --reason TEXT."
        )
    # Otherwise the workflow that promotes after every merge would undo the rollback.
    if (undone := ledger.rollback_of(int(version.version))) and not request.reason:
        why = f" ({undone.reason})" if undone.reason else ""
        raise RobustgateError(
            f"{uri_of(version)} was rolled back by {undone.by} on {undone.at:%Y-%m-%d}{why}. "
            "Revert the model in params.yaml or its card; or, to promote it again, add "
            "--reason TEXT."
        )


def _require_a_pass(version: ModelVersion, verdict: Verdict) -> None:
    if not verdict.passed:
        blocking = list(dict.fromkeys(f.name for f in verdict.findings if f.blocks))
        raise NotPassedError(
            f"{uri_of(version)} did not pass the gate: {verdict.outcome} on {listing(blocking)}. "
            f"The reports are at {version.tags[REPORTS_TAG]}. To promote it regardless, add "
            "--force --reason TEXT.",
            verdict.outcome,
        )
    if (scored := (verdict.candidate.runtime, verdict.candidate.precision)) != ("onnx", "float32"):
        raise RobustgateError(
            f"{uri_of(version)} was scored by {' in '.join(scored)}, so its own ONNX file has not "
            "passed. Gate it with runtime: onnx and precision: float32, or use --force."
        )
    for finding in verdict.findings:
        if finding.waiver and finding.waiver.expired:
            raise RobustgateError(
                f"{uri_of(version)} passed with a waiver for {finding.name} that expired on "
                f"{finding.waiver.expires}. {_GATE_AGAIN}"
            )


def _require_the_champion_as_baseline(
    store: Store, ledger: Ledger, version: ModelVersion, verdict: Verdict
) -> None:
    if ledger.champion is None:
        return
    champion = store.client.get_model_version(ledger.name, str(ledger.champion))
    if not model_files.is_ours(store, champion):
        raise RobustgateError(
            f"The champion, {uri_of(champion)}, was not registered by robustgate, so no verdict is "
            "known to be against it. To replace it, add --force --reason TEXT."
        )
    baseline = verdict.baseline
    if baseline is None or baseline.fingerprint != model_files.fingerprint_of(store, champion):
        against = f"against {baseline.title}" if baseline else "without a baseline"
        raise RobustgateError(
            f"{uri_of(version)} passed {against}, but the champion is now another model, "
            f"{uri_of(champion)}. {_GATE_AGAIN}"
        )


def _verify(store: Store, version: ModelVersion) -> None:
    """Never from the cache: what matters is what a server would load."""
    with TemporaryDirectory() as scratch:
        model_files.download(store, version, Path(scratch, "bundle"))


def _change(ledger: Ledger, action: Action, version: int, request: Request) -> Change:
    return Change(
        number=ledger.next_number,
        action=action,
        version=version,
        previous=ledger.champion,
        by=request.by,
        at=datetime.now(UTC),
        reason=request.reason,
    )


def _overtaken(winner: Change) -> str:
    return f"Version {winner.version} has just been made the champion by {winner.by}"
