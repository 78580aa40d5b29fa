"""Data sources. Each lists labelled files without reading them."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from robustgate.errors import RobustgateError, listing
from robustgate.files import package_folder
from robustgate.spec.config import as_path
from robustgate.spec.imagenet import imagenet_classes

SAMPLE = "sample"

# HEIC is listed so that it is reported as unreadable, not passed over as if it were a README.
_PHOTO_SUFFIXES = {
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".bmp", ".gif"),
    *(".tif", ".tiff", ".ppm", ".pgm", ".avif", ".heic", ".heif"),
}


class LabelledFile(NamedTuple):
    path: str  # relative to the source's root, with forward slashes
    label: str


def source_root(source: str) -> Path:
    if source == SAMPLE:
        return package_folder("foolbox") / "data"
    root = as_path(source)
    if not root.is_dir():
        fault = "is not a folder" if root.exists() else "does not exist"
        raise RobustgateError(
            f"The data folder {source} {fault}. Give a folder that has a subfolder of photos "
            f"for each class, or '{SAMPLE}' for the 20 sample photos."
        )
    return root


def list_source(source: str, root: Path) -> list[LabelledFile]:
    return _list_sample(root) if source == SAMPLE else _list_class_folders(source, root)


def _list_sample(root: Path) -> list[LabelledFile]:
    """foolbox's photos, named `imagenet_NUMBER_LABEL.jpg`."""
    return [
        LabelledFile(path.name, imagenet_classes()[int(path.stem.split("_")[2])])
        for path in sorted(root.glob("imagenet_*_*.jpg"))
    ]


def _list_class_folders(source: str, root: Path) -> list[LabelledFile]:
    paths = sorted(_photo_paths(root, "", frozenset()))
    if loose := [path for path in paths if "/" not in path]:
        raise RobustgateError(
            f"{source} has photos outside any class folder: {listing(loose)}. "
            "Move each into a subfolder named after its class."
        )
    if not paths:
        raise RobustgateError(
            f"{source} has no photos. Put them in a subfolder for each class, "
            f"such as {source}/cat/1.jpg."
        )
    return [LabelledFile(path, path.split("/")[0]) for path in paths]


def _photo_paths(folder: Path, prefix: str, ancestors: frozenset[Path]) -> Iterator[str]:
    real = folder.resolve()
    if real in ancestors:  # a link back to a folder above
        return
    with os.scandir(folder) as entries:
        visible = [entry for entry in entries if not entry.name.startswith((".", "__MACOSX"))]
    for entry in visible:
        if entry.is_dir():
            yield from _photo_paths(Path(entry), f"{prefix}{entry.name}/", ancestors | {real})
        elif Path(entry.name).suffix.lower() in _PHOTO_SUFFIXES:
            yield _storable(prefix + entry.name)
        elif entry.is_symlink() and not Path(entry).exists():
            raise RobustgateError(
                f"{entry.path} links to something that is missing, perhaps a folder of photos. "
                "Restore its target, or remove the link."
            )


def _storable(path: str) -> str:
    try:
        path.encode()
    except UnicodeEncodeError:
        raise RobustgateError(f"The file name {path!a} is not UTF-8. Rename the file.") from None
    return path
