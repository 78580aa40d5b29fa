"""The order in which a run that stops early takes its looks.

Each check has its own fixed looks, so their order changes the cost, and never the error rates.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache

from robustgate.gates.clauses import Clause
from robustgate.gates.looks import Look, extents, spend
from robustgate.gates.verdict import Finding
from robustgate.results.metrics import Metric
from robustgate.results.results import Results
from robustgate.spec.conditions import CLEAN, Extent, FamilyPlan

# The likeliest regression may run three doublings ahead of the rest. A false lead then delays a
# true one by a bounded amount.
_HEAD_START = 8


@dataclass(frozen=True, eq=False)
class Track:
    """Clauses that share their photos, and so look at the same points."""

    name: str  # a family, or a data set's condition
    plan: FamilyPlan
    suite: Extent
    metrics: Mapping[Clause, Metric]

    def steps(self, *, beyond_suite: bool) -> list[Extent]:
        if not self.plan.divisible:
            return extents(self.suite, self.suite.per_image, self.suite.per_image)
        most = len(self.plan.conditions) if beyond_suite else self.suite.per_image
        return extents(self.suite, 1, most)

    def looks(self, clause: Clause) -> list[Look]:
        if self.plan.family == "dataset" and not self.metrics[clause].definition.per_photo:
            return spend([self.suite], self.suite)  # these mean something else on fewer photos
        # More than the suite is spent only on a check that would otherwise block.
        blocking = clause.is_margin and clause.strict and clause.waiver is None
        return spend(self.steps(beyond_suite=blocking), self.suite)

    def conditions(self, clauses: Iterable[Clause]) -> set[str]:
        if self.name == "attack":  # masking shows in one attack's lead over another
            return {c.name for c in self.plan.conditions + self.plan.stand_ins + self.plan.skipped}
        return {c.name for clause in clauses for c in self.metrics[clause].conditions}

    def reads_clean(self, clauses: Iterable[Clause]) -> bool:
        return self.name == "attack" or any(self.metrics[c].definition.reads_clean for c in clauses)


def tracks_of(clauses: Iterable[Clause], outline: Results) -> Iterator[Track]:
    provenance = outline.provenance
    plans: dict[str, FamilyPlan] = {plan.family: plan for plan in provenance.families}
    groups: defaultdict[str, dict[Clause, Metric]] = defaultdict(dict)
    for clause in clauses:
        metric = outline.catalogue[clause.metric]
        first = metric.conditions[0]
        groups[first.name if first.family == "dataset" else first.family][clause] = metric
    for name, metrics in groups.items():
        first = next(iter(metrics.values())).conditions[0]
        plan = plans[first.family]
        images = provenance.photos_of(first).images
        suite = Extent(images=min(images, plan.images or images), per_image=plan.turns)
        yield Track(name, plan, suite, metrics)


def schedule(
    tracks: Sequence[Track],
    undecided: Callable[[Track], Mapping[Clause, Finding]],
    passes: Callable[[set[str], Extent], int],
) -> Iterator[tuple[Track, Extent]]:
    """The cheapest look next, and all that the suite asks for before anything beyond it."""

    @cache
    def price(track: Track, step: Extent) -> int:
        return passes(track.conditions(undecided(track)), step)

    clean = next((track for track in tracks if track.name == CLEAN.name), None)
    within = {track: track.steps(beyond_suite=False) for track in tracks}
    beyond = {track: track.steps(beyond_suite=True)[len(within[track]) :] for track in tracks}
    for phase in (within, beyond):
        waiting = {track: deque(steps) for track, steps in phase.items()}
        while upcoming := {t: steps[0] for t, steps in waiting.items() if steps and undecided(t)}:
            prices: dict[Track, float] = {t: price(t, step) for t, step in upcoming.items()}
            leads = {t: n for t in upcoming if (n := _to_regress(undecided(t).values()))}
            if leads:
                likeliest = min(leads, key=lambda t: leads[t] * prices[t] / upcoming[t].images)
                prices[likeliest] /= _HEAD_START
            track = min(prices, key=lambda t: (prices[t], t is not clean))
            # Other families extend the clean photos, which must not carry them past a look.
            behind = clean in upcoming and upcoming[clean].images < upcoming[track].images
            if clean and behind and track.reads_clean(undecided(track)):
                track = clean
            yield track, waiting[track].popleft()


def _to_regress(findings: Iterable[Finding]) -> int | None:
    """The fewest photos that would show a regression, if the differences held."""
    return min(
        (f.images_needed for f in findings if f.images_needed and _past_margin(f)), default=None
    )


def _past_margin(finding: Finding) -> bool:
    if finding.waiver or finding.candidate is None or finding.baseline is None:
        return False
    rise = finding.candidate - finding.baseline
    harm = {"max_drop": -rise, "max_rise": rise, "max_negative_flips": finding.negative_flips}
    return (harm.get(finding.rule) or 0) > finding.limit
