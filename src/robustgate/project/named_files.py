"""The local files that a model or a data source names, from the project's root.

Each may name further ones, so fetch it before asking for the next.
"""

import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from robustgate.data.folders import Folder
from robustgate.data.sources import open_source
from robustgate.models.declarations import card_path, local_files, twin_card_path
from robustgate.spec.config import as_path

_FILE_URL = re.compile("(file|local)://(localhost)?", re.IGNORECASE)


def cards_of(model: str, root: Path) -> Iterator[Path]:
    if card := card_path(model):
        yield card
    if twin := twin_card_path(model, root):
        yield twin


def files_of(model: str, root: Path) -> Iterator[Path]:
    """An ONNX file names its external data."""
    told: set[Path] = set()
    while new := set(local_files(model, root)) - told:
        yield from sorted(new)
        told |= new


def places_in(source: str) -> list[Path]:
    """A source's text may hold several paths, as `imagenet:PHOTOS,LABELS` does."""
    local = [part for part in _FILE_URL.sub("", source).split(",") if "://" not in part]
    pieces = {",".join(local), *(piece for part in local for piece in re.split("[:#]", part))}
    paths = (as_path(piece) for piece in sorted(pieces - {""}))
    return [path.parent if "*" in path.name else path for path in paths]  # a pattern for shards


def places_of_listed_photos(source: str, root: Path, *, whole: bool = True) -> Iterator[Path]:
    """Where a label file's photos are, if they are beside it.

    Its own folder comes first: without `whole`, only if a bare name must be looked for in it.
    """
    opened, root = open_source(source, root=root), root.absolute()
    if opened.name or not (isinstance(opened.files, Folder) and opened.labels):
        return
    photos = opened.files.root
    if photos != opened.labels.parent:
        return
    photos = photos.relative_to(root) if photos.is_relative_to(root) else photos
    # In the project's root, everything else is beside it too.
    if photos != Path() and (whole or any("/" not in file.path for file in opened.everything)):
        yield photos
    files = (PurePosixPath(file.path) for file in open_source(source, root=root).everything)
    for place in sorted({path.parent if path.parent.name else path for path in files}):
        yield photos / place
