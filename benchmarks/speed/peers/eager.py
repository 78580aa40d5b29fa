"""A timm model in eager torch, with its own preprocessing behind a DataLoader."""

from typing import Any

import timm
import torch
from PIL import Image
from timm.data.config import resolve_model_data_config
from timm.data.transforms_factory import create_transform
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset
from torchvision.transforms import Normalize

BUDGETS = {"small": 0.5 / 255, "medium": 2 / 255, "large": 8 / 255}
STEPS, STRIDE = 20, 3 / 40

Job = dict[str, Any]


def load_model(job: Job) -> tuple[nn.Module, dict[str, Any]]:
    """One that takes images in [0, 1], as both attack libraries ask, and its data config."""
    torch.manual_seed(0)
    torch.set_num_threads(job["threads"])
    torch.backends.cudnn.allow_tf32 = False
    body = timm.create_model(job["model"], pretrained=True)
    config = resolve_model_data_config(body)
    return nn.Sequential(Normalize(config["mean"], config["std"]), body).eval(), config


class Photos(Dataset[tuple[Tensor, int]]):
    def __init__(self, photos: list[tuple[str, int]], config: dict[str, Any]) -> None:
        self._photos, self._transform = photos, create_transform(**config, normalize=False)

    def __len__(self) -> int:
        return len(self._photos)

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        path, label = self._photos[index]
        return self._transform(Image.open(path).convert("RGB")) / 255, label


def clean_batches(photos: list[tuple[str, int]], config: dict[str, Any], job: Job) -> Any:
    for images, labels in DataLoader(Photos(photos, config), job["batch"]):
        yield images.to(job["device"]), labels.to(job["device"])


def right(model: nn.Module, images: Tensor, labels: Tensor) -> Tensor:
    with torch.no_grad():
        return torch.eq(model(images).argmax(dim=1), labels)
