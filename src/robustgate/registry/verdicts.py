"""A version's verdict: kept as files with its run, and summed up in tags."""

import re
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from mlflow.entities.model_registry import ModelVersion

from robustgate.errors import RobustgateError
from robustgate.gates.verdict import Verdict
from robustgate.registry.champion import read_champion_log
from robustgate.registry.mlflow_helpers import DENIED, MISSING, ignoring, repeated_on_collision
from robustgate.registry.model_files import fingerprint_of
from robustgate.registry.references import Registration, uri_of
from robustgate.registry.store import Store
from robustgate.reports import VERDICT

VERDICT_TAG = "robustgate.verdict"
REPORTS_TAG = f"{VERDICT_TAG}.reports"


@repeated_on_collision
def tag_verdict(
    store: Store, registration: Registration, reports: Path, *, trial: bool = False
) -> bool:
    """Keep the gate's `reports` with the candidate's run. Returns whether its version got the tags.

    A trial's are kept in a folder of their own, so that no edit of a tag can make them count.
    """
    client, name, number = store.client, registration.name, str(registration.version)
    verdict = Verdict.read(reports / VERDICT, "Run the gate again.")
    folder = _folder(verdict, "trials" if trial else "verdicts")
    run = client.get_run(registration.run_id)
    store.files(run.info.artifact_uri).log_artifacts(str(reports), folder)
    version = client.get_model_version(name, number)
    if trial or _says_nothing_new(store, version, verdict):
        return False
    tags = {
        f"{VERDICT_TAG}.baseline": verdict.baseline.fingerprint if verdict.baseline else "none",
        f"{VERDICT_TAG}.policy": verdict.policy,
        f"{VERDICT_TAG}.policy_sha256": verdict.policy_sha256,
        REPORTS_TAG: f"runs:/{registration.run_id}/{folder}",
        VERDICT_TAG: verdict.outcome,  # last, so that it never stands beside another's details
    }
    if not tags.items() <= version.tags.items():
        clear_verdict(store, version)
        for key, value in tags.items():
            client.set_model_version_tag(name, number, key, value)
    return True


def _says_nothing_new(store: Store, version: ModelVersion, verdict: Verdict) -> bool:
    """After a promotion, `baseline: champion` compares the champion with itself."""
    itself = verdict.baseline and verdict.baseline.fingerprint == verdict.candidate.fingerprint
    if not (itself and verdict.passed and version.tags.get(VERDICT_TAG)):
        return False
    return read_champion_log(store, version.name).champion == int(version.version)


def clear_verdict(store: Store, version: ModelVersion) -> None:
    for key in sorted(key for key in version.tags if key.startswith(VERDICT_TAG)):
        clear_tag(store, version, key)


def clear_tag(store: Store, version: ModelVersion, key: str) -> None:
    """Under MLflow's basic auth, deleting it takes MANAGE. With EDIT it is left blank."""
    with ignoring(DENIED):
        store.client.delete_model_version_tag(version.name, str(version.version), key)
        return
    store.client.set_model_version_tag(version.name, str(version.version), key, "")


def stored_verdict(store: Store, version: ModelVersion) -> Verdict:
    """The version's latest verdict. Tags can be edited, so they only say where to look."""
    remedy = f"Make it the model in {store.params_file}, and run {store.repro}."
    reports = version.tags.get(REPORTS_TAG, "")
    match = re.fullmatch(r"runs:/([0-9a-f]{32})/(verdicts/[0-9a-f]+)", reports)
    if not match:
        raise RobustgateError(
            f"{uri_of(version)} has no verdict in MLflow, and one from dvc exp run does not count. "
            f"{remedy}"
        )
    run_id, folder = match.groups()
    verdict = _download(store, run_id, folder)
    if verdict is None or _folder(verdict, "verdicts") != folder:
        raise RobustgateError(f"The verdict at {reports} is missing or has been changed. {remedy}")
    if verdict.candidate.fingerprint != fingerprint_of(store, version):
        raise RobustgateError(
            f"The tags of {uri_of(version)} point to a verdict on another model. {remedy}"
        )
    return verdict


def _download(store: Store, run_id: str, folder: str) -> Verdict | None:
    path = f"{folder}/{VERDICT}"
    with ignoring(MISSING), TemporaryDirectory() as scratch, suppress(RobustgateError):
        files = store.files(store.client.get_run(run_id).info.artifact_uri)
        if any(file.path == path for file in files.list_artifacts(folder)):
            return Verdict.read(Path(files.download_artifacts(path, scratch)), "")
    return None


def _folder(verdict: Verdict, kind: str) -> str:
    return f"{kind}/{verdict.digest()[:12]}"
