"""Prints the tables of `docs/explain.md`. The photos come from ROBUSTGATE_TEST_DATA.

Finished steps are kept in `.explain/`, so a run that was stopped goes on where it was.
"""

import argparse
import os
import sys
from pathlib import Path

import robustgate  # noqa: F401  It turns off ONNX Runtime's telemetry before that is imported.

from . import int8, planted

WORK = Path(__file__).parents[2] / ".explain"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", default=["planted", "int8"], help="planted or int8")
    parser.add_argument("--seed", type=int, default=0, help="decides the planted causes")
    parser.add_argument("--work", type=Path, default=WORK, help="where finished steps are kept")
    options = parser.parse_args()
    if not (shared := os.environ.get("ROBUSTGATE_TEST_DATA")):
        sys.exit("Set ROBUSTGATE_TEST_DATA to the folder that has data/photos and data/clothing.")
    data, work = Path(shared, "data").absolute(), options.work.absolute()
    if "planted" in options.tables:
        planted.main(data, work / "planted", options.seed)
    if "int8" in options.tables:
        int8.main(data, work / "int8")


if __name__ == "__main__":
    main()
