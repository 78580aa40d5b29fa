"""Twelve photos in memory, and ways to store and pull them."""

import zipfile

import numpy as np

from robustgate.data.manifest import pull_manifest
from robustgate.data.sources import open_source
from tests.support import COLOURS, encode, tinted, write, write_tar

_RNG = np.random.default_rng(0)
PHOTOS = {
    f"{name}/{name[0]}{number}.jpg": encode(tinted(_RNG, colour), "JPEG")
    for colour, name in enumerate(COLOURS)
    for number in range(4)
}


def label_file(paths=PHOTOS):
    """Each of `paths` ends with a name from `PHOTOS`, in the same order."""
    rows = (f"{path},{key.split('/')[0]}\n" for path, key in zip(paths, PHOTOS, strict=True))
    return ("path,label\n" + "".join(rows)).encode()


def below(folder, files=PHOTOS):
    return {folder + name: content for name, content in files.items()}


def write_folder(root, files=PHOTOS):
    for name, content in files.items():
        write(root / name, content)
    return root


def write_archive(path, files=PHOTOS):
    if path.suffix != ".zip":
        return write_tar(path, files)
    path.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return path


def pull(source, images=5, **options):
    """The manifest, but for the name of its source."""
    manifest = pull_manifest(open_source(str(source)), images, 0, **options)
    return manifest.model_copy(update={"source": ""})
