"""The whole sequential test on simulated models: how often it is wrong, and what it costs.

The policy, the samples, the tests and the choice of steps are the product's own. Only the answers
are made up. Prints tables of `docs/statistics.md`, and exits with 1 if a promise there is broken.
"""

import math
import os
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from functools import cache
from itertools import cycle
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow.parquet as pq

from robustgate.evaluation.shards import cost
from robustgate.evaluation.suites import plan_suite
from robustgate.gates.clauses import Clause, spell_out
from robustgate.gates.default_policies import PULL_REQUEST, Photos, default_checks
from robustgate.gates.evidence import Evidence
from robustgate.gates.judge import Judge
from robustgate.gates.policy import Check, Policy
from robustgate.gates.sequential import SequentialTest, Steps
from robustgate.project.measuring import in_parts
from robustgate.results.metrics import matching
from robustgate.results.outcomes import Outcomes, Scores
from robustgate.results.provenance import DataSummary, Provenance
from robustgate.results.results import Results
from robustgate.results.sampling import Sample
from robustgate.results.table import to_table
from robustgate.spec.conditions import CLEAN, Condition, Extent
from robustgate.spec.models import ModelInfo

RUNS = int(os.environ.get("RUNS", 100))  # and five times as many for a policy of one check
SIZES = (100, 1000, 5000)
# How often a photo's answers differ as they do under its family's other conditions. The
# corruptions' is that of ResNet-18 and ResNet-50; decoders and resizers seldom change an answer.
ALIKE = {"clean": 1, "corruption": 0.3, "perturbation": 0.3, "system": 0.9, "attack": 0.5}
ATTACK_PASSES = 2  # for a photo at one budget, as counted for ResNet-18
FIXTURE = Path(__file__).parent.parent / "tests/fixtures/format-1/candidate/provenance.json"

broken: list[str] = []


