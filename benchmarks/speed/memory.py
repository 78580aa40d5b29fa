"""Peak memory at ten times the photos."""

import sys
from collections.abc import Iterator

from .figures import Figure, percentages
from .rig import Rig, Run

# A process inherits its parent's peak, so a small one starts the command and reports on it.
_REPORTER = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
print(peak / 2**20 if sys.platform == "darwin" else peak / 2**10)
"""
# Apart, since torch's own size would hide growth in the rest.
_WORK = {"corruption/fog/3": "a corruption", "attack/fgsm/small": "an attack"}


def measure(rig: Rig) -> Iterator[Figure]:
    for condition, title in _WORK.items():
        few, many = (
            rig.ours(photos, [condition], launcher=[sys.executable, "-c", _REPORTER])
            for photos in (rig.sizes.memory, 10 * rig.sizes.memory)
        )
        yield Figure(
            f"Peak memory at ten times the photos, under {title}",
            [_megabytes(many) / _megabytes(few)],
            "x",
            must=1.2,
            aim=1.0,
            ours=_told(many, condition),
            peer=_told(few, condition),
            lower_is_better=True,
        )


def _megabytes(run: Run) -> float:
    return float(run.output.splitlines()[-1])


def _told(run: Run, condition: str) -> str:
    top1 = percentages([run.results.metrics[f"{condition}/top1"]])
    return f"{run.results.provenance.data.images} photos: {_megabytes(run):,.0f} MB; top-1 {top1}"
