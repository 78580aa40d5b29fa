"""From the names in a label file to the photos that they stand for."""

import os
import posixpath
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path, PureWindowsPath

from robustgate.data.folders import PHOTOS, Files, Folder, has_suffix
from robustgate.data.label_files import Listed
from robustgate.data.remotes import UnlistableError
from robustgate.errors import RobustgateError, listing
from robustgate.spec.imagenet import imagenet_classes


def locate_listed(listed: Sequence[Listed], files: Files, origin: str) -> dict[str, Listed]:
    """By path, in order. A photo that is not there yet keeps the name that it was listed by."""
    find = _finder([entry.name for entry in listed], files)
    by_path: dict[str, Listed] = {}
    for entry in listed:
        place = f"{origin}, line {entry.line}"
        found = find(entry.name) or [_relative(entry.name, files, place)]
        if len(found) > 1:
            raise RobustgateError(
                f"{place}: '{entry.name}' could be {listing(found)}. Write its whole path."
            )
        first = by_path.setdefault(found[0], entry)
        if (first.label, first.others) != (entry.label, entry.others):
            what = "two labels" if first.label != entry.label else "two different rows"
            raise RobustgateError(
                f"{origin} gives {entry.name} {what}, on lines {first.line} and {entry.line}. "
                "Keep one."
            )
    return _with_wordnet_ids(dict(sorted(by_path.items())))


def _finder(names: Sequence[str], files: Files) -> Callable[[str], list[str]]:
    """Ids, and file names without their folders, are looked up among the photos."""
    ids = not any(has_suffix(name, PHOTOS) for name in names)
    if not ids and any("/" in name for name in names):
        return lambda _: []
    known: defaultdict[str, list[str]] = defaultdict(list)
    try:
        paths = files.paths()
    except UnlistableError:
        if ids:
            raise
        paths = []
    # If some are where the file says, the rest are missing, and namesakes must not stand in.
    if ids or set(names).isdisjoint(paths):
        for path in paths:
            whole = posixpath.splitext(path)[0] if ids else path
            for key in {whole, posixpath.basename(whole)}:
                known[key].append(path)
    return lambda name: known.get(name, [])


def _relative(name: str, files: Files, place: str) -> str:
    path = posixpath.normpath(name)
    if isinstance(files, Folder) and Path(path).is_absolute():
        return Path(os.path.relpath(path, files.root)).as_posix()
    outside = path.split("/")[0] in ("", "..") and not isinstance(files, Folder)
    if outside or "://" in name or PureWindowsPath(path).drive:
        raise RobustgateError(
            f"{place} has a path outside the photos' folder. Write it from there, like cat/1.jpg."
        )
    return path


def _with_wordnet_ids(by_path: dict[str, Listed]) -> dict[str, Listed]:
    """Indices that only repeat the WordNet folders become those, and so choose the same subset."""
    pairs = {(path.split("/")[0], entry.label) for path, entry in by_path.items()}
    if not all(label.isdecimal() for _, label in pairs):
        return by_path
    if not pairs <= {(wnid, str(index)) for index, wnid in enumerate(imagenet_classes())}:
        return by_path
    return {path: entry._replace(label=path.split("/")[0]) for path, entry in by_path.items()}
