"""The `robustgate` command in a process of its own, with small shards."""

import os
import subprocess
import sys

from robustgate.results.results import Results
from tests.support import COLOURS, write, write_colour_onnx, write_photos

_MAIN = """
import os, sys
from robustgate.evaluation import shards
shards.SHARD_IMAGES = 4
{prelude}
from robustgate.cli.main import app
app()
"""

# When a shard has been written, but does not yet have its name.
PAUSE_AT_SHARD = """
def pause(event, arguments, written=[]):
    if event == "os.rename" and os.sep + "shards" + os.sep in os.fspath(arguments[1]):
        written.append(1)
        if len(written) == {number}:
            print("paused", flush=True)
            sys.stdin.readline()
sys.addaudithook(pause)
"""


def start(folder, *arguments, prelude="", prefix=(), **environment):
    command = [*prefix, sys.executable, "-c", _MAIN.format(prelude=prelude), *arguments]
    env = os.environ | {"ROBUSTGATE_CACHE": str(folder / "cache")} | environment
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    return subprocess.Popen(command, cwd=folder, env=env, text=True, **pipes)


def finish(process, code=0):
    """Its log."""
    try:
        _, log = process.communicate(timeout=900)
    finally:
        process.kill()
    assert process.returncode == code, log
    return log


def colour_project(folder):
    """Twelve photos, and a model that needs no torch: three shards. Returns the command."""
    write_photos(folder / "photos", per_class=4)
    write_colour_onnx(folder / "model.onnx")
    write(
        folder / "card.yaml",
        f"source: onnx:model.onnx\nclasses: [{', '.join(COLOURS)}]\n"
        "preprocess: {size: 32, crop: 1, interpolation: bilinear, mean: [0, 0, 0], std: [1, 1, 1]}",
    )
    system = "system: {decoders: [opencv], resizers: [opencv-area]}"
    write(folder / "suite.yaml", "corruption: {names: [gaussian_noise]}\n" + system)
    return ["evaluate", "card.yaml", "--data", "photos", "--suite", "suite.yaml", "--device", "cpu"]


def predictions(folder):
    return Results.load(folder).predictions
