"""Train six sampled networks alone, and compare their ranking with the one that they inherited."""

import csv
import json
import subprocess
from pathlib import Path

import numpy as np
from ruamel.yaml import YAML
from scipy.stats import kendalltau

import robustgate

NETWORKS, SEEDS, RESAMPLES = 6, 2, 2000
METRICS = ("clean/top1", "corruption/top1", "system/top1", "attack/worst/medium/top1")
SAMPLE, OUT = Path("runs/sample"), Path("runs/alone")
STUDY, PHOTOS = Path("alone.yaml"), Path("data/held_out.csv")


def choose() -> dict[str, int]:
    """The FLOPs of each, by its number: even steps from the cheapest to the dearest."""
    with (SAMPLE / "networks.csv").open() as file:
        left = {row["network"]: int(row["flops"]) for row in csv.DictReader(file)}
    chosen = {}
    for target in np.geomspace(min(left.values()), max(left.values()), NETWORKS):
        _, number = min((abs(np.log(flops / target)), number) for number, flops in left.items())
        chosen[number] = left.pop(number)
    return chosen


def card(number: str) -> Path:
    return Path("runs/cut", number, "card.yaml")


def train(numbers: list[str]) -> None:
    """By the supernet's own recipe. No score chose these networks, so all held-out photos serve."""
    for number in (number for number in numbers if not card(number).exists()):
        run("supernet", "cut", SAMPLE, number, "--out", card(number).parent)
    paths = sorted(p for split in ("validation", "test") for p in Path("data", split).glob("*/*"))
    lines = (f"{path.relative_to('data').as_posix()},{path.parent.name}\n" for path in paths)
    PHOTOS.write_text("path,label\n" + "".join(lines))
    recipe = YAML(typ="safe").load(Path("supernet.yaml"))
    del recipe["supernet"]
    study = {
        "recipe": recipe | {"pretrained": False},
        "evaluate": {"data": PHOTOS.as_posix(), "suite": "suite.yaml"},
        "seeds": SEEDS,
        "factors": {"network": {n: {"model": card(n).as_posix()} for n in numbers}},
    }
    STUDY.write_text(json.dumps(study, indent=2))
    run("study", STUDY, "--out", OUT)


def run(*words: object) -> None:
    subprocess.run(["robustgate", *map(str, words)], check=True, stdout=subprocess.DEVNULL)


def agreement(first: np.ndarray, second: np.ndarray) -> str:
    """Kendall's tau of two tables of networks by photos, with a bootstrap over the photos."""
    photos = first.shape[1]
    weights = np.random.default_rng(0).multinomial(photos, [1 / photos] * photos, RESAMPLES)
    taus = kendalltau(weights @ first.T, weights @ second.T, axis=1).statistic
    lower, upper = np.nanpercentile(taus, [2.5, 97.5])
    tau = kendalltau(first.mean(axis=1), second.mean(axis=1)).statistic
    return f"{tau:+.2f} ({lower:+.2f} to {upper:+.2f})"


def compare(chosen: dict[str, int]) -> None:
    inherited = [robustgate.evaluate(card(n), PHOTOS, suite="suite.yaml") for n in chosen]
    alone = [
        [robustgate.Results.load(OUT / f"network-{n}/seed-{seed}/results") for n in chosen]
        for seed in range(SEEDS)
    ]
    for metric in METRICS:
        # The inherited scores, then each seed's: all networks by photos.
        first, *seeds = (np.array([r.scores(metric) for r in side]) for side in (inherited, *alone))
        print(f"\n{metric}\n{'Network':>8}{'MFLOPs':>8}{'Inherited':>11}{'Alone':>8}")
        for row, (number, flops) in enumerate(chosen.items()):
            scores = (first[row].mean(), np.mean([seed[row] for seed in seeds]))
            print(f"{number:>8}{flops / 1e6:>8.1f}{scores[0]:>11.1%}{scores[1]:>8.1%}")
        print(f"Inherited against alone: {agreement(first, np.mean(seeds, axis=0))}")
        print(f"One seed against the other: {agreement(*seeds[:2])}")


if __name__ == "__main__":
    networks = choose()
    train(list(networks))
    compare(networks)
