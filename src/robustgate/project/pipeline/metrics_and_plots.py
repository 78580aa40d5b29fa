"""What `dvc metrics` and `dvc plots` show."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from pathlib import Path
from statistics import fmean

from robustgate.project.pipeline.outputs import ROLES
from robustgate.results.metrics import headlines
from robustgate.results.results import Results
from robustgate.storage.files import write_json, write_text

Curve = dict[float, float]


def write_metrics_and_plots(outputs: Path, results: Mapping[str, Results]) -> None:
    for role in ROLES:  # the headline metrics only: `dvc metrics show` gives each a column
        figures = headlines(results[role].metrics) if role in results else {}
        write_json(outputs / "metrics" / f"{role}.json", figures)
    _write_curves(outputs / "plots/severity.csv", "severity", _by_severity, results)
    _write_curves(outputs / "plots/attack.csv", "budget", _by_budget, results)


def _write_curves(
    path: Path, axis: str, curve_of: Callable[[Results], Curve], results: Mapping[str, Results]
) -> None:
    """A column for each role. Each curve starts from the clean accuracy, at 0."""
    labelled = {role: side for role, side in results.items() if "clean/top1" in side.metrics}
    curves = {
        role: {0: side.metrics["clean/top1"]} | curve_of(side) for role, side in labelled.items()
    }
    rows = [[axis, *ROLES]] + [
        [f"{x:g}", *(f"{curves[role][x]:g}" if x in curves.get(role, ()) else "" for role in ROLES)]
        for x in sorted(curves.get("candidate", [0]))
    ]
    write_text(path, "".join(",".join(row) + "\n" for row in rows))


def _by_severity(results: Results) -> Curve:
    accuracies: defaultdict[float, list[float]] = defaultdict(list)
    for c in results.provenance.conditions:
        if c.family == "corruption" and not c.validation and f"{c.name}/top1" in results.metrics:
            accuracies[int(c.level)].append(results.metrics[f"{c.name}/top1"])
    return {severity: fmean(values) for severity, values in accuracies.items()}


def _by_budget(results: Results) -> Curve:
    """The strongest L-infinity attack at each budget."""
    curve: Curve = {}
    for condition in results.provenance.conditions:
        if (
            condition.norm == "linf"
            and condition.budget
            and f"{condition.name}/top1" in results.metrics
        ):
            budget = 255 * condition.budget
            curve[budget] = min(results.metrics[f"{condition.name}/top1"], curve.get(budget, 1))
    return curve
