"""Whether the shipped policies let an equally good, retrained model through.

Two such models are made from ResNet-18's and ResNet-50's real answers under the pr suite: for each
photo, a coin decides which gets whose. They are then equal on average, and differ photo by photo as
much as those two architectures do.

Prints a table of `docs/statistics.md`, and exits with 1 if a policy passes under 90% of the time.
The photos come from the folder that ROBUSTGATE_TEST_DATA names.
"""

import os
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

import robustgate
from robustgate import Results
from robustgate.gates.gate import apply_policy
from robustgate.gates.policy import Policy, load_policy
from robustgate.results.table import table_digest

RUNS = 500
RELEASE_PHOTOS = 5000
# `check` keeps at least this share of the error rate for its last look. Judging only then, and
# without the conditions that it would add, gives a floor under its rate.
LAST_SHARE = 0.7
GATES = Path(__file__).parent.parent / "gates"

rng = np.random.default_rng(0)


def retrained(one: Results, other: Results) -> list[Results]:
    images = one.predictions["image"]
    swapped = pc.is_in(images, pa.array([i for i in one.outcomes.images if rng.random() < 0.5]))
    assert images == other.predictions["image"]
    rows = np.arange(len(images))
    both = pa.concat_tables([one.predictions, other.predictions])
    tables = (both.take(rows + len(rows) * (np.asarray(swapped) == side)) for side in (True, False))
    return [
        Results(table, r.provenance.model_copy(update={"predictions_sha256": table_digest(table)}))
        for table, r in zip(tables, (one, other), strict=True)
    ]


def passes_pr(policy: Policy, one: Results, other: Results) -> bool:
    candidate, baseline = retrained(one, other)
    return apply_policy(candidate, baseline, policy, "pr.yaml").passed


def passes_release(policy: Policy, differences: list[tuple[np.ndarray, float]]) -> bool:
    """Resampled up to its number of photos. The full suite gives each photo more conditions than
    these had, which only narrows the intervals."""
    for measured, margin in differences:
        drawn = rng.choice(measured, RELEASE_PHOTOS) * rng.choice([-1, 1], RELEASE_PHOTOS)
        sides = np.maximum(drawn, 0), np.maximum(-drawn, 0)
        test = robustgate.paired_test(*sides, max_drop=margin, confidence=policy.confidence)
        if test.outcome != "pass":
            return False
    return True


def differences_for(policy: Policy, one: Results, other: Results) -> list[tuple[np.ndarray, float]]:
    found = []
    for name, check in policy.expand(one.catalogue, "release.yaml", has_baseline=True):
        change = one.scores(name) - other.scores(name)
        found += [(change[~np.isnan(change)], check.rules[rule]) for rule in check.margins]
    return found


def for_check(policy: Policy) -> Policy:
    return policy.model_copy(update={"confidence": 1 - (1 - policy.confidence) * LAST_SHARE})


def main(folders: list[str]) -> None:
    if folders:
        one, other = map(Results.load, folders)
    elif data := os.environ.get("ROBUSTGATE_TEST_DATA"):
        models = ("timm:resnet18.a1_in1k", "timm:resnet50.a1_in1k")
        one, other = (robustgate.evaluate(model, f"{data}/data/photos") for model in models)
    else:
        sys.exit("Give two folders of results under the pr suite, or set ROBUSTGATE_TEST_DATA.")
    disagreement = np.mean(one.scores("clean/top1") != other.scores("clean/top1"))
    print(f"The two disagree on {disagreement:.1%} of the clean photos.\n")

    pr, release = (load_policy(GATES / f"{name}.yaml") for name in ("pr", "release"))
    differences = differences_for(release, one, other)
    rates = {
        f"`gates/pr.yaml` | {one.provenance.data.images:,}": [
            np.mean([passes_pr(policy, one, other) for _ in range(RUNS)])
            for policy in (pr, for_check(pr))
        ],
        f"`gates/release.yaml` | {RELEASE_PHOTOS:,}": [
            np.mean([passes_release(policy, differences) for _ in range(RUNS)])
            for policy in (release, for_check(release))
        ],
    }
    print("| Policy | Photos | `gate` | `check`, at least |\n|---|---|---|---|")
    for name, (gate, check) in rates.items():
        print(f"| {name} | {gate:.1%} | {check:.1%} |")
    sys.exit(int(np.min(list(rates.values())) < 0.9))


if __name__ == "__main__":
    main(sys.argv[1:])
