"""How often `robustgate gate` is wrong on whole evaluations: a seeded simulation of its tests.

Prints tables of `docs/statistics.md`, and exits with 1 if a promise there is broken.
The real outcomes come from the folder that ROBUSTGATE_TEST_DATA names.
"""

import math
import os
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
from numpy.typing import NDArray

from robustgate import paired_test
from robustgate.gates.statistics import Outcome, Terms, bootstrap_test
from robustgate.results import aggregates
from robustgate.results.metrics import METRICS, Metric
from robustgate.results.outcomes import Answers, Outcomes
from robustgate.spec.conditions import Condition

RUNS, BOOTSTRAP_RUNS = 4000, 300
PHOTOS = (20, 100, 500, 2000)
MARGIN_PHOTOS = (100, 200, 500, 1000, 2000, 5000)
CONFIDENCE = 0.95

Floats = NDArray[np.float64]
# For so many photos: photos by conditions, with 1 for a gain, -1 for a loss, and 0 otherwise.
Draw = Callable[[int], Floats]

rng = np.random.default_rng(0)
broken: list[str] = []


def independent(losses: float, gains: float) -> Draw:
    return lambda photos: rng.choice(
        [-1.0, 1, 0], (photos, 1), p=[losses, gains, 1 - losses - gains]
    )


def resampled(differences: Floats) -> Draw:
    """Each photo gets a few conditions of its own, as under rotation."""
    return lambda photos: differences[
        rng.integers(len(differences), size=(photos, 1)),
        rng.integers(differences.shape[1], size=(photos, min(differences.shape[1], 5))),
    ]


def judge(differences: Floats, margin: float, checks: int = 1) -> Outcome:
    """As under the pr suite, which gives a photo five conditions at most."""
    change = differences[:, :5].mean(axis=1)
    sides = np.maximum(change, 0), np.maximum(-change, 0)
    return paired_test(*sides, max_drop=margin, confidence=CONFIDENCE, checks=checks).outcome


def rates(draw: Draw, photos: int, margin: float) -> Counter[Outcome]:
    return Counter(judge(draw(photos), margin) for _ in range(RUNS))


def errors(name: str, counts: Counter[Outcome]) -> str:
    runs = counts.total()
    allowed = 1 - CONFIDENCE + 3 * math.sqrt(CONFIDENCE * (1 - CONFIDENCE) / runs)
    wrong = [counts["pass"] / runs, counts["regressed"] / runs]
    if max(wrong) > allowed:
        broken.append(f"{name}: {max(wrong):.1%} errors")
    return " / ".join(f"{100 * rate:.1f}" for rate in wrong)


def table(title: str, header: Sequence[object], rows: Iterator[Sequence[str]]) -> None:
    print(f"\n{title}\n\n| {' | '.join(map(str, header))} |\n|{'---|' * len(header)}")
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)


def real_differences(candidate: str, baseline: str, corruption: str) -> Floats:
    """`corruption` is `clean`, one's name, or `all` for the 75 conditions."""
    path = Path(os.environ["ROBUSTGATE_TEST_DATA"], "reference/paired-outcomes.parquet")
    frame = pq.read_table(path).to_pandas().sort_values(["path", "corruption", "severity"])
    names = list(aggregates.ALEXNET_ERRORS) if corruption == "all" else [corruption]
    frame = frame[frame.corruption.isin(names)]
    ours, theirs = (
        (frame[model] == frame.label).to_numpy(float) for model in (candidate, baseline)
    )
    return np.asarray(ours - theirs).reshape(frame.path.nunique(), -1)


def at_the_margin() -> Iterator[Sequence[str]]:
    cases = {
        f"{margin:.0%} drop, {margin + 2 * gains:.0%} disagree": (
            independent(margin + gains, gains),
            margin,
        )
        for margin, gains in [(0.01, 0), (0.02, 0.005), (0.1, 0), (0.02, 0.04), (0.1, 0.15)]
    }
    for name, pair in {
        "ResNet-18 for its int8 copy, clean": ("resnet18", "resnet18_int8", "clean"),
        "int8 for float, corruptions": ("resnet18_int8", "resnet18", "all"),
        "int8 for float, contrast": ("resnet18_int8", "resnet18", "contrast"),
        "ResNet-18 for -50, clean": ("resnet18", "resnet50", "clean"),
        "ResNet-18 for -50, corruptions": ("resnet18", "resnet50", "all"),
    }.items():
        differences = real_differences(*pair)
        cases[name] = resampled(differences), -differences.mean()
    for name, (draw, margin) in cases.items():
        yield [name, *(errors(name, rates(draw, photos, margin)) for photos in PHOTOS)]


