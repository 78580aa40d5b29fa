"""The register stage, which spares a repeat: starting MLflow is half of an idle `dvc repro`.

It is spared only for an SQLite store in which no file has changed. A server is always asked.
"""

import logging
from contextlib import suppress
from pathlib import Path

from robustgate.errors import RobustgateError
from robustgate.project.project import Project
from robustgate.registry.addresses import ARTIFACTS, find_store
from robustgate.reports import VERDICT
from robustgate.spec.records import Document
from robustgate.storage.files import digest, sha256_of, write_text
from robustgate.versions import code_version

logger = logging.getLogger(__name__)


class _LastRun(Document):
    inputs_sha256: str
    versions: str  # the text of versions.json
    messages: tuple[str, ...]


def register_once(project: Project) -> None:
    store, versions = find_store(project.home), project.outputs / "versions.json"
    record = Path(f"{store}.registered")
    if isinstance(store, Path):
        with suppress(RobustgateError, OSError):
            last = _LastRun.read(record, "")
            if last.inputs_sha256 == _inputs_sha256(project, store):
                write_text(versions, last.versions)
                for message in last.messages:
                    logger.info("%s", message)
                return
    from robustgate.project.pipeline.register import register

    messages = register(project)
    if isinstance(store, Path):
        inputs, text = _inputs_sha256(project, store), versions.read_text(encoding="utf-8")
        _LastRun(inputs_sha256=inputs, versions=text, messages=tuple(messages)).write(record)


def _inputs_sha256(project: Project, database: Path) -> str:
    """The verdict has the hashes of the models, their results and the policy."""
    files = [database, Path(f"{database}-wal"), *sorted(database.with_name(ARTIFACTS).rglob("*"))]
    states = ((str(file), file.stat()) for file in files if file.is_file())
    return digest(
        sha256_of(project.outputs / "gate" / VERDICT),
        (project.params.digest(), project.policy.digest(), project.is_trial),
        code_version("project", "registry", "reports"),
        [(name, state.st_size, state.st_mtime_ns, state.st_ctime_ns) for name, state in states],
    )
