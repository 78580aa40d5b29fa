"""Making the 75 corruptions on one thread, against imagecorruptions-imaug."""

import time
from collections.abc import Callable, Iterator, Sequence
from statistics import median

import numpy as np

import robustgate
from robustgate.data.decoding import decode_pillow
from robustgate.evaluation.threads import single_threaded_libraries
from robustgate.noise.canvas import scene_of
from robustgate.spec.arrays import Pixels

from .figures import Figure, ratios
from .rig import Rig

_ROUNDS, _PHOTOS = 5, 3

Corrupt = Callable[[Pixels, str, int], Pixels]


def measure(rig: Rig) -> Iterator[Figure]:
    import imagecorruptions

    def theirs(canvas: Pixels, name: str, severity: int) -> Pixels:
        return np.asarray(imagecorruptions.corrupt(canvas, corruption_name=name, severity=severity))

    photos = rig.first(_ROUNDS * _PHOTOS)
    canvases = [scene_of(decode_pillow(photo.read_bytes())).canvas for photo in photos]
    names, sides = imagecorruptions.get_corruption_names(), (robustgate.corrupt, theirs)
    with single_threaded_libraries():
        for side in sides:  # tables are built and loops compiled
            _cost(side, canvases[:1], names)
        rounds = np.array(
            [[_cost(side, canvases[at::_ROUNDS], names) for side in sides] for at in range(_ROUNDS)]
        )
    ours, peer = (
        f"{1000 * median(times):.2f} ms each; changes {changes.mean():.1f} grey levels"
        for times, changes in rounds.transpose(1, 2, 0)
    )
    speeds = ratios(rounds[:, 1, 0], rounds[:, 0, 0])
    work = "Making the 75 corruptions, one thread"
    yield Figure(work, speeds, "x", 15, 25, ours, f"imagecorruptions-imaug: {peer}")


def _cost(corrupt: Corrupt, canvases: Sequence[Pixels], names: Sequence[str]) -> list[float]:
    """One corruption's mean time, and the mean change to a pixel, which shows its strength."""
    costs = []
    for canvas in canvases:
        for name in names:
            for severity in range(1, 6):
                started = time.perf_counter()
                noisy = corrupt(canvas, name, severity)
                seconds = time.perf_counter() - started
                costs.append((seconds, np.abs(noisy.astype(np.int16) - canvas).mean()))
    return list(np.mean(costs, axis=0))
