"""Prints the tables of `docs/changes.md`. The photos come from ROBUSTGATE_TEST_DATA.

Each task is a project that `robustgate init` has set up, and each change is judged by
`robustgate check` with an empty cache. Finished steps are kept in `.changes/`.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch

from robustgate import Results, Verdict
from robustgate.evaluation.evaluator import Evaluator
from robustgate.evaluation.photo_sets import pull_data
from robustgate.evaluation.suites import plan_suite
from robustgate.gates.clauses import CLASS_TOLERANCE
from robustgate.models.declarations import declare
from robustgate.models.model import load_model
from robustgate.reports.selection import by_urgency
from robustgate.results.breakdowns import most_hurt
from robustgate.results.metrics import matching
from robustgate.spec.conditions import FamilyPlan
from robustgate.spec.run_config import RunConfig
from robustgate.storage.files import cache_home

from . import models
from .models import LOST_CLOTHING, SEEDS, Maker, Task, run

WORK = Path(__file__).parents[2] / ".changes"
CLEAN_THRESHOLD = 0.01  # how far below the baseline's clean accuracy MLflow's threshold is set
# A change is harmful if it truly loses more than the default policy's tolerance on one of these.
TOLERANCES = {"clean": 0.01, "mean": 0.01, "worst": 0.03, "class": CLASS_TOLERANCE}

# By task and name: what the change is, and how it is made.
CHANGES: dict[str, dict[str, tuple[str, Maker]]] = {
    "resnet": {
        "int8": ("static int8", models.static_int8),
        "pruned20": ("20% of each convolution pruned", models.pruned(0.2)),
        "pruned15": ("15% pruned", models.pruned(0.15)),
        "five": ("five classes lost", models.five_classes_lost),
        "float16": ("weights rounded to float16", models.rounded(torch.float16)),
    },
    "clothing": {
        "lost": (f"trained without `{LOST_CLOTHING}`", models.fine_tuned(without=LOST_CLOTHING)),
        "plain": ("no augmentation", models.fine_tuned(min_area=1, flip=False)),
        "halves": ("mean and std of 0.5", models.preprocessed(mean=[0.5] * 3, std=[0.5] * 3)),
        "seed1": ("another seed", models.fine_tuned(seed=1)),
        "bfloat16": ("weights rounded to bfloat16", models.rounded(torch.bfloat16)),
        "int8": ("weights alone in int8", models.weights_in_int8),
        "pruned5": ("5% pruned", models.pruned(0.05)),
        "bilinear": ("bilinear in place of bicubic", models.preprocessed(interpolation="bilinear")),
    },
}
TITLES = {"resnet": "ResNet-18", "clothing": "Clothing"}


def set_up(name: str, data: Path) -> Task:
    task = Task(WORK / name, data)
    photos = task.folder / "photos"
    if not photos.exists():
        task.folder.mkdir(parents=True, exist_ok=True)
        sets = ["photos"] if name == "resnet" else ["clothing/validation", "clothing/test"]
        for file in (file for own in sets for file in (data / "data" / own).glob("*/*")):
            (photos / file.parent.name).mkdir(parents=True, exist_ok=True)
            (photos / file.parent.name / file.name).symlink_to(file)
    make(task, "baseline", models.resnet if name == "resnet" else models.fine_tuned())
    if not (task.folder / "params.yaml").exists():
        subprocess.run(["git", "init", "--quiet", task.folder], check=True)
        run(task.folder, "init", "--model", "baseline.yaml", "--data", "photos")
    return task


def make(task: Task, name: str, maker: Maker) -> None:
    if not (task.folder / f"{name}.yaml").exists():
        maker(task, name)


def kept(file: Path, work: Callable[[], Any]) -> Any:
    if not file.exists():
        found = work()
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps(found))
    return json.loads(file.read_text())


def check(task: Task, model: str, baseline: str, policy: str, *, timed: bool) -> dict[str, Any]:
    folder = task.folder / ("verdicts" if timed else "untimed")
    out = folder / f"{model}-{baseline}-{Path(policy).stem}"

    def work() -> dict[str, Any]:
        params = task.card("params") | {"model": f"{model}.yaml", "baseline": f"{baseline}.yaml"}
        task.write("trial", params | {"policy": policy, "device": "cpu", "gallery": False})
        with TemporaryDirectory() as cache:
            env = os.environ | ({"ROBUSTGATE_CACHE": cache} if timed else {})
            started = time.monotonic()
            run(task.folder, "check", "--params", "trial.yaml", "--out", out, check=False, env=env)
            seconds = time.monotonic() - started
            if timed:  # for the truth
                shutil.copytree(Path(cache, "shards"), cache_home() / "shards", dirs_exist_ok=True)
        verdict = Verdict.read(out / "verdict.json", "")
        blocking = by_urgency([finding for finding in verdict.findings if finding.blocks])
        named = [finding.slice or finding.metric for finding in blocking]
        passes = verdict.work.needed if verdict.work else 0
        return {"outcome": verdict.outcome, "named": named, "passes": passes, "seconds": seconds}

    found: dict[str, Any] = kept(out / "summary.json", work)
    return found


def evaluate(task: Task, names: Sequence[str], plans: Sequence[FamilyPlan]) -> dict[str, Results]:
    """All at once, so that each noisy image is made once."""
    config = RunConfig(device="cpu")
    loaded = {name: load_model(declare(f"{name}.yaml", task.folder)) for name in names}
    data = pull_data(str(task.folder / "photos"), plans, config)
    return Evaluator(loaded, data, plans, config).evaluate()


def truths(task: Task, names: Sequence[str], photos: int | None) -> dict[str, dict[str, Any]]:
    """Every clean photo, and all 75 conditions on each of the first `photos`."""
    clean, grid = (plan for plan in plan_suite("pr") if plan.family in ("clean", "corruption"))
    plans = [clean, grid.model_copy(update={"per_image": None, "images": photos})]
    results = evaluate(task, ["baseline", *names], plans)
    return {name: _truth(results[name], results["baseline"]) for name in names}


def _truth(ours: Results, theirs: Results) -> dict[str, Any]:
    change = {name: value - theirs.metrics[name] for name, value in ours.metrics.items()}
    worst = min(matching("corruption/*/top1", change), key=change.__getitem__)
    classes = most_hurt(ours.by_family()["clean"], theirs.by_family()["clean"], 10)
    # A class of one photo loses 100 points with one answer.
    hurt = next(
        (c for c in classes if round((c.accuracy.change or 0) * c.accuracy.photos) <= -3), None
    )
    return {
        "clean": ["", change["clean/top1"]],
        "mean": ["", change["corruption/top1"]],
        "worst": [worst.split("/")[1], change[worst]],
        "class": [hurt.name, hurt.accuracy.change] if hurt else ["", 0],
        "mlflow": _mlflow_validation(ours.metrics["clean/top1"], theirs.metrics["clean/top1"]),
    }


def _mlflow_validation(candidate: float, baseline: float) -> str:
    from mlflow import validate_evaluation_results
    from mlflow.exceptions import MlflowException
    from mlflow.models import EvaluationResult, MetricThreshold

    least = MetricThreshold(threshold=baseline - CLEAN_THRESHOLD, greater_is_better=True)
    try:
        validate_evaluation_results({"top1": least}, EvaluationResult({"top1": candidate}, {}))
    except MlflowException:
        return "blocked"
    return "pass"


def change_rows(name: str, task: Task, photos: int | None) -> Iterator[list[str]]:
    for change, (_, maker) in CHANGES[name].items():
        make(task, change, maker)
    verdicts = {c: check(task, c, "baseline", "gates/pr.yaml", timed=True) for c in CHANGES[name]}
    file = task.folder / f"truth-{photos or 'all'}.json"
    for change, truth in kept(file, lambda: truths(task, list(CHANGES[name]), photos)).items():
        verdict = verdicts[change]
        yield [
            f"{TITLES[name]}, {CHANGES[name][change][0]}",
            *(f"{100 * truth[key][1]:+z.1f} {truth[key][0]}".strip() for key in TOLERANCES),
            "yes" if any(truth[key][1] < -most for key, most in TOLERANCES.items()) else "no",
            truth["mlflow"],
            _told(verdict),
            f"{verdict['passes']:,}",
            f"{verdict['seconds']:.0f}",
        ]


def seed_rows(task: Task) -> Iterator[list[str]]:
    """Each seed is judged against the one before, under a policy from the other four."""
    seeds = ["baseline", *(f"seed{seed}" for seed in range(1, SEEDS))]
    for number, seed in enumerate(seeds):
        make(task, seed, models.fine_tuned(seed=number))
    if not (task.folder / "results" / seeds[-1] / "metrics.json").exists():
        for seed, results in evaluate(task, seeds, plan_suite("pr")).items():
            results.save(task.folder / "results" / seed)
    for seed in seeds:
        others = [f"results/{other}" for other in seeds if other != seed]
        run(task.folder, "calibrate", *others, "--out", f"gates/without-{seed}.yaml")
    pairs = list(zip(seeds, [seeds[-1], *seeds], strict=False))
    top1 = {s: Results.load(task.folder / "results" / s).metrics["clean/top1"] for s in seeds}
    blocked = sum(_mlflow_validation(top1[ours], top1[theirs]) != "pass" for ours, theirs in pairs)
    yield ["MLflow's threshold", f"{blocked} of {len(pairs)}", "", ""]
    for title, policy in (("`init`'s", "gates/pr.yaml"), ("calibrated", "gates/without-{}.yaml")):
        verdicts = [check(task, *pair, policy.format(pair[0]), timed=False) for pair in pairs]
        outcomes = Counter(verdict["outcome"] for verdict in verdicts)
        lost = check(task, "lost", "baseline", policy.format(seeds[-1]), timed=False)
        yield [
            title,
            f"{len(pairs) - outcomes['pass']} of {len(pairs)}",
            f"{max(verdict['passes'] for verdict in verdicts):,}",
            f"{_told(lost)}, in {lost['passes']:,} passes",
        ]


def _told(verdict: dict[str, Any]) -> str:
    return str(verdict["outcome"]) + "".join(f": `{name}`" for name in verdict["named"][:1])


def table(header: Sequence[str], rows: Iterator[list[str]]) -> None:
    print(f"\n| {' | '.join(header)} |\n|{'---|' * len(header)}")
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--grid", type=int, help="photos that get all 75 conditions (default: all)")
    parser.add_argument("--only", choices=[*CHANGES, "seeds"], action="append")
    options = parser.parse_args()
    if "ROBUSTGATE_TEST_DATA" not in os.environ:
        sys.exit("Set ROBUSTGATE_TEST_DATA to the folder that has data/photos and data/clothing.")
    data, wanted = (
        Path(os.environ["ROBUSTGATE_TEST_DATA"]).resolve(),
        options.only or [*CHANGES, "seeds"],
    )
    truth = ["Clean", "Corruptions", "Worst corruption", "Worst class", "Harmful"]
    table(
        ["Change", *truth, "MLflow", "robustgate", "Passes", "Seconds"],
        (
            row
            for name in CHANGES
            if name in wanted
            for row in change_rows(name, set_up(name, data), options.grid)
        ),
    )
    if "seeds" in wanted:
        task = set_up("clothing", data)
        make(task, "lost", CHANGES["clothing"]["lost"][1])
        table(
            ["Policy", "Another seed is blocked", "Most passes", "The lost class"], seed_rows(task)
        )


if __name__ == "__main__":
    main()
