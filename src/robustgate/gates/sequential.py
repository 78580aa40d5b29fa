"""The sequential test: measure a little for every check, and more only where there is doubt.

This decides only how far each sample is measured. A check's bounds hold wherever its sample stops,
so nothing here can change the error rates, only what a verdict costs. It reads no clock and no
cache, so the same inputs always give the same steps.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Protocol

from robustgate.gates.clauses import Clause
from robustgate.gates.judge import Judge
from robustgate.gates.statistics import PairedTest, summary_test
from robustgate.results.sampling import Sample
from robustgate.spec.conditions import Extent

Steps = Mapping[Sample, Extent]

_STEP = 25  # photos. A run that stops at round numbers finds more of its rows in the cache.
# Every check may have spent so many passes. When none can go on within that, it grows.
_FIRST_ALLOWANCE, _GROWTH = 60, 1.4
_MOST_CHECKS_PER_SAMPLE = 12  # that add their allowances together
# The few likeliest regressions may spend this many allowances, so a false lead delays a true one by
# a bounded amount.
_SUSPECTS, _HEAD_START = 3, 32
_PASSES_TO_NAME_A_NOISE = 1000  # once a mean has regressed
# How many classes may look lost by luck. A false lead costs the rest of the clean photos.
_LUCK_OF_A_SUSPECT, _LUCK_OF_A_CAUSE = 0.1, 3


class Measurer(Protocol):
    """The models, as the sequential test sees them. Passes are those of all models together."""

    @property
    def passes(self) -> int:
        """Counted so far."""

    def judge(self) -> Judge:
        """On all that has been measured."""

    def cost(self, sample: Sample, depth: int) -> float:
        """Roughly, for one photo."""

    def most_passes(self, steps: Steps) -> int:
        """What `measure` can add at most."""

    def measure(self, steps: Steps) -> None: ...


class SequentialTest:
    def __init__(self, measurer: Measurer, clauses: Sequence[Clause], budget: int | None) -> None:
        self._measurer, self._budget = measurer, math.inf if budget is None else budget
        self._judge = measurer.judge()
        self._tests = {clause: self._judge.test(clause) for clause in clauses}
        self._clauses = self._by_sample(clauses)
        self._inner = {sample: self._within(sample) for sample in self._clauses}
        self._weights = {
            sample: min(sum(len(self._clauses[own]) for own in inner), _MOST_CHECKS_PER_SAMPLE)
            for sample, inner in self._inner.items()
        }
        self._allowance: float = _FIRST_ALLOWANCE
        self._too_dear: set[Sample] = set()
        self._regressed_at: int | None = None

    def advance(self) -> bool:
        """Take one round of steps. False once there is nothing more to take."""
        while wanted := self._wanted():
            if steps := within_budget(self._measurer, wanted, self._budget, self._judge):
                self._measurer.measure(steps)
                self._judge = self._measurer.judge()
                stepped = (clause for sample in steps for clause in self._clauses[sample])
                self._tests |= {clause: self._judge.test(clause) for clause in stepped}
                return True
            self._too_dear |= wanted.keys()
        return False

    @property
    def open_checks(self) -> int:
        return len(self._open())

    @property
    def ran_out(self) -> bool:
        """Whether the budget kept it from a step that could have changed the verdict."""
        too_dear = any(self._sample(clause) in self._too_dear for clause in self._open())
        return too_dear and not self._has_regressed()

    def passes_left(self) -> int:
        """An estimate, if every open check goes on until it is decided."""
        left = []
        for sample, clauses in self._by_sample(self._open()).items():
            now, goal = self._extent(sample), self._goal(sample, clauses, power=1.5)
            before = now.images * self._measurer.cost(sample, now.per_image)
            left.append(goal.images * self._measurer.cost(sample, goal.per_image) - before)
        return round(sum(left))

    def _wanted(self) -> Steps:
        """The next round, the most urgent step first."""
        clauses = [c for c in self._open() if self._sample(c) not in self._too_dear]
        if self._has_regressed():
            return self._steps(self._to_name_the_cause(clauses), math.inf)
        suspects = self._suspects(clauses)[:_SUSPECTS]
        while clauses:
            steps = self._steps(suspects, _HEAD_START) or self._steps(clauses)
            if steps:
                along = self._along_with(steps, clauses)
                return {**steps, **{s: extent for s, extent in along.items() if s not in steps}}
            self._allowance *= _GROWTH
        return {}

    def _has_regressed(self) -> bool:
        return any(t.outcome == "regressed" and not c.waiver for c, t in self._tests.items())

    def _open(self) -> list[Clause]:
        """Those that are undecided, and that more passes could decide."""
        undecided = (c for c, test in self._tests.items() if test.outcome == "inconclusive")
        evidence = self._judge.evidence
        return [c for c in undecided if not evidence.is_complete(c) or self._is_worth_more(c)]

    def _suspects(self, clauses: Iterable[Clause]) -> list[Clause]:
        """Those whose loss so far is clearly beyond the tolerance, the likeliest first."""
        scores = {}
        for clause in clauses:
            test, terms = self._tests[clause], self._judge.terms(clause)
            if clause.slice and self._looks_lost(clause, _LUCK_OF_A_SUSPECT):
                scores[clause] = math.inf
            elif clause.is_exact:
                continue
            elif test.images and -test.difference > (terms.margin + 3 * terms.tolerance) / 4:
                error = math.sqrt((test.variance + 1 / test.images) / test.images)
                scores[clause] = (-test.difference - terms.tolerance) / error
        likely = (clause for clause, score in scores.items() if score > 0 and not clause.waiver)
        return sorted(likely, key=scores.__getitem__, reverse=True)

    def _looks_lost(self, clause: Clause, luck: float) -> bool:
        """A small class has few of the first photos, but the models' other answers tell of it."""
        is_missing = self._judge.luck_if_never_predicted(clause) <= luck
        return is_missing or _has_collapsed(self._tests[clause])

    def _to_name_the_cause(self, clauses: Sequence[Clause]) -> list[Clause]:
        """A mean often regresses before the class or the noise that pulled it down."""
        regressed = [clause for clause, test in self._tests.items() if test.outcome == "regressed"]
        if any(clause.slice for clause in regressed):
            return []
        if collapsed := [c for c in clauses if c.slice and self._looks_lost(c, _LUCK_OF_A_CAUSE)]:
            return collapsed
        self._regressed_at = self._regressed_at or self._measurer.passes
        means = {clause.metric.split("/")[0] for clause in regressed if _is_a_mean(clause)}
        if self._measurer.passes - self._regressed_at > _PASSES_TO_NAME_A_NOISE:
            return []
        parts = [c for c in clauses if not _is_a_mean(c) and c.metric.split("/")[0] in means]
        return self._suspects(parts)[:1] if all(map(_is_a_mean, regressed)) else []

    def _steps(self, clauses: Iterable[Clause], allowances: float | None = None) -> Steps:
        """By default, a sample has an allowance for each check that reads its cells."""
        steps = {}
        for sample, own in self._by_sample(clauses).items():
            now, goal = self._extent(sample), self._goal(sample, own, power=1)
            cost = self._measurer.cost(sample, goal.per_image)
            allowed = self._allowance * (allowances or self._weights[sample])
            affordable = min(allowed / cost, len(sample.photos))
            if not sample.is_complete(now):
                photos = min(goal.images, max(2 * now.images, _STEP), affordable)
                fewest = max(now.images * 1.1, now.images + 1)
                rounded = _STEP * max(int(photos) // _STEP, math.ceil(fewest / _STEP))
                if min(rounded, len(sample.photos)) <= affordable:
                    steps[sample] = sample.first(rounded)
            elif goal.images <= affordable:
                steps[sample] = goal
        return steps

    def _along_with(self, steps: Steps, clauses: Iterable[Clause]) -> Steps:
        """A step for a mean measures cells of each noise in it, which their own checks can read."""
        along = {}
        for sample in self._by_sample(clauses):
            takes_a_few = sample.turns.any() or len(sample.conditions) == 1
            for outer, extent in steps.items():
                if takes_a_few and sample in self._inner[outer] and len(outer.depths) > 1:
                    cells = extent.images * extent.per_image * len(sample.conditions)
                    # One photo may have got the same noise twice.
                    photos = int(0.85 * cells / len(outer.conditions) / sample.depths[0])
                    photos = min(photos // _STEP * _STEP, extent.images)
                    if photos > self._extent(sample).images:
                        along[sample] = sample.first(photos)
        return along

    def _goal(self, sample: Sample, clauses: Iterable[Clause], power: float) -> Extent:
        """Where these clauses may be decided, if bounds narrow as the photos to the 1 / `power`."""
        now = self._extent(sample)
        if sample.is_complete(now):
            deeper = next(depth for depth in sample.depths if depth > now.per_image)
            return Extent(images=now.images, per_image=deeper)
        photos = max(self._photos_needed(clause, now, power) for clause in clauses)
        return sample.first(math.ceil(min(max(photos, now.images + 1), len(sample.photos))))

    def _photos_needed(self, clause: Clause, now: Extent, power: float) -> float:
        test, terms = self._tests[clause], self._judge.terms(clause)
        if not (clause.is_margin and self._judge.look(clause).anytime):
            return math.inf
        if not test.images:
            return max(6 / max(terms.margin, 1e-3), 2 * now.images)
        widths = test.difference - test.lower, test.upper - test.difference
        gaps = test.difference + terms.margin, -test.difference - terms.tolerance
        ratios = [width / gap for width, gap in zip(widths, gaps, strict=True) if gap > 0]
        return float(now.images * min(ratios, default=math.inf) ** power)

    def _is_worth_more(self, clause: Clause) -> bool:
        """The photos have run out. More conditions on each help only as far as those differ."""
        sample, test = self._sample(clause), self._tests[clause]
        depth, deepest = self._extent(sample).per_image, sample.depths[-1]
        if depth >= deepest or not clause.strict or clause.waiver or not test.images:
            return False
        least = test.variance * depth / deepest
        if depth > 1 and self._judge.evidence.metric(clause).definition.per_photo:
            # The variance is a + b / depth, of which two points are known.
            of_one = float(self._judge.differences(clause, depth=1)[0].var())
            within = max(of_one - test.variance, 0) / (1 - 1 / depth)
            least = max(least, test.variance - within * (1 / depth - 1 / deepest))
        terms = self._judge.terms(clause).share(self._judge.look(clause, deepest).fixed)
        shift = math.sqrt((test.variance - least) / test.images)  # how far the mean may yet move
        means = test.difference - shift, test.difference + shift
        return any(
            summary_test(test.images, m, least, terms).outcome != "inconclusive" for m in means
        )

    def _within(self, sample: Sample) -> set[Sample]:
        """Those that have no other conditions than it has."""
        names = {condition.name for condition in sample.conditions}
        return {s for s in self._clauses if names.issuperset(c.name for c in s.conditions)}

    def _by_sample(self, clauses: Iterable[Clause]) -> dict[Sample, list[Clause]]:
        grouped = defaultdict(list)
        for clause in clauses:
            grouped[self._sample(clause)].append(clause)
        return grouped

    def _sample(self, clause: Clause) -> Sample:
        sample = self._judge.evidence.sample(clause)
        assert sample is not None
        return sample

    def _extent(self, sample: Sample) -> Extent:
        return self._judge.evidence.extent(sample)


def within_budget(measurer: Measurer, wanted: Steps, budget: float, judge: Judge) -> Steps:
    """As much of these steps as is sure to fit. One that does not is halved until it does."""
    if budget == math.inf:
        return wanted
    steps: dict[Sample, Extent] = {}
    for sample, extent in wanted.items():
        now = judge.evidence.extent(sample)
        more = extent.images - now.images
        while measurer.passes + measurer.most_passes(steps | {sample: extent}) > budget:
            if not (more := more // 2):
                break
            extent = sample.first(now.images + more)
        else:
            steps[sample] = extent
    return steps


def _has_collapsed(test: PairedTest) -> bool:
    """It has lost two fifths of its photos so far, and three at least."""
    return test.difference <= -0.4 and test.difference * test.images <= -3


def _is_a_mean(clause: Clause) -> bool:
    """Over a whole family."""
    return clause.metric.count("/") == 1
