"""What `gates/check.py` runs."""

import os
from pathlib import Path
from typing import NoReturn

from robustgate.cli.exits import command, conclude


def exit_with_verdict(root: Path) -> NoReturn:
    """Print the verdict of the project at `root`, and exit with its code."""
    with command():
        from robustgate.project.pipeline.staleness import current_verdict
        from robustgate.project.project import Project

        conclude(current_verdict(Project(Path(os.path.relpath(root)))))
