"""imagecorruptions-imaug and other decoders and resizers behind a DataLoader, then torchattacks.

Reports each group's accuracy.
"""

import json
import sys
from collections import defaultdict
from io import BytesIO
from typing import Any

import av
import cv2
import numpy as np
import torch
import torchattacks
from imagecorruptions import corrupt, get_corruption_names
from PIL import Image
from torch import Tensor
from torch.utils.data import DataLoader, Dataset
from torchvision.transforms import functional

from .eager import BUDGETS, STEPS, STRIDE, clean_batches, load_model, right

_PILLOW = ("NEAREST", "BILINEAR", "BICUBIC", "BOX", "HAMMING", "LANCZOS")
_OPENCV = ("NEAREST", "LINEAR", "CUBIC", "AREA", "LANCZOS4")
_CONDITIONS: list[tuple[str, str, Any]] = [
    *(("corruption", name, level) for name in get_corruption_names() for level in range(1, 6)),
    *(("system", "decoder", name) for name in ("pillow", "opencv", "ffmpeg")),
    *(("system", "pillow", name) for name in _PILLOW),
    *(("system", "opencv", name) for name in _OPENCV),
]


class Noisy(Dataset[tuple[Tensor, int, str]]):
    def __init__(self, photos: list[tuple[str, int]], config: dict[str, Any]) -> None:
        self._photos, self._side = photos, int(224 / config["crop_pct"])

    def __len__(self) -> int:
        return len(self._photos) * len(_CONDITIONS)

    def __getitem__(self, index: int) -> tuple[Tensor, int, str]:
        photo, condition = divmod(index, len(_CONDITIONS))
        (path, label), (family, kind, level) = self._photos[photo], _CONDITIONS[condition]
        make = _corrupted if family == "corruption" else self._varied
        return functional.to_tensor(make(path, kind, level)), label, family

    def _varied(self, path: str, kind: str, name: str) -> Image.Image:
        image = _decoded(path, name if kind == "decoder" else "pillow")
        size = (
            self._side * image.width // min(image.size),
            self._side * image.height // min(image.size),
        )
        if kind == "opencv":
            method = getattr(cv2, f"INTER_{name}")
            image = Image.fromarray(cv2.resize(np.asarray(image), size, interpolation=method))
        else:
            image = image.resize(size, Image.Resampling[name if kind == "pillow" else "BICUBIC"])
        cropped: Image.Image = functional.center_crop(image, [224, 224])
        return cropped


def _corrupted(path: str, name: str, severity: int) -> Image.Image:
    canvas = functional.center_crop(functional.resize(_decoded(path, "pillow"), [256]), [224, 224])
    noisy = corrupt(np.asarray(canvas), corruption_name=name, severity=severity)
    Image.fromarray(noisy).save(released := BytesIO(), "JPEG", quality=85)
    return Image.open(released)


def _decoded(path: str, decoder: str) -> Image.Image:
    if decoder == "opencv":
        return Image.fromarray(np.asarray(cv2.imread(path, cv2.IMREAD_COLOR_RGB)))
    if decoder == "ffmpeg":
        with av.open(path) as container:
            return Image.fromarray(next(container.decode(video=0)).to_ndarray(format="rgb24"))
    return Image.open(path).convert("RGB")


def main() -> None:
    job = json.loads(sys.argv[1])
    model, config = load_model(job)
    model, device = model.to(job["device"]), job["device"]
    scores: defaultdict[str, list[bool]] = defaultdict(list)

    noisy, pinned = Noisy(job["photos"], config), device == "cuda"
    loader = DataLoader(noisy, job["batch"], num_workers=job["threads"], pin_memory=pinned)
    for images, labels, families in loader:
        answers = right(model, images.to(device), labels.to(device)).tolist()
        for family, answer in zip(families, answers, strict=True):
            scores[family].append(answer)

    for images, labels in clean_batches(job["photos"], config, job):
        clean = right(model, images, labels)
        scores["clean"] += clean.tolist()
        for level, eps in BUDGETS.items():
            fgsm, pgd = (
                torchattacks.FGSM(model, eps),
                torchattacks.PGD(model, eps, STRIDE * eps, STEPS),
            )
            for name, attack in (("fgsm", fgsm), ("pgd_linf", pgd)):
                survived = torch.logical_and(clean, right(model, attack(images, labels), labels))
                scores[f"attack/{name}/{level}"] += survived.tolist()
    print(json.dumps({name: float(np.mean(answers)) for name, answers in scores.items()}))


if __name__ == "__main__":
    main()
