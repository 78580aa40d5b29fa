"""Prints a Markdown table for each model. Exits 1 if ResNet-18 misses a figure it must reach."""

import argparse
import compileall
import os
import sys
import time
from collections.abc import Callable, Iterator
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

from robustgate.models.devices import resolve_device
from robustgate.storage.files import package_folder

from . import attacks, grid, making, memory, pipeline, rotation, small_inputs, stack, table
from .figures import Figure, describe_machine, tabulate
from .rig import MODELS, SIZES, THOROUGH, Rig, list_photos

ROWS: dict[str, Callable[[Rig], Iterator[Figure]]] = {
    row.__name__.rpartition(".")[2]: row.measure
    for row in (pipeline, making, grid, small_inputs, attacks, stack, rotation, memory, table)
}
_ONCE = {"pipeline", "making", "rotation", "table"}  # they do not depend on the model
_PEERS = dict.fromkeys(("making", "stack"), "imagecorruptions")
_PEERS |= dict.fromkeys(("pipeline", "attacks"), "torchattacks")
_JUDGED = "resnet18"


def parse(words: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks.speed", description=__doc__)
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=list(ROWS))
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--device", choices=["auto", "cpu", "cuda"], default="auto")
    parser.add_argument(
        "--data",
        type=Path,
        default=os.environ.get("ROBUSTGATE_TEST_DATA") or None,
        help="500 photos or more, in a folder for each WordNet id. Default: ROBUSTGATE_TEST_DATA",
    )
    parser.add_argument(
        "--thorough", action="store_true", help="the peers attack every photo in every round"
    )
    options = parser.parse_args(words)
    if options.data is None or not options.data.is_dir():
        parser.error("name a folder of photos with --data or ROBUSTGATE_TEST_DATA")
    for row in options.rows:
        if row in _PEERS and not find_spec(_PEERS[row]):
            parser.error(f"the row {row} needs {_PEERS[row]}. Run make bench, which installs it")
    return options


def main(words: list[str] | None = None) -> int:
    options = parse(words)
    device, photos = resolve_device(options.device), list_photos(options.data)
    print(describe_machine(device))
    compileall.compile_dir(package_folder("robustgate"), quiet=1)  # as pip does when it installs
    missed = []
    for turn, name in enumerate(options.models):
        sizes, figures = THOROUGH if options.thorough else SIZES[name], []
        with TemporaryDirectory() as scratch:
            rig = Rig(MODELS[name], options.data, photos, sizes, device, Path(scratch))
            for row in (row for row in options.rows if not (turn and row in _ONCE)):
                started = time.perf_counter()
                for figure in ROWS[row](rig):
                    figures.append(figure)
                    print(f"  {figure.work}: {figure.shown}", file=sys.stderr)
                    if figure.missed and (name == _JUDGED or row in _ONCE):
                        missed.append(figure.work)
                print(f"{name}, {row}: {time.perf_counter() - started:.0f} s", file=sys.stderr)
        print(f"\n### {name}\n\n{tabulate(figures)}", flush=True)
    print("".join(f"\nMISSED: {work}" for work in missed) or "\nNo required figure was missed.")
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
