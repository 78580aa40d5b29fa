"""Clauses: a policy's checks, spelt out to one rule on one metric, slice and reference each."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from robustgate.errors import RobustgateError, suggest
from robustgate.gates.classes import changed_classes
from robustgate.gates.policy import MARGINS, Check, Policy, Reference, Rule, Waiver
from robustgate.gates.slices import Slice, cut_slices
from robustgate.gates.unlabelled import Labels, likely_classes
from robustgate.results.metrics import lower_is_better
from robustgate.results.results import Results

ClassChange = Literal["added_class", "dropped_class"]
CLEAN_TOP1 = "clean/top1"
CLASS_TOLERANCE = 0.10  # by default

# Up to this many observations, the exact bound is about as tight as the normal one, or tighter.
_SMALL_SLICE = 100


@dataclass(frozen=True, eq=False)
class Clause:
    metric: str
    slice: Slice | None
    rule: Rule | ClassChange
    limit: float
    against: Reference
    strict: bool  # whether it blocks when inconclusive; for a class that changed, at all
    waiver: Waiver | None
    tolerance: float | None = None  # where the policy gives one beside the margin
    is_exact: bool = False  # a small slice of answers that are right or wrong
    among: int = 1  # what the policy's rate of false regressions is divided by
    is_calibrated: bool = False

    @property
    def is_margin(self) -> bool:
        return self.rule in MARGINS

    @property
    def is_threshold(self) -> bool:
        return self.rule in ("min", "max")

    @property
    def tolerated(self) -> float:
        return self.limit if self.tolerance is None else self.tolerance

    @property
    def tolerated_if_never_predicted(self) -> float:
        """`calibrate` refuses a model that has lost a class, so its tolerance allows for none."""
        return min(self.tolerated, CLASS_TOLERANCE) if self.is_calibrated else self.tolerated

    @property
    def sign(self) -> int:
        """Turns a change so that what the clause guards against is negative."""
        rises = self.rule == "max_rise" or (
            self.rule == "tolerance" and lower_is_better(self.metric)
        )
        return -1 if rises else 1

    @property
    def recall_of(self) -> str | None:
        """The class, if the clause guards one class's clean accuracy."""
        guards = self.metric == CLEAN_TOP1 and self.rule in ("max_drop", "tolerance")
        return self.slice.of_class if guards and self.slice else None


def spell_out(
    policy: Policy,
    origin: str,
    candidate: Results,
    references: Mapping[Reference, Results],
    labels: Labels,
) -> list[Clause]:
    """No answer is read, unless the photos have no labels to slice them by class with."""
    fingerprint = candidate.provenance.model.fingerprint
    waivers = [w for w in policy.waivers if w.fingerprint == fingerprint and not w.expired]
    clauses, names = [], []
    for clause, pattern in (
        *_of_checks(policy, origin, candidate, references, labels),
        *_of_classes(policy, candidate, references),
    ):
        name = f"{clause.metric}[{clause.slice.name}]" if clause.slice else clause.metric
        own = [pattern, clause.metric, name] if pattern else [name]
        names += own
        found = next((waiver for waiver in waivers if waiver.check in own), None)
        clauses.append(replace(clause, waiver=found, is_calibrated=bool(policy.calibrated_on)))
    for waiver in waivers:
        if waiver.check not in names:
            raise RobustgateError(
                f"{origin}: waivers[{policy.waivers.index(waiver)}].check is '{waiver.check}', "
                f"which the policy does not check. {suggest(waiver.check, names)}"
            )
    return _with_error_rates(clauses, 1 - policy.confidence)


def _of_checks(
    policy: Policy,
    origin: str,
    candidate: Results,
    references: Mapping[Reference, Results],
    labels: Labels,
) -> Iterator[tuple[Clause, str]]:
    """Each with the metric as the policy has it."""
    # While the anchor is still the baseline, asking twice would only weaken each test.
    sides = [results.provenance for results in references.values()]
    has_own_anchor = any(not side.is_same_model(sides[0]) for side in sides)
    added = {role: changed_classes(candidate, side)[0] for role, side in references.items()}
    classes = likely_classes(references.get("baseline", candidate), labels)
    has_baseline = "baseline" in references
    for name, check in policy.expand(candidate.catalogue, origin, has_baseline=has_baseline):
        metric, place = candidate.catalogue[name], f"{origin}: checks[{policy.checks.index(check)}]"
        strict = (check.on_inconclusive or policy.on_inconclusive) == "block"
        pieces: Sequence[Slice | None] = [None]
        if check.slice:
            pieces = cut_slices(check.slice, metric, candidate, f"{place}.slice", classes)
        is_binary = metric.definition.is_accuracy and len(metric.conditions) == 1
        for piece in pieces:
            for rule, limit in check.rules.items():
                tolerance = check.tolerance if rule == check.main_margin else None
                is_small = piece is not None and piece.observations <= _SMALL_SLICE
                is_exact = is_binary and is_small and rule in ("max_drop", "tolerance")
                for against in _references(check, rule, has_own_anchor):
                    # A reference has no figure for a class that it lacks.
                    if not (
                        rule in MARGINS and piece and piece.only_class in added.get(against, {})
                    ):
                        terms = rule, limit, against, strict, None, tolerance, is_exact
                        yield Clause(name, piece, *terms), check.metric


def _of_classes(
    policy: Policy, candidate: Results, references: Mapping[Reference, Results]
) -> Iterator[tuple[Clause, None]]:
    if "baseline" not in references:
        return
    added, dropped = changed_classes(candidate, references["baseline"])
    changes: list[tuple[ClassChange, Mapping[str, Slice], bool]] = [
        ("added_class", added, policy.on_added_class == "block"),
        ("dropped_class", dropped, policy.on_dropped_class == "block"),
    ]
    for rule, classes, blocks in changes:
        for piece in classes.values():
            yield Clause(CLEAN_TOP1, piece, rule, 0, "baseline", blocks, None), None


def _references(check: Check, rule: Rule, has_own_anchor: bool) -> list[Reference]:
    if rule in MARGINS and check.against:
        return [check.against]
    return ["baseline", "anchor"] if rule in MARGINS and has_own_anchor else ["baseline"]


def _with_error_rates(clauses: list[Clause], error: float) -> list[Clause]:
    """Slices share half of the error rate, so that hundreds of them do not blunt the other checks.

    One that is too small ever to show a regression takes no share (Tarone, 1990).
    """
    whole = sum(clause.is_margin and not clause.slice for clause in clauses)
    least = sorted(least_p_value(c) for c in clauses if c.is_margin and c.slice)
    halves = 2 if whole and least else 1
    sliced = next(
        (k for k in range(1, len(least)) if least[k] > error / halves / k), max(len(least), 1)
    )
    return [replace(c, among=halves * (sliced if c.slice else max(whole, 1))) for c in clauses]


def least_p_value(clause: Clause) -> float:
    """That of losing every photo, under the tests for a small slice."""
    if not (clause.is_exact and clause.slice):
        return 0
    each = ((1 + clause.tolerated) / 2) ** 2
    if clause.recall_of:
        each = clause.tolerated_if_never_predicted
    return each**clause.slice.observations