def many_checks() -> Iterator[Sequence[str]]:
    """Any regression among 15 checks, each with its own true drop for a margin."""
    kinds = [real_differences("resnet18", "resnet50", name) for name in aggregates.ALEXNET_ERRORS]

    def run(photos: int) -> Outcome:
        chosen = rng.integers(len(kinds[0]), size=photos)
        found = {judge(kind[chosen], -kind.mean(), len(kinds)) for kind in kinds}
        return (
            "regressed" if "regressed" in found else "pass" if found == {"pass"} else "inconclusive"
        )

    counts = (Counter(run(photos) for _ in range(RUNS // 4)) for photos in PHOTOS)
    yield ["ResNet-18 for -50, any of 15 corruptions", *map(partial(errors, "15 checks"), counts)]


def outcomes_of(conditions: dict[str, tuple[np.ndarray, ...]]) -> Outcomes:
    """From each condition's labels, predictions and confidences."""
    answers = {}
    for name, (label, prediction, confidence) in conditions.items():
        photo, blank = np.arange(len(label), dtype=np.int32), np.zeros(len(label), np.int32)
        classes = label.astype(np.int32), prediction.astype(np.int32)
        flags = np.full(len(label), None)
        answers[name] = Answers(photo, blank, *classes, blank, confidence.astype(np.float32), flags)
    return Outcomes([""] * len(photo), answers)


def attacked(photos: int) -> list[Outcomes]:
    """A photo is as hard for both models, give or take a little."""
    hardness, zeros = rng.normal(size=photos), np.zeros(photos)
    sides = []
    for strength in (0.0, 0.15):
        own = hardness + 0.2 * rng.normal(size=photos)
        wrong = {"clean": own > 1, "attack/a/b": own > strength}
        sides.append(outcomes_of({name: (zeros, 1.0 * w, zeros) for name, w in wrong.items()}))
    return sides


def with_outliers(photos: int) -> list[Outcomes]:
    label, shared = -1.0 * (np.arange(photos) % 5 == 0), rng.normal(size=photos)
    scores = (shared + 0.3 * rng.normal(size=photos) + gap * label for gap in (1.0, 1.2))
    return [outcomes_of({"dataset/a": (label, label, score)}) for score in scores]


def overconfident(photos: int) -> list[Outcomes]:
    chance, luck = rng.uniform(0.2, 0.8, photos), rng.random(photos)
    wrong = (1.0 * (luck + 0.05 * rng.normal(size=photos) > chance) for _ in range(2))
    pairs = zip(wrong, (0.12, 0.05), strict=True)
    return [outcomes_of({"dataset/a": (0 * w, w, chance + excess)}) for w, excess in pairs]


def bootstrapped() -> Iterator[Sequence[str]]:
    attack, dataset = (Condition(name="attack/a/b"),), (Condition(name="dataset/a"),)
    defined = {definition.name: definition for definition in METRICS}
    for name, (draw, metric, sign) in {
        "AR": (attacked, Metric(defined["ar"], attack), 1),
        "AUPR": (with_outliers, Metric(defined["aupr"], dataset), 1),
        "FPR at 95%": (with_outliers, Metric(defined["fpr95"], dataset), -1),
        "calibration error": (overconfident, Metric(defined["rms_calibration_error"], dataset), -1),
    }.items():
        ours, theirs = (metric.read(side).value for side in draw(1_000_000))
        row = []
        for photos in PHOTOS:
            run = partial(resample, metric, sign, photos, sign * (theirs - ours))
            row.append(errors(name, Counter(run(draw(photos)) for _ in range(BOOTSTRAP_RUNS))))
        yield [name, *row]


def resample(
    metric: Metric, sign: int, photos: int, margin: float, sides: list[Outcomes]
) -> Outcome:
    ours, theirs = map(metric.of, sides)
    return bootstrap_test(
        lambda weights: sign * (ours.weighted(weights) - theirs.weighted(weights)),
        photos,
        min(ours.photos, theirs.photos),
        Terms(margin, margin, 1 - CONFIDENCE, 1 - CONFIDENCE),
    ).outcome


def margins() -> Iterator[Sequence[str]]:
    def needed(disagreement: float, photos: int) -> str:
        draws = map(independent(disagreement / 2, disagreement / 2), [photos] * RUNS)
        tests = (paired_test(d[:, 0] > 0, d[:, 0] < 0, max_drop=1) for d in draws)
        return f"{100 * np.quantile([-test.lower for test in tests], 0.9):.1f}"

    for disagreement in (0.02, 0.1, 0.2, 0.3):
        yield [f"{disagreement:.0%}", *(needed(disagreement, photos) for photos in MARGIN_PHOTOS)]


def main() -> None:
    if "ROBUSTGATE_TEST_DATA" not in os.environ:
        sys.exit(
            "Set ROBUSTGATE_TEST_DATA to the folder that has reference/paired-outcomes.parquet."
        )
    table(
        "The margin that an equal model clears 90% of the time",
        ["Disagree", *MARGIN_PHOTOS],
        margins(),
    )
    rows = (row for part in (at_the_margin, many_checks, bootstrapped) for row in part())
    table("False passes / false regressions at the margin, %", ["Case", *PHOTOS], rows)
    sys.exit("\n".join(broken) or 0)


if __name__ == "__main__":
    main()
