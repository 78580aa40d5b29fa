"""Clauses: a policy's checks, spelt out to one rule on one metric, slice and reference each."""

from collections.abc import Mapping
from dataclasses import dataclass

from robustgate.errors import RobustgateError, suggest
from robustgate.gates.policy import MARGINS, Check, Policy, Reference, Rule, Waiver
from robustgate.gates.slices import Slice, cut_slices
from robustgate.results.results import Results


@dataclass(frozen=True, eq=False)
class Clause:
    metric: str
    slice: Slice | None
    rule: Rule
    limit: float
    against: Reference
    strict: bool  # whether it blocks when inconclusive
    waiver: Waiver | None

    @property
    def is_margin(self) -> bool:
        return self.rule in MARGINS


def spell_out(
    policy: Policy, origin: str, candidate: Results, references: Mapping[Reference, Results]
) -> list[Clause]:
    """Only the photos, labels, conditions and provenance are read, never the answers."""
    fingerprint = candidate.provenance.model.fingerprint
    waivers = [w for w in policy.waivers if w.fingerprint == fingerprint and not w.expired]
    # While the anchor is still the baseline, asking twice would only weaken each test.
    sides = [results.provenance for results in references.values()]
    has_own_anchor = any(not side.is_same_model(sides[0]) for side in sides)
    clauses, names = [], []
    expanded = policy.expand(candidate.catalogue, origin, has_baseline="baseline" in references)
    for metric, check in expanded:
        place = f"{origin}: checks[{policy.checks.index(check)}].slice"
        strict = (check.on_inconclusive or policy.on_inconclusive) == "block"
        pieces: list[Slice | None] = [None]
        if check.slice:
            pieces = [*cut_slices(check.slice, candidate.catalogue[metric], candidate, place)]
        for piece in pieces:
            own = [check.metric, metric, f"{metric}[{piece.name}]" if piece else metric]
            names += own
            waiver = next((waiver for waiver in waivers if waiver.check in own), None)
            clauses += [
                Clause(metric, piece, rule, limit, against, strict, waiver)
                for rule, limit in check.rules.items()
                for against in _references(check, rule, has_own_anchor)
            ]
    for waiver in waivers:
        if waiver.check not in names:
            raise RobustgateError(
                f"{origin}: waivers[{policy.waivers.index(waiver)}].check is '{waiver.check}', "
                f"which the policy does not check. {suggest(waiver.check, names)}"
            )
    return clauses


def _references(check: Check, rule: Rule, has_own_anchor: bool) -> list[Reference]:
    if rule in MARGINS and check.against:
        return [check.against]
    return ["baseline", "anchor"] if rule in MARGINS and has_own_anchor else ["baseline"]
