"""`make gpu-report`: the GPU tests and a short benchmark, in one small file.

It needs no network, no data and no CUDA build of ONNX Runtime: the model is a ResNet-18 with random
weights, and the photos are crops of the samples. Without a GPU, it measures the CPU.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest import mock

import numpy as np
import timm
from PIL import Image
from safetensors.torch import save_file

import robustgate
from robustgate.data.sources import open_source
from robustgate.errors import gist
from robustgate.evaluation.executors import local
from robustgate.evaluation.forward_passes import batch_size
from robustgate.evaluation.threads import prefetch
from robustgate.models.declarations import declare
from robustgate.models.devices import resolve_device, usable_cores
from robustgate.models.model import load_model
from robustgate.models.predictor import Predictor
from robustgate.models.transfer import to_images, upload
from robustgate.spec.arrays import Logits
from robustgate.spec.run_config import Device, RunConfig, Runtime

from .figures import describe_machine
from .grid import GRID

_SECONDS_FOR_TESTS = 300
_SECONDS_FOR_A_LOOP = 3
_PHOTOS_FOR_EACH_CORE = 20
_PHOTOS_FOR_A_CPU = 6  # where the model itself runs on one
_ROOT = Path(__file__).parents[2]


@dataclass(frozen=True)
class Bench:
    folder: Path  # with card.yaml and photos/
    device: Device

    @mock.patch("robustgate.evaluation.executors.visible_gpus", list)  # the bare loop has one
    def grid_rate(self, runtime: Runtime, photos: int | None) -> float:
        """Images a second under the 75 corruptions, with a seed that no cached row has."""
        card, data, started = self.folder / "card.yaml", self.folder / "photos", time.perf_counter()
        results = robustgate.evaluate(
            card,
            data,
            suite="full",
            only=GRID,
            images=photos,
            unlabelled=True,
            device=self.device,
            runtime=runtime,
            seed=time.time_ns() % 2**31,
        )
        return len(results.predictions) / (time.perf_counter() - started)

    def bare_rate(self, runtime: Runtime) -> float:
        """Images a second, on one batch that is on the device already."""
        model = load_model(declare("card.yaml", self.folder))
        predictor = Predictor(model, runtime, self.device)
        size = batch_size(RunConfig(device=self.device), model.info.preprocess)
        crops = np.random.default_rng(0).integers(256, size=(size, 224, 224, 3), dtype=np.uint8)
        batch = to_images(upload(list(crops), self.device))
        predictor.logits(batch)
        batches, started = 0, time.perf_counter()
        while (seconds := time.perf_counter() - started) < _SECONDS_FOR_A_LOOP:
            predictor.logits(batch)
            batches += 1
        return batches * size / seconds

    def rate_with_a_stand_in(self, images_a_second: float) -> float:
        """The model only waits, as the host does for a GPU."""
        scores = np.arange(1000, dtype=np.float32)

        def wait(predictor: Predictor, batch: Logits) -> Logits:
            time.sleep(len(batch) / images_a_second)
            return np.tile(scores, (len(batch), 1))

        leaving_the_cores_free = mock.patch.object(local, "in_turns", prefetch)
        with mock.patch.object(Predictor, "logits", wait), leaving_the_cores_free:
            return self.grid_rate("onnx", None)


def set_up(folder: Path, device: Device) -> Bench:
    save_file(timm.create_model("resnet18").state_dict(), folder / "weights.safetensors")
    card = {"source": "timm:resnet18", "weights": "weights.safetensors"}
    (folder / "card.yaml").write_text(json.dumps(card))
    (folder / "photos").mkdir()
    sample = open_source("sample")
    for number in range(_PHOTOS_FOR_EACH_CORE * min(usable_cores(), 16)):
        shift, at = divmod(number, len(sample.everything))
        with Image.open(sample.files.root / sample.everything[at].path) as photo:
            photo.crop((shift, 0, *photo.size)).save(folder / f"photos/{number}.jpg")
    load_model(declare("card.yaml", folder))  # so that no figure has the export in it
    return Bench(folder, device)


def feeding(bench: Bench) -> str:
    most, cores = bench.rate_with_a_stand_in(np.inf), min(usable_cores(), 16)
    share = bench.rate_with_a_stand_in(most / 2) / (most / 2)
    return (
        f"{cores} cores make {most:,.0f} noisy images a second, so each 1,000 a second that a GPU "
        f"takes need {1000 * cores / most:.1f} cores. A stand-in that takes half as many is busy "
        f"{share:.0%} of the time."
    )


def grid(bench: Bench, runtime: Runtime) -> str:
    bare = bench.bare_rate(runtime)
    ours = bench.grid_rate(runtime, None if bench.device == "cuda" else _PHOTOS_FOR_A_CPU)
    return f"{ours:,.0f} images a second, {ours / bare:.0%} of a bare loop's {bare:,.0f}."


def run_tests() -> str:
    command = [sys.executable, "-m", "pytest", "-mgpu", "-q", "--tb=short", "-pno:cacheprovider"]
    done = subprocess.run(
        command, cwd=_ROOT, capture_output=True, text=True, timeout=_SECONDS_FOR_TESTS
    )
    output = f"\n\n```\n{(done.stdout + done.stderr)[-20_000:].strip()}\n```"
    return f"FAILED{output}" if done.returncode else output


def report(folder: Path) -> Iterator[str]:
    """One part's failure does not cost the others."""
    import onnxruntime  # after robustgate, which turns its telemetry off

    device = resolve_device("auto")
    seen = "" if device == "cuda" else "**No GPU was seen,** so these are the CPU's figures. "
    yield f"# GPU report\n\n{seen}{describe_machine(device)}."
    bench = set_up(folder, device)
    parts: dict[str, Callable[[], str]] = {
        "Tests": run_tests,
        "Feeding": partial(feeding, bench),
        "The grid under torch": partial(grid, bench, "torch"),
    }
    if device == "cpu" or "CUDAExecutionProvider" in onnxruntime.get_available_providers():
        parts["The grid under ONNX Runtime"] = partial(grid, bench, "onnx")
    for title, part in parts.items():
        try:
            yield f"**{title}.** {part()}"
        except Exception as error:
            yield f"**{title}.** FAILED: {type(error).__name__}: {gist(error)}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("gpu-report.md"))
    out, text = parser.parse_args().out, ""
    with TemporaryDirectory() as scratch:
        os.environ["ROBUSTGATE_CACHE"] = f"{scratch}/cache"
        for paragraph in report(Path(scratch)):
            print(paragraph, end="\n\n", flush=True)
            text += f"{paragraph}\n\n"
            out.write_text(text, encoding="utf-8")
    sys.exit("FAILED" in text)


if __name__ == "__main__":
    main()
