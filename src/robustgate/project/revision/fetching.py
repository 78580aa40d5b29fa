"""Fetching into a revision's checkout the files that its cards, suite, policy and data name."""

import re
from pathlib import Path, PurePosixPath

from robustgate.data.folders import Folder
from robustgate.data.sources import open_source
from robustgate.errors import RobustgateError
from robustgate.models.declarations import Declaration, declare, local_files
from robustgate.models.isolation.file_access import changed_files
from robustgate.models.onnx_parts import data_files
from robustgate.project.revision.checkout import Origin, Revision
from robustgate.spec.config import as_path
from robustgate.spec.models import Checkpoint

_FILE_URL = re.compile("(file|local)://(localhost)?", re.IGNORECASE)


def fetch_config(revision: Revision, name: str) -> None:
    """A card, policy or suite, which must be the revision's own."""
    path = as_path(name)
    if revision.fetch(path) == "untracked" and (revision.root / path).exists():
        raise RobustgateError(f"{name} is not committed, so a branch could change it. Commit it.")
    revision.relocation.require_own(revision.root / path)


def fetch_model(revision: Revision, model: str) -> Declaration:
    root = revision.root
    if as_path(model).suffix.lower() in (".yaml", ".yml"):
        fetch_config(revision, model)
    origins: dict[Path, Origin] = {}
    # An ONNX file names more files, which are known only once it is there.
    while new := [path for path in local_files(model, root) if path not in origins]:
        origins |= {path: revision.fetch(path) for path in new}
    declared = declare(model, root, revision.relocation)
    loose = [str(path) for path, origin in origins.items() if origin == "untracked"]
    for part in filter(None, (declared, declared.twin)):
        if part.card.sha256 and part.weights_path:
            weights = Path(part.weights_path)
            pinned = [weights, *(data_files(weights, root) if part.card.kind == "onnx" else ())]
            loose = [path for path in loose if Path(path) not in pinned]
        elif part.url and _FILE_URL.match(part.url) and not part.card.sha256:
            loose.append(part.url)
    if loose:
        raise RobustgateError(
            f"{loose[0]} is tracked by neither git nor DVC, so the file there may be the "
            f"branch's own. Track it and name it by its path, or pin it with sha256 in {model}."
        )
    return declared


def require_complete(revision: Revision, model: Checkpoint) -> None:
    """A factory may do without a file that the checkout lacks, and so build a worse baseline."""
    code = (model.torch_model or model).code
    for name in code.files if code else ():
        if name != "." and not name.endswith(".py"):
            revision.fetch(Path(name))
    changed = changed_files(model, revision.root)
    if changed:
        raise RobustgateError(
            f"{model.title} reads {changed[0]}, which is not in git as it is. Commit it, or "
            "name it as the card's weights."
        )


def fetch_data(revision: Revision, source: str) -> None:
    """A source's text may hold several paths, as `imagenet:PHOTOS,LABELS` does."""
    root = revision.root
    local = [part for part in _FILE_URL.sub("", source).split(",") if "://" not in part]
    pieces = {",".join(local), *(piece for part in local for piece in re.split("[:#]", part))}
    paths = [as_path(piece) for piece in sorted(pieces - {""})]
    for path in paths:
        revision.fetch(path)
        revision.relocation.require_own(root / path)
    revision.require_own_link_targets(root / path for path in paths)
    opened = open_source(source, root=root)
    if opened.name or not isinstance(opened.files, Folder):
        return
    if opened.labels and opened.files.root == opened.labels.parent:
        # The photos are beside the label file. In the project's root, so is everything else.
        photos = opened.files.root
        photos = photos.relative_to(root) if photos.is_relative_to(root) else photos
        if photos != Path():
            revision.fetch(photos)
        files = (PurePosixPath(file.path) for file in open_source(source, root=root).everything)
        for place in sorted({path.parent if path.parent.name else path for path in files}):
            revision.fetch(photos / place)
    listed = open_source(source, root=root).everything
    revision.require_own_link_targets(opened.files.root / file.path for file in listed)
