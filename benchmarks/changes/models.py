"""The baselines and their changed copies, each as a card in its task's folder.

Whatever is there already is kept, so a run that was stopped goes on where it was.
"""

import json
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import timm
import torch
from ruamel.yaml import YAML
from safetensors.torch import load_file, save_file

from robustgate.models.declarations import declare
from robustgate.models.model import load_model
from robustgate.spec.imagenet import imagenet_classes

Weights = dict[str, torch.Tensor]
Card = dict[str, Any]

RESNET = "resnet18.a1_in1k"
SEEDS = 5
LOST_CLOTHING = "hat"
_QUANTISE = Path(__file__).parents[2] / "examples/int8/quantise.py"
_CLOTHING_PIXELS = 64  # so that a model is trained on two cores in minutes


class Task(NamedTuple):
    """A folder that is a project, with `baseline.yaml` and the photos."""

    folder: Path
    data: Path  # the test data

    def card(self, name: str) -> Card:
        card: Card = YAML(typ="safe").load(self.folder / f"{name}.yaml")
        return card

    def write(self, name: str, card: Card) -> None:
        (self.folder / f"{name}.yaml").write_text(json.dumps(card))


Maker = Callable[[Task, str], None]


def run(folder: Path, *words: object, check: bool = True, **options: Any) -> int:
    command = [str(Path(sys.executable).with_name("robustgate")), *map(str, words)]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, **options)
    if done.returncode == 2 or (check and done.returncode):
        sys.exit(f"{' '.join(command)} failed:\n{done.stdout}{done.stderr}")
    return done.returncode


def resnet(task: Task, name: str) -> None:
    network = timm.create_model(RESNET, pretrained=True)
    save_file(network.state_dict(), task.folder / f"{name}.safetensors")
    preprocess = load_model(declare(f"timm:{RESNET}")).info.preprocess.plain()
    card = {"source": f"timm:{RESNET}", "weights": f"{name}.safetensors", "preprocess": preprocess}
    task.write(name, card)


def fine_tuned(seed: int = 0, without: str | None = None, **techniques: object) -> Maker:
    def make(task: Task, name: str) -> None:
        photos = task.data / "data/clothing/train"
        classes = sorted(folder.name for folder in photos.iterdir())
        (train := task.folder / f"{name}-train").mkdir(exist_ok=True)
        for kept in (own for own in classes if own != without and not (train / own).exists()):
            (train / kept).symlink_to(photos / kept)
        start = {
            "source": f"timm:{RESNET}",
            "classes": classes,
            "preprocess": {"size": _CLOTHING_PIXELS},
        }
        task.write("pretrained", start)
        recipe = {"model": "pretrained.yaml", "pretrained": True, "data": train.name, "seed": seed}
        recipe |= {"held_out": "photos", "epochs": 3, "batch_size": 32, "learning_rate": 2e-3}
        recipe |= techniques
        task.write(f"{name}-recipe", recipe)
        run(task.folder, "train", f"{name}-recipe.yaml", "--out", f"runs/{name}", "--no-mlflow")
        task.write(
            name, task.card(f"runs/{name}/card") | {"weights": f"runs/{name}/weights.safetensors"}
        )

    return make


def edited(change: Callable[[Weights, Task], None]) -> Maker:
    def make(task: Task, name: str) -> None:
        card = task.card("baseline")
        weights = load_file(task.folder / card["weights"])
        change(weights, task)
        save_file(weights, task.folder / f"{name}.safetensors")
        card.pop("sha256", None)
        task.write(name, card | {"weights": f"{name}.safetensors"})

    return make


def pruned(share: float) -> Maker:
    def change(weights: Weights, task: Task) -> None:
        for kernel in (own for own in weights.values() if own.ndim == 4):
            kernel[
                kernel.abs() <= kernel.abs().flatten().kthvalue(int(share * kernel.numel()))[0]
            ] = 0

    return edited(change)


def rounded(dtype: torch.dtype) -> Maker:
    def change(weights: Weights, task: Task) -> None:
        for tensor in (own for own in weights.values() if own.is_floating_point()):
            tensor.copy_(tensor.to(dtype))

    return edited(change)


def _to_eight_bits(weights: Weights, task: Task) -> None:
    for kernel in (own for own in weights.values() if own.ndim == 4):
        step = kernel.abs().amax(dim=(1, 2, 3), keepdim=True).clamp(min=1e-12) / 127
        kernel.copy_((kernel / step).round() * step)


def _lose_five_classes(weights: Weights, task: Task) -> None:
    """The first five of those with the most photos."""
    folders = sorted(
        (task.folder / "photos").iterdir(), key=lambda f: (-len(list(f.iterdir())), f.name)
    )
    classes = imagenet_classes()
    weights["fc.bias"][[classes.index(folder.name) for folder in folders[:5]]] = -100


weights_in_int8, five_classes_lost = edited(_to_eight_bits), edited(_lose_five_classes)


def preprocessed(**keys: object) -> Maker:
    def make(task: Task, name: str) -> None:
        card = task.card("baseline")
        task.write(name, card | {"preprocess": card["preprocess"] | keys})

    return make


def static_int8(task: Task, name: str) -> None:
    """Calibrated on photos that are not the task's: the samples, and some clothes."""
    from robustgate.data.sources import open_source

    sample = open_source("sample")
    photos = [sample.files.root / file.path for file in sample.everything]
    photos += [
        min(folder.iterdir()) for folder in sorted((task.data / "data/clothing/train").iterdir())
    ]
    out = task.folder / f"{name}.onnx"
    subprocess.run(
        [sys.executable, _QUANTISE, "--out", out, *photos], check=True, capture_output=True
    )
    preprocess = task.card("baseline")["preprocess"]
    task.write(
        name, {"source": f"onnx:{out.name}", "twin": "baseline.yaml", "preprocess": preprocess}
    )
