"""A torch data set that the caller holds, copied into the cache so that it is read as files are."""

import hashlib
import shutil
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple
from urllib.parse import quote

import numpy as np
from PIL import Image

from robustgate.data.sources import TORCH_DATA_SET, data_set_folder
from robustgate.errors import RobustgateError
from robustgate.spec.cards import Preprocess
from robustgate.storage.cache.in_use import cache_scratch
from robustgate.storage.cache.writing import is_intact, sign_folder

_REMEDY = (
    "Have it give (image, label), with the image as a PIL image, as uint8, or as floats in [0, 1]. "
    "Leave out Normalize, and give its mean and std in preprocess."
)


class StoredDataSet(NamedTuple):
    source: str  # names the copy by a hash of the images and labels
    sizes: set[tuple[int, int]]  # of the images, as height and width

    def require_uncropped(self, preprocess: Preprocess, given: Collection[str]) -> None:
        """`given` are the keys of `preprocess` that the caller has chosen."""
        if self.sizes == {preprocess.size} and preprocess.crop < 1 and "crop" not in given:
            raise RobustgateError(
                "The data set's images have the model's size already, and would be cropped again "
                f"to {preprocess.crop:.0%}. Leave out the data set's transform, or give `crop` in "
                "preprocess: 1 keeps the images as they are."
            )


def store_data_set(data_set: Any) -> StoredDataSet:
    names, content, sizes = class_names(data_set), hashlib.sha256(), set()
    with cache_scratch("data") as scratch:
        for number, (image, label) in enumerate(_pairs(data_set)):
            folder = scratch / quote(_label(label, names, number), safe="").replace(".", "%2E")
            folder.mkdir(exist_ok=True)
            path = folder / f"{number:07}.png"
            photo = _as_image(image, number)
            photo.save(path, compress_level=1)
            sizes.add((photo.height, photo.width))
            content.update(folder.name.encode() + path.read_bytes())
        sign_folder(scratch)
        name = content.hexdigest()[:16]
        if not is_intact(kept := data_set_folder(name)):
            shutil.rmtree(kept, ignore_errors=True)
            scratch.rename(kept)
    return StoredDataSet(f"{TORCH_DATA_SET}:{name}", sizes)


def class_names(data_set: Any) -> list[str] | None:
    """What its labels are indices into, where it says so as torchvision, timm and the hub do."""
    if hasattr(data_set, "indices") and hasattr(data_set, "dataset"):  # a Subset
        return class_names(data_set.dataset)
    indices = getattr(getattr(data_set, "reader", None), "class_to_idx", None) or {}
    label = data_set.features.get("label") if hasattr(data_set, "column_names") else None
    is_numbered = set(indices.values()) == set(range(len(indices)))
    known = (
        getattr(data_set, "wnids", None),
        getattr(data_set, "classes", None),
        sorted(indices, key=indices.__getitem__) if is_numbered else None,
        getattr(label, "names", None),
    )
    names = next((own for own in known if own is not None and len(own)), None)
    if names is None or getattr(data_set, "target_transform", None):
        return None
    return list(names) if all(isinstance(name, str) for name in names) else None


def _pairs(data_set: Any) -> Iterator[tuple[Any, Any]]:
    if not (hasattr(data_set, "__len__") and hasattr(data_set, "__getitem__") and len(data_set)):
        raise RobustgateError(
            f"The data is an empty or unindexable {type(data_set).__name__}. Give a source, or a "
            "data set that has a length. For a DataLoader, give its dataset."
        )
    for number in range(len(data_set)):
        item = data_set[number]
        if isinstance(item, dict) and {"image", "label"} <= item.keys():
            item = item["image"], item["label"]
        if not (isinstance(item, tuple | list) and len(item) == 2):
            raise RobustgateError(f"Item {number} of the data set is not a pair. {_REMEDY}")
        yield item[0], item[1]


def _label(label: Any, names: Sequence[str] | None, number: int) -> str:
    if isinstance(label, str) and label:
        return label
    value = np.asarray(label)
    is_index = value.size == 1 and value.dtype.kind in "iub"
    if not is_index or not 0 <= value.item() < (len(names) if names else np.inf):
        raise RobustgateError(
            f"Item {number} of the data set has the label {label!r}. Give a class's name or index."
        )
    return names[value.item()] if names else str(int(value.item()))


def _as_image(image: Any, number: int) -> Image.Image:
    """A tensor has its channels first, and a NumPy array has them last."""
    if isinstance(image, Image.Image):
        return image.convert("RGB") if image.mode in ("CMYK", "YCbCr", "HSV") else image
    if hasattr(image, "detach"):
        image = (image.movedim(0, -1) if image.ndim == 3 else image).detach().cpu().numpy()
    pixels = np.atleast_3d(image)
    fault = None
    if pixels.ndim != 3 or pixels.shape[2] not in (1, 3, 4) or pixels.dtype.kind not in "uf":
        fault = f"is not an image: it has {pixels.dtype} in the shape {list(np.shape(image))}"
    elif pixels.dtype != np.uint8 and not (pixels.min() >= 0 and pixels.max() <= 1 + 1e-3):
        fault = f"has pixels from {pixels.min():.3g} to {pixels.max():.3g}"
    if fault:
        raise RobustgateError(f"Item {number} of the data set {fault}. {_REMEDY}")
    if pixels.dtype != np.uint8:
        pixels = np.rint(pixels * 255).astype(np.uint8)
    return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
