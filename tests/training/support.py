"""A tiny training project: three tints, and networks that learn them in a second."""

import json
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file

from robustgate.models.checkpoints import pull_checkpoint, untrained_checkpoint
from robustgate.models.declarations import declare
from robustgate.models.preprocess import to_batch
from robustgate.project.project import Project
from robustgate.project.training import train
from robustgate.spec.recipes import Recipe
from robustgate.training.distributed import ProcessGroup
from robustgate.training.jobs import make_job, pull_training_photos
from robustgate.training.trainer import Trainer
from tests.support import tinted, write

FACTORIES = """
from torch import nn

def net(width=8, depth=2, norm=True):
    layers = []
    for level in range(depth):
        conv = nn.Conv2d(width if level else 3, width, 3, 1 if level else 2, 1, bias=not norm)
        layers += [conv, nn.BatchNorm2d(width) if norm else nn.Identity(), nn.ReLU()]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, 3))

def linear(outputs=3):
    return nn.Sequential(nn.Flatten(), nn.Linear(3 * 16 * 16, outputs))
"""
PREPROCESS = "preprocess: {size: 16, crop: 1, interpolation: bilinear, mean: [0.5, 0.5, 0.5], std: [0.25, 0.25, 0.25]}\n"  # noqa: E501
BASE = {"model": "net.yaml", "data": "train", "held_out": "test", "epochs": 6, "batch_size": 16}
BASE |= {"learning_rate": 0.02}
SPACE = {
    "family": "resnet",
    "size": [12, 16],
    "stem": {"width": [4, 8], "kernel": [3, 5]},
    "stages": [
        {"width": [4, 8], "kernel": [1, 3], "stride": 1},
        {"width": [6, 12], "depth": [1, 2], "kernel": [3, 5], "expansion": [1, 2]},
    ],
}
SPACE["stages"][1] |= {"squeeze_excite": True, "activation": "hardswish"}
SUPERNET = {"model": None, "supernet": SPACE}


def recipe_keys(keys):
    """None leaves one out."""
    return {key: value for key, value in (BASE | keys).items() if value is not None}


def write_recipe(name="recipe", **keys):
    return write(Path(f"{name}.yaml"), json.dumps(recipe_keys(keys)))


def trained(name, **keys):
    """The folder."""
    train(
        Project(), write_recipe(name, **keys), out := Path("runs", name), device="cpu", mlflow=False
    )
    return out


def weights(folder):
    return load_file(folder / "weights.safetensors")


def network(folder):
    _, torch_model, _ = pull_checkpoint(declare(str(folder / "card.yaml")))
    return torch_model.on("cpu")


def same(one, other, **tolerance):
    close = torch.allclose if tolerance else torch.equal
    return one.keys() == other.keys() and all(close(one[n], other[n], **tolerance) for n in one)


def job_of(**keys):
    recipe = Recipe(**recipe_keys(keys))
    return make_job(recipe, declare(recipe.model), pull_training_photos(recipe.data, None))


def trainer_of(steps=10, **keys):
    job = job_of(**keys)
    return Trainer(job, untrained_checkpoint(job.model), ProcessGroup("cpu"), steps)


def fresh_photos(count=150):
    """Labels index the sorted names: blue, green, red."""
    rng, colours = np.random.default_rng(9), np.arange(count) % 3
    images = to_batch([tinted(rng, colour, (16, 16)) for colour in colours])
    return torch.from_numpy(images), torch.from_numpy(2 - colours)


def accuracy(model, images, labels):
    return (model(images).argmax(dim=1) == labels).float().mean().item()
