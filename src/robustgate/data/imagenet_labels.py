"""The label files that ImageNet's validation photos usually come with."""

import re
import tarfile
from collections.abc import Sequence
from io import BytesIO
from pathlib import Path, PurePosixPath

from robustgate.data.tables import MAX_TABLE_MIB, read_table
from robustgate.errors import RobustgateError, counted, gist, listing
from robustgate.spec.imagenet import imagenet_classes

_GROUND_TRUTH = "ILSVRC2012_validation_ground_truth.txt"
USUAL_FILES = (
    "LOC_val_solution.csv",
    "val.txt",
    "imagenet_2012_validation_synset_labels.txt",
    "ILSVRC2012_devkit_t12.tar.gz",
    f"ILSVRC2012_devkit_t12/data/{_GROUND_TRUTH}",
    _GROUND_TRUTH,
)
_LABEL = re.compile(r"n\d{8}|\d+")


def find_label_file(photos: Path) -> Path:
    """In the photos' folder or up to four above it, which is where Kaggle's layout has it."""
    place = photos.absolute()
    for folder in (place, *place.parents[:4]):
        for name in USUAL_FILES:
            if (folder / name).is_file():
                return folder / name
    raise RobustgateError(
        f"The photos in {photos} are not in class folders, and there is no label file near them "
        f"({listing(USUAL_FILES, limit=4)}). Name it: imagenet:{photos},LABEL_FILE."
    )


def read_labels(path: Path, shown: str, photos: Sequence[str]) -> list[str]:
    """A WordNet id for each photo. The file may also list photos that are not here."""
    is_devkit = path.name.endswith((".tar.gz", ".tgz"))
    by_stem = _from_devkit(path, shown) if is_devkit else _from_text(path, shown)
    stems = [PurePosixPath(photo).stem for photo in photos]
    if unlabelled := [stem for stem in stems if stem not in by_stem]:
        raise RobustgateError(
            f"{shown} has no label for {counted(len(unlabelled), 'photo')}: {listing(unlabelled)}. "
            "Check that it belongs to these photos, and has the file before the label."
        )
    return [by_stem[stem] for stem in stems]


def _from_text(path: Path, shown: str) -> dict[str, str]:
    # In Kaggle's file, boxes follow the label in its cell.
    table = read_table(path, shown)
    rows = [[name, *" ".join(rest).split()] for name, *rest in (row.cells for row in table)]
    # A title or a header has no label in its second place, nor is it a label alone.
    named = [row for row in rows if len(row) > 1 and _LABEL.fullmatch(row[1])]
    column = [row[0] for row in rows if len(row) == 1 and _LABEL.fullmatch(row[0])]
    if len(column) > len(named):
        if not column[0].isdecimal():
            return _by_line(column)
        meta = path.with_name("meta.mat")
        if not meta.is_file():
            raise RobustgateError(
                f"{shown} has the ILSVRC ids, which are not a model's class indices. Put the "
                "devkit's meta.mat beside it, or use ILSVRC2012_devkit_t12.tar.gz."
            )
        return _from_ground_truth(column, meta.read_bytes(), shown)
    by_stem: dict[str, str] = {}
    for name, label, *_ in named:
        stem, wnid = PurePosixPath(name.replace("\\", "/")).stem, _wordnet_id(label, shown)
        if by_stem.setdefault(stem, wnid) != wnid:
            raise RobustgateError(f"{shown} gives {name} two labels. Keep one.")
    return by_stem


def _wordnet_id(label: str, shown: str) -> str:
    classes = imagenet_classes()
    if not label.isdecimal():
        return label
    if int(label) >= len(classes):
        raise RobustgateError(
            f"{shown} has the label {label}, but ImageNet's run from 0 to 999. If they count from "
            "1, subtract 1; if they are ILSVRC ids, use the devkit instead."
        )
    return classes[int(label)]


def _from_devkit(path: Path, shown: str) -> dict[str, str]:
    try:
        with tarfile.open(path) as archive:
            contents = {
                name: file.read(MAX_TABLE_MIB << 20)
                for member in archive
                if (name := PurePosixPath(member.name).name) in (_GROUND_TRUTH, "meta.mat")
                and (file := archive.extractfile(member))
            }
        ids, meta = contents[_GROUND_TRUTH].decode().split(), contents["meta.mat"]
    except (tarfile.TarError, EOFError, KeyError) as error:
        raise RobustgateError(
            f"{shown} is not a whole ILSVRC2012 devkit ({gist(error)}). Fetch it again."
        ) from None
    return _from_ground_truth(ids, meta, shown)


def _from_ground_truth(ids: Sequence[str], meta: bytes, shown: str) -> dict[str, str]:
    from scipy.io import loadmat
    from scipy.io.matlab import MatReadError

    try:
        synsets = loadmat(BytesIO(meta), squeeze_me=True)["synsets"]
        wnids = {int(synset["ILSVRC2012_ID"]): str(synset["WNID"]) for synset in synsets}
        return _by_line([wnids[int(number)] for number in ids])
    except (MatReadError, KeyError, ValueError) as error:
        raise RobustgateError(
            f"{shown} and its meta.mat do not fit together ({gist(error)}). Use the 2012 devkit's."
        ) from None


def _by_line(wnids: Sequence[str]) -> dict[str, str]:
    return {f"ILSVRC2012_val_{line:08d}": wnid for line, wnid in enumerate(wnids, start=1)}
