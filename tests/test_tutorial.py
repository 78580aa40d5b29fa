"""The tutorial's commands, taken from its page."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.slow
def test_the_tutorial_blocks_one_model_and_promotes_another(repository, test_data, tmp_path):
    page = (repository / "docs/tutorial.md").read_text(encoding="utf-8")
    fetch, *steps = re.findall(r"(?ms)^```sh\n(.*?)^```$", page)
    assert fetch.startswith("git clone")
    (tmp_path / fetch.split()[-1]).symlink_to(test_data / "data/clothing")
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    # The copies of the test data must be writable, whatever the original is.
    script = 'cp() { command cp --no-preserve=mode "$@"; }\n' + "\n".join(steps)
    options = {"cwd": tmp_path, "env": os.environ | {"PATH": path}, "capture_output": True}
    done = subprocess.run(["bash", "-ec", script], text=True, **options)
    (tmp_path / "output.txt").write_text(done.stdout + done.stderr)
    assert done.returncode == 0, done.stderr
    assert re.search(r"(?s)FAIL: .*?class=hat.*exit code 1\n.*PASS: ", done.stdout)
    assert "models:/clothes/2 is the champion, in place of version 1." in done.stdout
    assert done.stdout.split()[-2] == "shoes"
