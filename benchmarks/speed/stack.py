"""Corruptions, system noise and attacks in one command, against a script made from the peers."""

from collections.abc import Iterator

from .figures import Figure, percentages, ratios, seconds
from .grid import GRID
from .rig import Rig, labelled

_CONDITIONS = (*GRID, "system/*", "attack/fgsm/*", "attack/pgd_linf/*")
_SHOWN = ("clean", "corruption", "system", "attack/fgsm/small", "attack/pgd_linf/small")


def measure(rig: Rig) -> Iterator[Figure]:
    count, runs, peers = rig.sizes.stack, [], []
    for _ in range(rig.sizes.stack_rounds):
        runs.append(rig.ours(count, _CONDITIONS))
        peers.append(rig.peer("stack", photos=labelled(rig.first(count))))
    ours, theirs = [run.seconds for run in runs], [time for time, _ in peers]
    accuracies = [runs[0].results.metrics[f"{name}/top1"] for name in _SHOWN]
    yield Figure(
        f"75 corruptions, 14 system variants, FGSM and PGD on {count} photos",
        ratios(theirs, ours),
        "x",
        must=4 if rig.model.startswith("resnet18") else 3.5,
        aim=5,
        ours=f"{seconds(ours)}; top-1 {percentages(accuracies)}",
        peer=f"the peers: {seconds(theirs)}; top-1 {percentages(peers[0][1][n] for n in _SHOWN)}",
        fault="our attack left more photos" * (accuracies[-1] > peers[0][1][_SHOWN[-1]] + 1e-6),
    )
