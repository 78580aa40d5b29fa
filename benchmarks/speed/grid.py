"""The corruption grid as a share of a bare ONNX Runtime loop, and its repeat from the cache."""

from collections.abc import Iterator
from functools import partial
from itertools import pairwise
from pathlib import Path
from statistics import median

from robustgate.noise.corruptions import CORRUPTIONS, VALIDATION

from .figures import Figure, percentages, ratios, seconds
from .rig import Rig, Run

GRID = [f"corruption/{name}/*" for name in CORRUPTIONS if name not in VALIDATION]
_SAMPLED = 1 / 6  # of the grid's passes, in each timing of the bare loop


def bare_seconds(rig: Rig, onnx: Path, passes: int, *, batch: int, side: int = 224) -> float:
    job = {"onnx": str(onnx), "images": passes * _SAMPLED, "batch": batch, "side": side}
    return float(passes / rig.peer("bare_loop", **job)[1])


def measure(rig: Rig) -> Iterator[Figure]:
    photos, (onnx,) = rig.sizes.grid, rig.export.cache.rglob("*.onnx")
    passes = photos * (1 + 5 * len(GRID))
    loop = partial(bare_seconds, rig, onnx, passes, batch=rig.batch)

    loops, cold, repeats = [loop()], list[Run](), list[Run]()
    for _ in range(rig.sizes.rounds):
        cold.append(rig.ours(photos, GRID))
        repeats.append(rig.ours(photos, GRID, cold[-1].cache))
        loops.append(loop())
    bare = [(before + after) / 2 for before, after in pairwise(loops)]
    first, again = ([run.seconds for run in runs] for runs in (cold, repeats))

    def told(runs: list[Run]) -> str:
        top1 = percentages([runs[0].results.metrics["corruption/top1"]])
        return f"{seconds(run.seconds for run in runs)}; top-1 {top1}"

    rows = len(cold[0].results.predictions)
    yield Figure(
        f"The corruption grid on {photos} photos, as a share of a bare loop",
        ratios(bare, first),
        "%",
        must=0.95,
        aim=0.98,
        ours=told(cold),
        peer=f"ONNX Runtime: {seconds(bare)}, {passes / median(bare):.0f} images/s",
        fault="" if rows == passes else f"it has {rows} rows, not {passes}",
    )
    yield Figure(
        "A repeat of that grid from the cache, as a share of the cold run",
        ratios(again, first),
        "%",
        must=0.05,
        aim=0.01,
        ours=told(repeats),
        peer=f"cold: {told(cold)}",
        lower_is_better=True,
        fault="" if all(run.results == cold[0].results for run in repeats) else "results differ",
    )
    yield Figure("A model's first run: its export, and one photo", [rig.export.seconds], " s")
