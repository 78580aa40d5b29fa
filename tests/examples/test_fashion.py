import ast
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import robustgate
from tests.support import edit


def test_the_examples_import_only_public_names(repository):
    scripts = list(repository.glob("examples/*/*.py"))
    nodes = [node for script in scripts for node in ast.walk(ast.parse(script.read_text()))]
    imported = {alias.name for n in nodes if isinstance(n, ast.Import) for alias in n.names}
    imported |= {
        f"{n.module}.{alias.name}"
        for n in nodes
        if isinstance(n, ast.ImportFrom)
        for alias in n.names
    }
    ours = {name for name in imported if name.startswith("robustgate")}
    assert ours
    assert ours <= {"robustgate", *(f"robustgate.{name}" for name in robustgate.__all__)}


@pytest.mark.slow
def test_foolbox_finds_what_our_pgd_finds(repository, tmp_path):
    folder = shutil.copytree(repository / "examples/fashion", tmp_path / "fashion")
    rng = np.random.default_rng(0)
    for part in ("train", "test"):
        for label in range(10):
            (folder / f"data/{part}/{label}").mkdir(parents=True, exist_ok=True)
            for number in range(10):
                pixels = rng.integers(100, 104, (28, 28), np.uint8)
                pixels[2 * label : 2 * label + 6] += 6 + 4 * label
                Image.fromarray(pixels).save(folder / f"data/{part}/{label}/{number}.png")
    edit(
        folder / "recipe.yaml",
        "images: 15000\nepochs: 5\nbatch_size: 128",
        "epochs: 20\nbatch_size: 20",
    )
    edit(folder / "attacks.yaml", "autoattack_linf", "fgsm")
    edit(folder / "attacks.py", "autoattack_linf", "fgsm")
    train = ["train", "recipe.yaml", "--out=run", "--no-mlflow"]
    subprocess.run(
        [sys.executable, "-c", "from robustgate.cli.main import app; app()", *train],
        cwd=folder,
        check=True,
    )
    printed = subprocess.check_output([sys.executable, "attacks.py", "run/card.yaml"], cwd=folder)
    clean, theirs, ours, _ = map(float, re.findall(rb"([\d.]+)%", printed))
    assert ours < clean
    assert theirs == pytest.approx(ours, abs=5)
