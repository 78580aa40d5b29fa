import csv
import re
import shutil
import subprocess
import sys

import pytest

from robustgate.spec.config import load_yaml
from robustgate.spec.recipes import Recipe
from tests.support import edit, write_photos


def test_the_space_holds_far_more_than_the_sample(repository):
    folder = repository / "examples/supernet"
    networks = load_yaml(folder / "supernet.yaml", Recipe, "recipe").supernet.networks
    assert networks > 100 * 1200
    assert f"{networks:,} networks" in (folder / "README.md").read_text()


@pytest.mark.slow
def test_the_readmes_commands_run(repository, tmp_path):
    left_out = shutil.ignore_patterns("data", "runs", "ml*")
    folder = shutil.copytree(repository / "examples/supernet", tmp_path / "own", ignore=left_out)
    for seed, (split, photos) in enumerate({"train": 43, "validation": 6, "test": 6}.items()):
        write_photos(tmp_path / "clothing" / split, photos, seed)
    edit(folder / "supernet.yaml", "epochs: 30", "epochs: 3")
    edit(folder / "alone.py", "= 6, 2, 2000", "= 3, 2, 50")
    script = re.search(r"(?s)```sh\n(.*?)```", (folder / "README.md").read_text())[1]
    script = script.replace("--count 1200", "--count 12").replace("CLOTHING", "../clothing")
    script = f'PATH="{sys.prefix}/bin:$PATH"\n{script}'
    printed = subprocess.check_output(["sh", "-ec", script], cwd=folder, text=True)
    assert len(list(csv.DictReader((folder / "runs/sample/networks.csv").open()))) == 12
    assert printed.count("Inherited against alone") == 4
