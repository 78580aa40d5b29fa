"""The code of a `python:` model that is to be trained, which runs in this process."""

from robustgate.models.checkpoints import untrained_checkpoint
from robustgate.models.classifier import wrap
from robustgate.models.declarations import Declaration
from robustgate.models.isolation.file_access import FileWatcher
from robustgate.models.isolation.imports import project_imports
from robustgate.models.network import behaviour_hash, blank_body


def load_code(declared: Declaration) -> tuple[Declaration, dict[str, bytes]]:
    """The declaration with a hash of all that its factory reads, and the modules that it loads."""
    if declared.twin:
        return declared.model_copy(update={"twin": load_code(declared.twin)[0]}), {}
    if declared.code is None:
        return declared, {}
    checkpoint = untrained_checkpoint(declared)
    watcher = FileWatcher(checkpoint, declared.root)
    with project_imports(checkpoint, declared.root), watcher.watching():
        body = blank_body(checkpoint, seed=0)
        behaviour_hash(wrap(body, checkpoint.preprocess, checkpoint.title), checkpoint)
        code, sources = watcher.finish()
    return declared.model_copy(update={"code": code}), sources
