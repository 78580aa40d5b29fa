"""A model registry and CI robustness gate for image classifiers."""

from importlib import import_module
from typing import TYPE_CHECKING

from robustgate import telemetry
from robustgate.errors import RobustgateError

if TYPE_CHECKING:
    from robustgate.api import evaluate, gate
    from robustgate.diagnosis.explanation import Explanation
    from robustgate.gates.statistics import paired_test
    from robustgate.gates.verdict import Verdict
    from robustgate.noise.corruptions import corrupt
    from robustgate.project.explain import explain
    from robustgate.results.results import Results

__all__ = [
    "Explanation",
    "Results",
    "RobustgateError",
    "Verdict",
    "corrupt",
    "evaluate",
    "explain",
    "gate",
    "paired_test",
]

telemetry.opt_out()

# Loaded on first use, so that importing the package costs nothing.
_HOMES = {
    "Explanation": "diagnosis.explanation",
    "Results": "results.results",
    "Verdict": "gates.verdict",
    "corrupt": "noise.corruptions",
    "evaluate": "api",
    "explain": "project.explain",
    "gate": "api",
    "paired_test": "gates.statistics",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
