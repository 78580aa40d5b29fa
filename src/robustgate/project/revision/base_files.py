"""Bringing into a revision the files that its cards, suite and data name."""

import re
from pathlib import Path, PurePosixPath

from robustgate.data.sources import open_source
from robustgate.errors import RobustgateError
from robustgate.evaluation.suites import load_suite
from robustgate.models.declarations import Declaration, declare, local_files
from robustgate.models.isolation.file_access import changed_files
from robustgate.models.onnx_parts import data_files
from robustgate.project.revision.checkout import Origin, Revision
from robustgate.spec.config import as_path
from robustgate.spec.models import Checkpoint
from robustgate.spec.suites import BUILT_IN

# Each function expects the current folder to be the revision's.


def provide_setting(revision: Revision, name: str) -> None:
    """A card, policy or suite, which must be the revision's own."""
    if revision.provide(as_path(name)) == "untracked" and as_path(name).exists():
        raise RobustgateError(f"{name} is not committed, so a branch could change it. Commit it.")


def provide_model(revision: Revision, model: str) -> None:
    if as_path(model).suffix.lower() in (".yaml", ".yml"):
        provide_setting(revision, model)
    origins: dict[Path, Origin] = {}
    # An ONNX file names more files, which are known only once it is there.
    while new := [path for path in local_files(model) if path not in origins]:
        origins |= {path: revision.provide(path) for path in new}
    declared = declare(model, revision.root, revision.relocation)
    loose = [path for path, origin in origins.items() if origin == "untracked"]
    pinned = {*_pinned(declared), *(_pinned(declared.twin) if declared.twin else ())}
    if unpinned := [path for path in loose if path not in pinned]:
        raise RobustgateError(
            f"{unpinned[0]} is tracked by neither git nor DVC, so the file there may be the "
            f"branch's own. Track it, or pin it with sha256 in {model}."
        )


def require_complete(revision: Revision, model: Checkpoint) -> None:
    """A factory may do without a file that the checkout lacks, and so build a worse baseline."""
    code, edited = (model.torch_model or model).code, set(revision.replaced)
    for name in code.files if code else ():
        if name != "." and not name.endswith(".py"):
            revision.provide(Path(name))
    revision.replaced.intersection_update(edited)  # editing these is the change itself
    changed = changed_files(model, revision.root)
    if changed:
        raise RobustgateError(
            f"{model.title} reads {changed[0]}, which is not in git as it is. Commit it, or "
            "name it as the card's weights."
        )


def _pinned(declared: Declaration) -> list[Path]:
    if not (declared.card.sha256 and declared.weights_path):
        return []
    weights = Path(declared.weights_path)
    return [weights, *(data_files(weights) if declared.card.kind == "onnx" else ())]


def provide_suite(revision: Revision, name: str) -> None:
    if name not in BUILT_IN:
        provide_setting(revision, name)
    attack = load_suite(name).section("attack")
    for surrogate in attack.transfer.values() if attack else ():
        provide_model(revision, surrogate)


def provide_data(revision: Revision, source: str) -> None:
    """A source's text may hold several paths, as `imagenet:PHOTOS,LABELS` does."""
    if "://" in source:
        return
    for piece in sorted({source, *re.split("[:,#]", source)} - {""}):
        revision.provide(as_path(piece))
    opened = open_source(source)
    if opened.name is None and opened.labels and opened.files.root == opened.labels.parent:
        # The photos are beside the label file. In the project's root, so is everything else.
        photos = opened.files.root
        photos = photos.relative_to(Path.cwd()) if photos.is_relative_to(Path.cwd()) else photos
        if photos != Path():
            revision.provide(photos)
        paths = (PurePosixPath(file.path) for file in open_source(source).everything)
        for place in sorted({path.parent if path.parent.name else path for path in paths}):
            revision.provide(photos / place)