@dataclass(frozen=True)
class Scenario:
    photos: int = 1000
    classes: int = 10
    disagreement: float = 0.07  # the share of answers on which just one of the models is right
    # By the start of a condition's name, or by `class N` for clean photos.
    losses: Mapping[str, float] = field(default_factory=dict)
    only: str | None = None  # the policy keeps just this check
    one_threshold: bool = False  # every tolerance is raised to its margin
    is_int8: bool = False  # the corruptions' answers are resampled from real ones

    def checks(self) -> list[Check]:
        by_class = dict.fromkeys(map(str, range(self.classes)), self.photos // self.classes)
        checks = default_checks(PULL_REQUEST, Photos(self.photos, by_class))
        checks = [c for c in checks if self.only in (None, "classes" if c.slice else c.metric)]
        if self.one_threshold:
            return [check.model_copy(update={"tolerance": None}) for check in checks]
        return checks


class Run(NamedTuple):
    outcome: str
    passes: int
    named: tuple[str, ...]  # the metrics that regressed


class Simulation(Evidence):
    """Evidence, and a `Measurer` of it, for which every answer is drawn beforehand."""

    def __init__(self, scenario: Scenario, number: int) -> None:
        self._scenario, self._rng = scenario, np.random.default_rng(number)
        sides = sides_of(scenario.photos, scenario.classes, seed=number // 50)
        self._labels_of = np.arange(scenario.photos) % scenario.classes
        self._shared = {family: self._rng.random(scenario.photos) for family in ALIKE}
        self._shared["system"] = self._shared["clean"]
        self._resampled = self._rng.integers(200, size=scenario.photos)
        self._drawn: dict[str, Scores] = {}
        self._measured: dict[str, np.ndarray] = {}
        self._extents: dict[str, Extent] = {}
        self.passes = 0
        answered = [self._with_clean_answers(side, at) for at, side in enumerate(sides)]
        super().__init__(
            answered[0], {"baseline": answered[1]}, {}, sides[0].samples, self._extents
        )
        self._judge = Judge(self, 0.95)

    def by_condition(self, side: Results, clause: Clause) -> Scores:
        metric, at = self.metric(clause), 0 if side is self.candidate else 1
        scores = np.stack([self._right(condition)[at] for condition in metric.conditions])
        if metric.definition.needs_all:  # attacks: one answer for each budget
            levels = {condition.level: row for row, condition in enumerate(metric.conditions)}
            return np.asarray(scores[list(levels.values())].mean(axis=0, keepdims=True))
        return 1 - scores if metric.definition.lower_is_better else scores

    def judge(self) -> Judge:
        return self._judge

    def cost(self, sample: Sample, depth: int) -> float:
        return 2 * cost(sample.conditions[:1]) * int((sample.turns[:, 0] < depth).sum())

    def most_passes(self, steps: Steps) -> int:
        raise NotImplementedError("no scenario has a budget")

    def measure(self, steps: Steps) -> None:
        for sample, extent in steps.items():
            photos = self.columns(sample)[: extent.images]
            for condition, turns in zip(sample.conditions, sample.turns, strict=True):
                done = self._measured.setdefault(
                    condition.name, np.zeros(len(self._labels_of), bool)
                )
                wanted = photos[turns[: extent.images] < extent.per_image]
                each = ATTACK_PASSES if condition.family == "attack" else cost([condition])
                self.passes += 2 * each * int(np.count_nonzero(~done[wanted]))
                done[wanted] = True
            self._extents[sample.name] = extent

    def _right(self, condition: Condition) -> Scores:
        """The candidate's answers and the baseline's: 1 for right, or for steady."""
        name = f"attack/{condition.level}" if condition.family == "attack" else condition.name
        if name not in self._drawn:
            steps = 3 if condition.family == "perturbation" else 1  # in a part of a sequence
            self._drawn[name] = np.mean([self._draw(condition) for _ in range(steps)], axis=0)
        return self._drawn[name]

    def _draw(self, condition: Condition) -> Scores:
        scenario, rng = self._scenario, self._rng
        if scenario.is_int8 and condition.family in ("clean", "corruption"):
            return real_answers()[condition.name][:, self._resampled]
        loss = np.zeros(scenario.photos)
        for start, size in scenario.losses.items():
            if condition.name.startswith(start):
                loss += size
            elif condition == CLEAN and start.startswith("class "):
                loss[self._labels_of == int(start.split()[1])] += size
        disagreement = np.maximum(scenario.disagreement, loss)
        alike = rng.random(scenario.photos) < ALIKE[condition.family]
        luck = np.where(alike, self._shared[condition.family], rng.random(scenario.photos))
        lost, differs = luck < (disagreement + loss) / 2, luck < disagreement
        both = ~differs & (luck < 0.9)
        return np.stack([both | (differs & ~lost), both | lost]).astype(np.float64)

    def _with_clean_answers(self, side: Results, at: int) -> Results:
        """For the test of a class that is never predicted. No noise draws its answer either."""
        labels, classes = self._labels_of.astype(np.int32), self._scenario.classes
        wrong = (labels + self._rng.integers(1, classes, len(labels))) % classes
        blank = np.zeros(len(labels), np.int32)
        clean = side.outcomes.answers[CLEAN.name]._replace(
            photo=np.arange(len(labels), dtype=np.int32),
            frame=blank,
            label=labels,
            prediction=np.where(self._right(CLEAN)[at], labels, wrong),
        )
        results = Results(side.predictions, side.provenance)
        images = [path for path, _ in side.provenance.data.photos]
        vars(results).update(
            catalogue=side.catalogue,
            outcomes=Outcomes(images, side.outcomes.answers | {CLEAN.name: clean}),
        )
        return results


@cache
def sides_of(photos: int, classes: int, seed: int) -> tuple[Results, Results]:
    """A candidate's and a baseline's, without rows."""
    stored = Provenance.read(FIXTURE, "")
    listed = tuple((f"{at}.jpg", str(at % classes)) for at in range(photos))
    data = DataSummary(
        source="", sha256="", images=photos, available=photos, duplicates=(), photos=listed
    )
    plans = tuple(in_parts(plan_suite("pr"), Policy(checks=tuple(Scenario().checks()))))

    def side(name: str) -> Results:
        names = tuple(map(str, range(classes)))
        model: ModelInfo = stored.model.model_copy(update={"classes": names, "onnx_sha256": name})
        update = {"model": model, "data": data, "sets": {}, "families": plans, "seed": seed}
        return Results(to_table([]), stored.model_copy(update=update))

    return side("candidate"), side("baseline")


@cache
def real_answers() -> dict[str, Scores]:
    """By condition: whether the int8 copy and ResNet-18 were right on each of 200 photos."""
    path = Path(os.environ["ROBUSTGATE_TEST_DATA"], "reference/paired-outcomes.parquet")
    frame = pq.read_table(path).to_pandas().dropna().sort_values("path")
    return {
        (kind if kind == "clean" else f"corruption/{kind}/{severity}"): np.stack(
            [rows[model] == rows.label for model in ("resnet18_int8", "resnet18")]
        ).astype(np.float64)
        for (kind, severity), rows in frame.groupby(["corruption", "severity"])
    }


def run_once(scenario: Scenario, number: int) -> Run:
    simulation = Simulation(scenario, number)
    policy = Policy(checks=tuple(scenario.checks()))
    clauses = spell_out(policy, "", simulation.candidate, simulation.references, {})
    test = SequentialTest(simulation, clauses, budget=None)
    while test.advance():
        pass
    outcomes = {clause: simulation.judge().test(clause).outcome for clause in clauses}
    outcome = next(o for o in ("regressed", "inconclusive", "pass") if o in outcomes.values())
    return Run(
        outcome, simulation.passes, tuple(c.metric for c in clauses if outcomes[c] == "regressed")
    )


Simulate = Callable[..., list[Run]]  # takes scenarios, which share the runs


def share(runs: Sequence[Run], outcome: str) -> float:
    return Counter(run.outcome for run in runs)[outcome] / len(runs)


def error_rate(name: str, runs: Sequence[Run], outcome: str) -> str:
    if (rate := share(runs, outcome)) > 0.05 + 3 * math.sqrt(0.05 * 0.95 / len(runs)):
        broken.append(f"{name}: {rate:.1%} {outcome}")
    return f"{100 * rate:.1f}"


def costs(simulate: Simulate) -> Iterator[list[str]]:
    for name, scenario, outcome, most, promised in [
        ("Equal, and disagree on 7% of answers", Scenario(), "pass", 16_000, 0.9),
        ("Equal, and disagree on 23%", Scenario(disagreement=0.23), "pass", 40_000, 0.85),
        ("Equal, and never disagree", Scenario(disagreement=0), "pass", 8_000, 1),
        ("ResNet-18 in int8, resampled", Scenario(is_int8=True), "regressed", 8_000, 0.8),
    ]:
        runs = simulate(scenario)
        wanted = [run for run in runs if run.outcome == outcome and run.passes <= most]
        if outcome == "regressed":
            wanted = [run for run in wanted if matching("corruption/*/top1", run.named)]
        if len(wanted) < promised * len(runs):
            broken.append(f"{name}: {len(wanted) / len(runs):.1%} within {most:,} passes")
        passes = np.quantile([run.passes for run in runs], [0.5, 0.9])
        within = f"{len(wanted) / len(runs):.1%} within {most:,}"
        yield [
            name,
            f"{share(runs, outcome):.1%} {outcome}",
            *(f"{n:,.0f}" for n in passes),
            within,
        ]


def at_every_tolerance(photos: int, disagreement: float) -> Scenario:
    """A third of the corruptions and one class lose theirs, so that the means lose theirs too."""
    kinds = ("gaussian_noise", "defocus_blur", "snow", "fog", "contrast")
    losses = {"class 0": 0.1, "perturbation": 0.01, "system": 0.01, "attack": 0.03}
    losses |= {f"corruption/{kind}/": 0.03 for kind in kinds}
    return Scenario(photos, disagreement=disagreement, losses=losses)


def errors(simulate: Simulate) -> Iterator[list[str]]:
    def row(name: str, outcomes: list[str], make: Callable[[int, float], Scenario]) -> list[str]:
        by_size = (simulate(make(size, 0.07), make(size, 0.23)) for size in SIZES)
        rates = (" / ".join(error_rate(name, runs, own) for own in outcomes) for runs in by_size)
        return [name, " / ".join(outcomes), *rates]

    def at_margin(metric: str, start: str, one_threshold: bool) -> Callable[[int, float], Scenario]:
        def make(photos: int, disagreement: float) -> Scenario:
            (check,) = Scenario(photos, only=metric).checks()
            losses = {start: check.max_drop or check.max_rise or 0}
            return Scenario(photos, 10, disagreement, losses, metric, one_threshold)

        return make

    def small_classes(photos: int, disagreement: float) -> Scenario:
        return Scenario(photos, min(photos // 5, 100), disagreement, only="classes")

    def with_class_losses(photos: int, disagreement: float) -> Scenario:
        equal = small_classes(photos, disagreement)
        losses = {"clean": equal.checks()[0].tolerance or 0}
        return Scenario(photos, equal.classes, disagreement, losses, "classes")

    yield row("Every check loses its tolerance", ["regressed"], at_every_tolerance)
    yield row("Each of up to 100 classes does", ["regressed"], with_class_losses)
    # Alone, and with no tolerance below its margin, a check has the most chances to pass wrongly.
    for metric, start in [
        ("clean/top1", "clean"),
        ("corruption/top1", "corruption"),
        ("corruption/*/top1", "corruption/fog/"),
        ("perturbation/flip_rate", "perturbation"),
        ("system/top1", "system"),
        ("attack/worst/top1", "attack"),
    ]:
        yield row(f"`{metric}` loses its margin", ["pass"], at_margin(metric, start, False))
    without = at_margin("clean/top1", "clean", True)
    yield row("`clean/top1` does, and has no tolerance", ["pass", "regressed"], without)


def curve(simulate: Simulate) -> Iterator[list[str]]:
    for points in (3, 5, 6, 7, 9):
        runs = simulate(
            Scenario(losses={"corruption/fog/": points / 100}, only="corruption/*/top1")
        )
        bar = "\N{FULL BLOCK}" * round(20 * (1 - share(runs, "pass")))
        yield [str(points), f"{bar} {1 - share(runs, 'pass'):.0%}".strip()]


def main(wanted: Sequence[str]) -> None:
    if "ROBUSTGATE_TEST_DATA" not in os.environ:
        sys.exit(
            "Set ROBUSTGATE_TEST_DATA to the folder that has reference/paired-outcomes.parquet."
        )
    tables = {
        costs: ["The models", "Verdict", "Median passes", "90th percentile", "Promise"],
        curve: ["One corruption's true loss", "Blocked"],
        errors: ["Case", "Wrongly", *(f"{size:,} photos" for size in SIZES)],
    }
    with ProcessPoolExecutor() as pool:

        def simulate(*scenarios: Scenario) -> list[Run]:
            is_quick = scenarios[0].only in ("clean/top1", "attack/worst/top1")
            runs = range(RUNS * (5 if is_quick else 1))
            return list(pool.map(run_once, cycle(scenarios), runs, chunksize=10))

        for rows, header in tables.items():
            if not wanted or rows.__name__ in wanted:
                print(f"\n| {' | '.join(header)} |\n|{'---|' * len(header)}")
                for row in rows(simulate):
                    print(f"| {' | '.join(row)} |", flush=True)
    sys.exit("\n".join(broken) or 0)


if __name__ == "__main__":
    main(sys.argv[1:])
