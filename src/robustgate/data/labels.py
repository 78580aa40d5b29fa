"""Matching a source's labels to a model's classes: by name, never by position."""

import unicodedata
from collections.abc import Iterable, Sequence
from difflib import get_close_matches

from robustgate.errors import RobustgateError, listing
from robustgate.spec.imagenet import imagenet_classes, imagenet_words
from robustgate.storage.credentials import hide_credentials


def match_labels(
    labels: Iterable[str], classes: Sequence[str], source: str, empty: Sequence[str] = ()
) -> dict[str, int]:
    """Each label's index among `classes`. Numbers are indices unless classes have such names.

    `empty` are the source's folders that gave no photo.
    """
    distinct, source = sorted(set(labels)), hide_credentials(source)
    _require_photos(empty, distinct, classes, source)
    index = {_composed(name): position for position, name in enumerate(classes)}
    unknown = [label for label in distinct if _composed(label) not in index]
    if not unknown:
        return {label: index[_composed(label)] for label in distinct}
    if unknown == distinct and all(label.isdecimal() for label in distinct):
        return _as_indices(distinct, classes, source)
    others = f" The same goes for {listing(unknown[1:])}." if unknown[1:] else ""
    raise RobustgateError(
        f"{source} has photos labelled '{unknown[0]}', but the model has no such class; "
        f"the nearest is {_nearest(unknown[0], classes)}.{others} "
        "Name the folders or labels after the model's classes, or list the classes in its card."
    )


def _require_photos(
    empty: Sequence[str], labels: Iterable[str], classes: Sequence[str], source: str
) -> None:
    """Refuse a folder without photos that is named after a class, and so is not just clutter."""
    names = set(map(_composed, classes))
    if all(label.isdecimal() and label not in names for label in labels):
        names |= {name for name in empty if name.isdecimal() and int(name) < len(classes)}
    if lost := [name for name in empty if {_composed(name), _composed(name).lstrip(".")} & names]:
        raise RobustgateError(
            f"{source} gives no photo of the model's classes {listing(lost)}: "
            "each has a folder that is empty or hidden or has only other files, or is still an "
            "archive. Put its photos in a plain folder, or remove it to do without that class."
        )


def _composed(name: str) -> str:
    """macOS stores an accent in a folder's name as a character of its own."""
    return unicodedata.normalize("NFC", name)


def _as_indices(labels: Sequence[str], classes: Sequence[str], source: str) -> dict[str, int]:
    indices = {label: int(label) for label in labels}
    # A spreadsheet turns 001 into 1, which would then pass for the index of the class after it.
    by_number = {int(name): name for name in classes if name.isdecimal()}
    if by_number.keys() >= set(indices.values()):
        for label, index in indices.items():
            if index >= len(classes) or classes[index] != by_number[index]:
                raise RobustgateError(
                    f"{source} has the label {label}, which could be an index or the model's class "
                    f"'{by_number[index]}'. Spell the labels like the classes, zeros included."
                )
    low, high = min(indices.values()), max(indices.values())
    if high >= len(classes):
        remedy = (
            "They seem to count from 1: subtract 1 from each."
            if low >= 1 and high == len(classes)
            else "Check that this data belongs to this model. Models with other classes need names."
        )
        raise RobustgateError(
            f"{source} has labels from {low} to {high}, "
            f"but the model's classes run from 0 to {len(classes) - 1}. {remedy}"
        )
    return indices


def _nearest(label: str, classes: Sequence[str]) -> str:
    shown = {name.casefold(): f"'{name}'" for name in classes}
    if tuple(classes) == imagenet_classes():
        shown |= {word.casefold(): f"'{id_}' ({word})" for id_, word in imagenet_words().items()}
    return shown[get_close_matches(label.casefold(), shown, n=1, cutoff=0)[0]]
