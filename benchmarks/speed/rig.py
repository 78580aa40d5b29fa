"""What the rows share: the photos, the sizes, and timing a command as its own process."""

import csv
import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from tempfile import mkdtemp
from typing import Any, NamedTuple

from robustgate.data.manifest import seeded_order
from robustgate.data.sources import open_source
from robustgate.models.devices import usable_cores
from robustgate.results.results import Results
from robustgate.spec.imagenet import imagenet_classes
from robustgate.spec.run_config import Device

MODELS = {"resnet18": "resnet18.a1_in1k", "resnet50": "resnet50.a1_in1k"}
LEVELS = ("small", "medium", "large")
ROOT = Path(__file__).parents[2]
_COMMAND = (sys.executable, "-c", "from robustgate.cli.main import app; app()")


class Sizes(NamedTuple):
    """In photos, but for the rounds."""

    rounds: int
    grid: int
    attack: int
    plain_peer: int  # what each attack library gets of them in one round
    folded_peer: int
    stack: int
    stack_rounds: int
    memory: int


# Each takes about half an hour on two cores, most of it in the peers' attacks.
SIZES = {
    "resnet18": Sizes(3, 50, 96, 16, 8, 16, 2, 50),
    "resnet50": Sizes(2, 20, 96, 8, 8, 8, 1, 20),
}
THOROUGH = Sizes(3, 50, 96, 96, 96, 50, 3, 50)


class Run(NamedTuple):
    seconds: float
    results: Results
    cache: Path
    output: str


def list_photos(data: Path) -> list[Path]:
    """In the order of the credits, for the test data; else in robustgate's seeded order."""
    if (credits_ := data / "data/photo-credits.csv").is_file():
        with credits_.open(encoding="utf-8") as file:
            return [data.absolute() / "data/photos" / row["path"] for row in csv.DictReader(file)]
    files = seeded_order(open_source(str(data)).everything, seed=0)
    return [data.absolute() / file.path for file in files]


def image_name(photo: Path) -> str:
    return f"{photo.parent.name}/{photo.name}"


@dataclass(frozen=True)
class Rig:
    model: str  # timm's name
    data: Path
    photos: list[Path]
    sizes: Sizes
    device: Device
    scratch: Path

    @property
    def batch(self) -> int:
        return 8 if self.device == "cpu" else 64

    @cached_property
    def export(self) -> Run:
        """The model's first run ever, on one photo. Later runs start from a copy of its cache."""
        empty = self.new_folder()
        return self.ours(1, ["clean"], cache=empty)

    def new_folder(self) -> Path:
        return Path(mkdtemp(dir=self.scratch))

    def first(self, count: int) -> list[Path]:
        if len(self.photos) < count:
            sys.exit(f"This row needs {count} photos, and {self.data} has {len(self.photos)}.")
        return self.photos[:count]

    def folder_of(self, count: int) -> Path:
        if not (folder := self.scratch / f"first-{count}").exists():
            for photo in self.first(count):
                (folder / photo.parent.name).mkdir(parents=True, exist_ok=True)
                shutil.copyfile(photo, folder / image_name(photo))
        return folder

    def ours(
        self,
        photos: int,
        only: Sequence[str],
        cache: Path | None = None,
        launcher: Sequence[str] = (),
    ) -> Run:
        """`robustgate evaluate`, from start to exit. By default only the export is cached."""
        folder = self.folder_of(photos)
        cache = cache or shutil.copytree(self.export.cache, self.new_folder() / "cache")
        out = self.new_folder()
        words = ["evaluate", f"timm:{self.model}", f"--data={folder}", f"--out={out}"]
        words += ["--suite=full", f"--device={self.device}", f"--batch-size={self.batch}"]
        words += [f"--only={pattern}" for pattern in only]
        seconds, output = timed([*launcher, *_COMMAND, *words], ROBUSTGATE_CACHE=str(cache))
        return Run(seconds, Results.load(out), cache, output)

    def peer(self, script: str, **job: object) -> tuple[float, Any]:
        """The seconds that one of `peers` takes from start to exit, and what it reports."""
        job = {"model": self.model, "device": self.device, "batch": self.batch} | job
        job |= {"threads": usable_cores()}
        command = [sys.executable, "-m", f"{__package__}.peers.{script}", json.dumps(job)]
        seconds, output = timed(command)
        return seconds, json.loads(output.splitlines()[-1])


def labelled(photos: Sequence[Path]) -> list[tuple[str, int]]:
    return [(str(photo), imagenet_classes().index(photo.parent.name)) for photo in photos]


def timed(command: Sequence[str], folder: Path = ROOT, **variables: str) -> tuple[float, str]:
    # Both sides get one GPU, since the peers use no more.
    gpu = {"CUDA_VISIBLE_DEVICES": os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]}
    environment, started = os.environ | gpu | variables, time.perf_counter()
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    seconds = time.perf_counter() - started
    if done.returncode:
        sys.exit(f"{' '.join(command)[:300]} failed:\n{done.stderr}")
    return seconds, done.stdout
