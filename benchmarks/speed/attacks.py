"""PGD-L∞ at three budgets, against the faster of foolbox and torchattacks.

The peers take all their steps on every photo, so their time is in proportion to the photos. Each
round gives each of them a fresh share of the photos, and scales that part of its time up.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import cycle, islice
from pathlib import Path
from statistics import median

import numpy as np

from .figures import Figure, percentages, ratios, seconds
from .rig import LEVELS, Rig, Run, image_name, labelled

_LIBRARIES = ("foolbox", "torchattacks")


@dataclass
class _Peers:
    folded: bool
    share: int
    waiting: Iterator[Path]
    times: dict[str, list[float]] = field(default_factory=lambda: {n: [] for n in _LIBRARIES})
    attacked: list[Path] = field(default_factory=list)
    survived: list[list[bool]] = field(default_factory=list)  # at each budget

    def take_turn(self, rig: Rig) -> None:
        shares = {library: list(islice(self.waiting, self.share)) for library in _LIBRARIES}
        photos = {library: labelled(share) for library, share in shares.items()}
        whole, report = rig.peer("pgd", folded=self.folded, photos=photos)
        start_up = whole - report["warm_up"] - sum(report[n]["seconds"] for n in _LIBRARIES)
        for library in _LIBRARIES:
            work = report[library]["seconds"] * rig.sizes.attack / self.share
            self.times[library].append(start_up + work)
            self.attacked += shares[library]
            self.survived += report[library]["survived"]


def measure(rig: Rig) -> Iterator[Figure]:
    sizes, photos = rig.sizes, rig.first(rig.sizes.attack)
    # At least a whole batch, or the scaling would count a half-used device against them.
    plain = _Peers(False, max(sizes.plain_peer, rig.batch), cycle(photos))
    folded = _Peers(True, max(sizes.folded_peer, rig.batch), cycle(photos))
    runs = []
    for _ in range(sizes.rounds):
        plain.take_turn(rig)
        runs.append(rig.ours(sizes.attack, ["attack/pgd_linf/*"]))
        folded.take_turn(rig)
    yield _figure(f"PGD-L∞ at three budgets on {sizes.attack} photos", runs, plain, 15, 20)
    yield _figure("The same, with the peer given our folded model", runs, folded, 5, 10)


def _figure(work: str, runs: Sequence[Run], peers: _Peers, must: float, aim: float) -> Figure:
    fast, slow = sorted(_LIBRARIES, key=lambda library: median(peers.times[library]))
    outcomes = runs[0].results.outcomes
    columns = [outcomes.images.index(image_name(photo)) for photo in peers.attacked]
    ours = outcomes.right(f"attack/pgd_linf/{level}" for level in LEVELS)[:, columns].mean(axis=1)
    theirs = np.mean(peers.survived, axis=0)
    times, on = [run.seconds for run in runs], f"on {len(set(peers.attacked))} photos"
    return Figure(
        work,
        ratios(peers.times[fast], times),
        "x",
        must,
        aim,
        ours=f"{seconds(times)}; top-1 {percentages(ours)} {on}",
        peer=f"{fast}: {seconds(peers.times[fast])} ({slow}: {seconds(peers.times[slow])}); "
        f"top-1 {percentages(theirs)}",
        fault="" if (ours <= theirs).all() else "our attack left more photos",
    )
