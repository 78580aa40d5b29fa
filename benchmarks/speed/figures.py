"""A measured figure, its targets, and the table that shows them."""

import platform
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Literal

from robustgate.models.devices import usable_cores
from robustgate.spec.run_config import Device
from robustgate.versions import library_versions

Unit = Literal["x", "%", " s"]


@dataclass(frozen=True)
class Figure:
    work: str
    rounds: Sequence[float]  # its value in each round; the median is judged
    unit: Unit
    must: float | None = None
    aim: float | None = None
    ours: str = ""
    peer: str = ""
    lower_is_better: bool = False
    fault: str = ""  # why the figure does not count, whatever its value

    def reaches(self, target: float | None) -> bool:
        if target is None or self.fault:
            return False
        value = median(self.rounds)
        return value <= target if self.lower_is_better else value >= target

    @property
    def missed(self) -> bool:
        return self.must is not None and not self.reaches(self.must)

    @property
    def outcome(self) -> str:
        if self.missed:
            return f"MISSED: {self.fault}" if self.fault else "MISSED"
        return "aim reached" if self.reaches(self.aim) else "holds" * (self.must is not None)

    @property
    def shown(self) -> str:
        if not self.rounds:
            return "not run"
        low, middle, high = (self.number(of(self.rounds)) for of in (min, median, max))
        return middle if len(self.rounds) == 1 else f"{middle} ({low} to {high})"

    def number(self, value: float | None) -> str:
        scale = 100 if self.unit == "%" else 1
        return "" if value is None else f"{scale * value:.3g}{self.unit}"


def seconds(rounds: Iterable[float]) -> str:
    return f"{median(rounds):.1f} s"


def percentages(shares: Iterable[float]) -> str:
    return " / ".join(f"{100 * share:.1f}" for share in shares) + "%"


def ratios(above: Iterable[float], below: Iterable[float]) -> list[float]:
    return [first / second for first, second in zip(above, below, strict=True)]


def tabulate(figures: Iterable[Figure]) -> str:
    header = ("Work", "Median (range)", "Must", "Aim", "", "Ours", "Against")
    rows = [
        (f.work, f.shown, f.number(f.must), f.number(f.aim), f.outcome, f.ours, f.peer)
        for f in figures
    ]
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


def describe_machine(device: Device) -> str:
    info = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", info.read_text() if info.exists() else "")
    parts = [f"{usable_cores()} cores of {named[1] if named else platform.machine()}"]
    if device == "cuda":
        import torch

        parts.append(torch.cuda.get_device_name())
    shown = ("onnxruntime", "torch ", "foolbox", "numpy", "opencv")
    versions = (f"{name} {version}" for name, version in library_versions().items())
    return ", ".join([*parts, *(entry for entry in versions if entry.startswith(shown))])
