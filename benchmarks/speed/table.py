"""A synthetic table of 50,000 photos by 100 conditions, through metrics, gate and registry."""

import os
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import chdir
from importlib.util import find_spec
from pathlib import Path
from statistics import median
from typing import TypeVar

import numpy as np
import pyarrow as pa

import robustgate
from robustgate.evaluation.suites import plan_suite
from robustgate.gates.verdict import Verdict
from robustgate.models.checkpoints import pull_checkpoint
from robustgate.models.declarations import declare
from robustgate.models.model import Model, export_model
from robustgate.reports import write_reports
from robustgate.results.provenance import Provenance
from robustgate.results.results import Results
from robustgate.results.table import SCHEMA, table_digest

from .figures import Figure, ratios, seconds
from .grid import GRID
from .rig import Rig

PHOTOS = 50_000
_SIDES = ("candidate", "baseline")
_FGSM = [f"attack/fgsm/{level}" for level in ("small", "medium", "large")]
# With `clean`: 1 + 75 + 14 + 10.
_CONDITIONS = (*GRID, "system/*", *_FGSM, "attack/pgd_l[i2]*/*", "attack/mim_linf/small")
_POLICY = """
checks:
  - {metric: clean/top1, max_drop: 1%}
  - {metric: corruption/top1, max_drop: 1%}
  - {metric: corruption/*/top1, max_drop: 2%}
  - {metric: corruption/*/*/top1, max_drop: 3%}
  - {metric: corruption/mce, max_rise: 0.02}
  - {metric: system/top1, max_drop: 1%}
  - {metric: attack/worst/*/top1, max_drop: 2%}
"""

T = TypeVar("T")


def measure(rig: Rig) -> Iterator[Figure]:
    folder = rig.new_folder()
    like = rig.export.results.provenance
    candidate, baseline = (synthesise(like, PHOTOS, seed) for seed in (1, 2))
    conditions = len(candidate.provenance.conditions)
    size = f"{PHOTOS:,} photos by {conditions} conditions"

    took: defaultdict[str, list[float]] = defaultdict(list)

    def step(title: str, work: Callable[[], T]) -> T:
        started = time.perf_counter()
        result = work()
        took[title].append(time.perf_counter() - started)
        return result

    def load_and_judge() -> tuple[list[Results], Verdict]:
        sides = step("loading", lambda: [Results.load(folder / name) for name in _SIDES])
        return sides, step("the gate", lambda: robustgate.gate(sides[0], sides[1], policy))

    (policy := folder / "policy.yaml").write_text(_POLICY)
    step("metrics", lambda: candidate.metrics)
    step("saving", lambda: candidate.save(folder / "candidate"))
    baseline.save(folder / "baseline")
    for _ in range(rig.sizes.rounds):
        sides, verdict = load_and_judge()
    step("the reports", lambda: write_reports(verdict, folder / "gate", sides[0], sides[1]))
    if find_spec("mlflow"):
        files = export_model(*pull_checkpoint(declare(like.model.source)), rig.export.cache)
        step("registering, in a new store", lambda: _register(sides[0], files, folder))
        later = Results(sides[0].predictions, sides[0].provenance.model_copy(update={"seed": 1}))
        step("adding a run to that store, metrics and all", lambda: _register(later, files, folder))
    loading = took.pop("loading")
    for title, own in took.items():
        is_judged = title.startswith(("the gate", "registering"))
        yield Figure(
            f"{size}: {title}, as a multiple of loading both tables",
            ratios(own, loading if len(own) > 1 else [median(loading)]),
            "x",
            must=1.5 if is_judged else None,
            aim=1 if is_judged else None,
            ours=seconds(own),
            peer=f"loading: {seconds(loading)}",
            lower_is_better=True,
        )


def _register(results: Results, files: Model, folder: Path) -> None:
    from robustgate.registry.addresses import URI_VARIABLE
    from robustgate.registry.registration import register
    from robustgate.registry.store import open_store

    os.environ.pop(URI_VARIABLE, None)  # made-up results must not reach the user's server
    with chdir(folder), open_store(folder) as store:
        register(store, results, files, {})


def synthesise(like: Provenance, photos: int, seed: int) -> Results:
    """Photos and conditions are as hard for every seed, so two seeds are like two equal models."""
    plans, classes = plan_suite("full", _CONDITIONS), len(like.model.classes)
    names = [condition.name for plan in plans for condition in plan.conditions]
    photo, condition = np.divmod(np.arange(photos * len(names), dtype=np.int32), len(names))
    shared, own = np.random.default_rng(0), np.random.default_rng(seed)
    ease = shared.random(photos)[photo] + np.linspace(0.3, -0.3, len(names))[condition]
    right = ease + own.normal(0, 0.1, len(photo)) > 0.5
    attacks = np.char.startswith(names, "attack")[condition]
    right &= ~attacks | right[condition == 0][photo]
    label = photo % classes
    best = np.where(right, label, label + own.integers(1, classes, len(photo), np.int32))
    top5 = (best[:, None] + np.arange(5, dtype=np.int32)) % classes
    columns = [
        pa.array([f"class{at % classes}/{at}.jpg" for at in range(photos)]).take(photo),
        pa.array(names).take(condition),
        np.zeros_like(photo),
        label,
        top5[:, 0],
        pa.ListArray.from_arrays(np.arange(0, top5.size + 1, 5), top5.ravel()),
        own.random(len(photo), np.float32),
        pa.nulls(len(photo), pa.string()),
    ]
    table = pa.table(columns, schema=SCHEMA)
    data = like.data.model_copy(update={"images": photos, "available": photos})
    # With the first seed's file, the gate would see one model and skip its statistics.
    model = like.model if seed == 1 else like.model.model_copy(update={"onnx_sha256": str(seed)})
    changes = {"data": data, "model": model, "families": plans, "only": ()}
    return Results(
        table, like.model_copy(update=changes | {"predictions_sha256": table_digest(table)})
    )
