"""Signs, in what `sift` keeps of a source, that photos would be left out."""

import unicodedata
from collections.abc import Iterable, Sequence

from robustgate.data.file_kinds import ARCHIVES, is_photo, pointed_to
from robustgate.errors import RobustgateError, counted, listing


def require_none_out_of_reach(paths: Sequence[str], source: str) -> None:
    """Photos that have not been pulled, or that are still packed among a class's others."""
    present = {path.removesuffix("/") for path in paths}
    pointers = {path: target for path in paths if (target := pointed_to(path))}
    if absent := [
        p for p, target in pointers.items() if is_photo(target) and target not in present
    ]:
        raise RobustgateError(
            f"{source} has pointers whose files are not there: {listing(absent)}. Fetch them, as "
            "with dvc pull, or remove the pointers."
        )
    packed = [path for path in paths if "/" in path and path.lower().endswith(ARCHIVES)]
    classes = _with_photos(paths) if packed else ()
    if packed := [path for path in packed if path.partition("/")[0] in classes]:
        raise RobustgateError(
            f"{source} has archives among its photos, which are not opened: {listing(packed)}. "
            "Unpack any that hold photos, and move the archives away."
        )


def empty_folders(paths: Sequence[str]) -> tuple[str, ...]:
    """The folders at the top that have no photo, and those that are there only as an archive."""
    tops = {path.partition("/")[0] for path in paths if "/" in path}
    for name in (path for path in paths if "/" not in path):
        tops |= {name[: -len(suffix)] for suffix in ARCHIVES if name.lower().endswith(suffix)}
    return tuple(sorted(filter(str.isprintable, tops - _with_photos(paths) - {".", "__MACOSX"})))


def require_listed(paths: Sequence[str], listed: Iterable[str], labels: str, source: str) -> None:
    """A label file may keep the archive's top folders, and compose accents that macOS splits."""
    split = (unicodedata.normalize("NFC", path).split("/") for path in listed)
    tails = {"/".join(parts[at:]) for parts in split for at in range(len(parts))}
    if left := [p for p in paths if is_photo(p) and unicodedata.normalize("NFC", p) not in tails]:
        raise RobustgateError(
            f"{source} has {counted(len(left), 'photo')} that its {labels} does not list: "
            f"{listing(left)}. Add them; or to measure only those that it lists, name it, as in "
            f"ARCHIVE/{labels}."
        )


def _with_photos(paths: Sequence[str]) -> set[str]:
    found: set[str] = set()
    for path in paths:
        top = path.partition("/")[0]
        if top not in found and is_photo(path):
            found.add(top)
    return found
