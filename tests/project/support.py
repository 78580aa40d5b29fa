"""A project whose models are small enough to judge on hundreds of photos in a second or two."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import onnx
from ruamel.yaml import YAML
from typer.testing import CliRunner

from robustgate.cli.main import app
from tests.support import COLOURS, edit, write

PARAMS = """\
model: new.yaml
baseline: old.yaml
data: photos
suite: suite.yaml
policy: policy.yaml
device: cpu
"""
SUITE = """\
canvas: 32
corruption: {names: [gaussian_noise, brightness, contrast], severities: [1, 3, 5], per_image: 2}
system: {decoders: [pillow, opencv], resizers: [opencv-nearest], per_image: 1, complete: 60}
"""


def write_model(folder, name, blue=0.0, scale=1.0):
    """Its logits are the channel means, with `blue` added to the last. At -1 it never says blue."""
    graph = f"""
        <ir_version: 10, opset_import: ["" : 18]>
        colour (float[batch, 3, 32, 32] images) => (float[batch, 3] logits)
        <float[3] bias = {{0, 0, {blue}}}, float scale = {{{scale}}}>
        {{
            pooled = GlobalAveragePool(images)
            means = Flatten(pooled)
            shifted = Add(means, bias)
            logits = Mul(shifted, scale)
        }}
    """
    folder.mkdir(parents=True, exist_ok=True)
    onnx.save(onnx.parser.parse_model(graph), folder / f"{name}.onnx")
    return write(
        folder / f"{name}.yaml",
        f"source: onnx:{name}.onnx\nclasses: [{', '.join(COLOURS)}]\n"
        "preprocess: {size: 32, crop: 1, interpolation: bilinear}\n",
    )


def write_policy(folder, *checks, **more):
    return write(folder / "policy.yaml", json.dumps({"checks": checks, **more}))


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def repro(code=0, **params):
    """Set `params`, and run dvc.yaml's commands in this process, up to the first that fails."""
    for key, value in params.items():
        edit(Path("params.yaml"), f"(?m)^{key}: .*", f"{key}: {value}")
    shutil.rmtree("outputs", ignore_errors=True)
    for words in stage_commands():
        result = run(*words)
        if result.exit_code:
            break
    assert result.exit_code == code, result.output
    return result.output


def stage_commands():
    for stage in YAML().load(Path(__file__).parents[2] / "dvc.yaml")["stages"].values():
        for item in stage.get("foreach", [""]):
            yield stage.get("do", stage)["cmd"].replace("${item}", item).split()[1:]


def dvc(folder, *arguments):
    subprocess.run([sys.executable, "-m", "dvc", *arguments, "--quiet"], cwd=folder, check=True)


def git(folder, *arguments):
    identity = ["-c", "user.name=robustgate", "-c", "user.email=robustgate@example.com"]
    command = ["git", *identity, "-c", "commit.gpgsign=false", *map(str, arguments)]
    return subprocess.check_output(command, cwd=folder, text=True).strip()


def commit(folder):
    git(folder, "add", "--all")
    git(folder, "commit", "--quiet", "--allow-empty", "--message", "Save")
    return git(folder, "rev-parse", "HEAD")
