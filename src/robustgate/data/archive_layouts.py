"""How a user's own archive is laid out: the folders that wrap it, and a label file inside."""

import posixpath
import re
from collections.abc import Collection, Iterator

from robustgate.data.file_kinds import LABEL_SUFFIXES, has_suffix, is_photo
from robustgate.errors import RobustgateError, listing, suggest

_USUAL_NAMES = re.compile(r"labels\.[ct]sv|val\.\w+|LOC_val_solution\.csv", re.IGNORECASE)
# Beside class folders, labels.txt is more often the list of classes.
_POSSIBLE_NAMES = re.compile(r".*\.[ct]sv|labels\.txt", re.IGNORECASE)


def whole_archive(names: list[str], shown: str) -> dict[str, str]:
    """From its label file, or else from its class folders, as after `tar cf a.tar data/val`."""
    if labels := own_label_file(names, shown):
        return _below(names, posixpath.dirname(labels))
    folders = {posixpath.dirname(name) for name in names if is_photo(name)}
    top = posixpath.commonpath(list(folders)) if folders else ""
    # A folder that has photos of its own is a class.
    return _below(names, posixpath.dirname(top) if top in folders else top)


def part_of_archive(names: list[str], inner: str, shown: str) -> dict[str, str]:
    """From the folder `inner`, or from beside the label file `inner`. It may omit top folders."""
    relevant = [name for name in names if is_photo(name) or name.endswith(inner)]
    for top in _ancestors(posixpath.commonpath(relevant) if relevant else ""):
        path = posixpath.join(top, inner)
        if path in names:
            return _below(names, posixpath.dirname(path))
        if found := _below(names, path):
            return found
    tables = [name for name in names if has_suffix(name, LABEL_SUFFIXES)]
    folders = {folder for name in names for folder in _ancestors(posixpath.dirname(name))}
    known = tables if has_suffix(inner, LABEL_SUFFIXES) else sorted(folders - {""})
    hint = suggest(inner, known) if known else "Check the archive."
    raise RobustgateError(f"{shown} has no {inner}. {hint}")


def own_label_file(names: Collection[str], shown: str) -> str | None:
    """One above all the photos that has a usual name, or any table if there are no classes."""
    folders = {posixpath.dirname(name) for name in names if is_photo(name)}
    above = set(_ancestors(posixpath.commonpath(list(folders)) if folders else ""))
    tables = [n for n in names if has_suffix(n, LABEL_SUFFIXES) and posixpath.dirname(n) in above]
    found = [name for name in tables if _USUAL_NAMES.fullmatch(posixpath.basename(name))]
    if not found and len(folders) == 1:
        found = [name for name in tables if _POSSIBLE_NAMES.fullmatch(posixpath.basename(name))]
    if len(found) > 1:
        raise RobustgateError(
            f"{shown} has several label files ({listing(sorted(found))}). "
            f"Name one after the archive, as in ARCHIVE/{min(found)}."
        )
    return found[0] if found else None


def _ancestors(folder: str) -> Iterator[str]:
    """From the archive's root, which is empty, down to `folder`."""
    parts = folder.split("/") if folder else []
    return ("/".join(parts[:depth]) for depth in range(len(parts) + 1))


def _below(names: list[str], folder: str) -> dict[str, str]:
    prefix = posixpath.join(folder, "")
    inside = (name for name in names if name.startswith(prefix) and name != prefix)
    return {name.removeprefix(prefix): name for name in inside}
