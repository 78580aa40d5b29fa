"""What `dvc metrics` and `dvc plots` show."""

from collections.abc import Callable, Mapping
from pathlib import Path
from statistics import fmean

from robustgate.files import write_json, write_text
from robustgate.project.layout import ROLES, Role
from robustgate.results.metrics import headlines, matching
from robustgate.results.results import Results

Curve = dict[float, float]


def write_summary(path: Path, results: Results | None) -> None:
    """The headline metrics only: `dvc metrics show` gives each a column."""
    write_json(path, headlines(results.metrics) if results else {})


def write_plots(folder: Path, results: Mapping[Role, Results]) -> None:
    _write_curves(folder / "severity.csv", "severity", _by_severity, results)
    _write_curves(folder / "attack.csv", "budget", _by_budget, results)


def _write_curves(
    path: Path, axis: str, curve_of: Callable[[Results], Curve], results: Mapping[Role, Results]
) -> None:
    """A column for each role. Each curve starts from the clean accuracy, at 0."""
    curves = {
        role: {0: side.metrics["clean/top1"]} | curve_of(side) for role, side in results.items()
    }
    rows = [[axis, *ROLES]] + [
        [f"{x:g}", *(f"{curves[role][x]:g}" if role in curves else "" for role in ROLES)]
        for x in sorted(curves["candidate"])
    ]
    write_text(path, "".join(",".join(row) + "\n" for row in rows))


def _by_severity(results: Results) -> Curve:
    return {
        severity: fmean(results.metrics[name] for name in names)
        for severity in range(1, 6)
        if (names := matching(f"corruption/*/{severity}/top1", results.metrics))
    }


def _by_budget(results: Results) -> Curve:
    return {
        255 * condition.budget: results.metrics[f"attack/worst/{condition.level}/top1"]
        for condition in results.provenance.conditions
        if condition.budget is not None
    }
