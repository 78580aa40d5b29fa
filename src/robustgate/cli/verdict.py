"""What `gates/check.py` runs."""

from contextlib import chdir
from pathlib import Path
from typing import NoReturn

from robustgate.cli.exits import command, conclude


def exit_with_verdict(root: Path) -> NoReturn:
    """Print the verdict of the project at `root`, and exit with its code."""
    with command(), chdir(root):
        from robustgate.project.pipeline.freshness import current_verdict

        conclude(current_verdict())
