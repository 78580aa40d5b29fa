"""From a clause and the models' results to a finding."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from robustgate.errors import RobustgateError
from robustgate.gates.clauses import Clause
from robustgate.gates.policy import Reference
from robustgate.gates.slices import Slice
from robustgate.gates.statistics import Outcome, PairedTest, bootstrap_test, paired_test
from robustgate.gates.verdict import Finding
from robustgate.results.aggregates import Aggregate
from robustgate.results.masking import masking_findings
from robustgate.results.metrics import Reading, ceiling
from robustgate.results.outcomes import Integers, Outcomes, Scores
from robustgate.results.results import Results
from robustgate.spec.conditions import CLEAN

# Bounds are stored to this many digits, so that another machine's rounding gives the same verdict.
_DIGITS = 9


@dataclass(frozen=True)
class Judge:
    candidate: Results
    references: Mapping[Reference, Results]
    margins: int  # how many clauses could declare a regression
    _kept: dict[tuple[int, str, str], Scores] = field(default_factory=dict)

    def finding(self, clause: Clause, confidence: float) -> Finding:
        ours, reference = self._require(self.candidate, clause), self.references.get(clause.against)
        theirs = test = flips = None
        if reference is not None:
            theirs = (self._require if clause.is_margin else self.reading)(reference, clause)
            if theirs.photos and self.candidate.catalogue[clause.metric].definition.is_accuracy:
                flips = self._flips(clause)
            if clause.is_margin and clause.against not in self._unchanged:
                test = self._test(clause, reference, confidence)
        baseline = theirs.value if theirs and theirs.photos else None
        photos = min(ours.photos, theirs.photos) if theirs and test else ours.photos
        met = {"min": ours.value >= clause.limit, "max": ours.value <= clause.limit}
        outcome: Outcome = "pass" if met.get(clause.rule, True) else "regressed"
        moot = _moot(clause, baseline)
        if test and test.outcome != "pass" and self.has_false_reference(clause):
            test, moot = None, f"the {clause.against} masks its gradients, so its figure is false"
        needed, capped_by = self._needed(clause, test, photos)
        return settled(
            clause,
            test.outcome if test else outcome,
            images=photos,
            candidate=ours.value,
            baseline=baseline,
            negative_flips=None if flips is None else Reading.of(flips).value,
            lower=round(test.lower, _DIGITS) if test else None,
            upper=round(test.upper, _DIGITS) if test else None,
            images_needed=needed,
            capped_by=capped_by,
            moot=moot,
        )

    def reading(self, side: Results, clause: Clause) -> Reading:
        if (metric := side.catalogue.get(clause.metric)) is None:
            return Reading(math.nan, 0)
        if metric.definition.per_photo:
            return Reading.of(self._scores(side, clause))
        return metric.read(self._outcomes(side, clause))

    def has_false_reference(self, clause: Clause) -> bool:
        """Masking flatters a model under attacks that use its gradients, but not under others."""
        conditions = self.candidate.catalogue[clause.metric].conditions
        white_box = any(c.family == "attack" and not c.black_box for c in conditions)
        return clause.is_margin and white_box and clause.against in self._masked

    @cached_property
    def _masked(self) -> set[Reference]:
        return {role for role, side in self.references.items() if masking_findings(side)}

    def can_read(self, clause: Clause) -> bool:
        sides = [self.candidate, *([self.references[clause.against]] if clause.is_margin else [])]
        return all(self.reading(side, clause).photos for side in sides)

    def _require(self, side: Results, clause: Clause) -> Reading:
        if not (reading := self.reading(side, clause)).photos:
            raise not_measured(side, clause)
        return reading

    @cached_property
    def _unchanged(self) -> set[Reference]:
        """Kept, since a fingerprint hashes every class's name."""
        ours, references = self.candidate.provenance, self.references.items()
        return {role for role, side in references if ours.is_same_model(side.provenance)}

    def _test(self, clause: Clause, reference: Results, confidence: float) -> PairedTest:
        """The tests take drops in [0, 1], so a rise is turned over and a distance is scaled."""
        scale, sides = ceiling(clause.metric), (self.candidate, reference)
        rules = {"max_drop": clause.limit / scale, "confidence": confidence}
        metric = self.candidate.catalogue[clause.metric]
        sign = 1 if clause.rule == "max_drop" else -1
        if clause.rule == "max_negative_flips":
            flips = _measured(self._flips(clause))
            test = paired_test(np.zeros_like(flips), flips, **rules, checks=self.margins)
            test = replace(test, upper=min(test.upper, 0))  # a share cannot be negative
        elif metric.definition.per_photo:
            scores = [_measured(self._scores(side, clause)) / scale for side in sides][::sign]
            test = paired_test(*scores, **rules, checks=self.margins)
        else:
            outcomes = [self._outcomes(side, clause) for side in sides]
            pair: list[Aggregate] = [metric.of(side) for side in outcomes]
            test = bootstrap_test(
                lambda weights: (
                    sign / scale * (pair[0].weighted(weights) - pair[1].weighted(weights))
                ),
                len(outcomes[0].images),
                min(aggregate.photos for aggregate in pair),
                **rules,
                checks=self.margins,
            )
        lower, upper = sorted(sign * scale * bound + 0.0 for bound in (test.lower, test.upper))
        return replace(test, difference=sign * scale * test.difference, lower=lower, upper=upper)

    def _needed(
        self, clause: Clause, test: PairedTest | None, photos: int
    ) -> tuple[int | None, str | None]:
        """The `images` that would settle it, and the suite's setting if that stands in the way.

        Under rotation or a slice only some photos count, so more are needed than the test says.
        """
        if not (test and test.images_needed):
            return None, None
        provenance = self.candidate.provenance
        metric = self.candidate.catalogue[clause.metric]
        first = metric.conditions[0]
        (plan,) = (plan for plan in provenance.families if plan.family == first.family)
        if metric.definition.needs_all and photos <= plan.complete < provenance.data.images:
            return test.images_needed, f"{plan.family}.complete"
        cap = plan.images or math.inf
        needed = math.ceil(
            test.images_needed * min(provenance.photos_of(first).images, cap) / photos
        )
        return needed, f"{plan.family}.images" if needed > cap else None

    def _scores(self, side: Results, clause: Clause) -> Scores:
        if (key := (id(side), clause.metric, "")) not in self._kept:
            self._kept[key] = side.scores(clause.metric)
        return self._kept[key][self._photos(clause)]

    def _flips(self, clause: Clause) -> Scores:
        reference = self.references[clause.against]
        if (key := (id(reference), clause.metric, "flips")) not in self._kept:
            metric = self.candidate.catalogue[clause.metric]
            self._kept[key] = metric.negative_flips(self.candidate.outcomes, reference.outcomes)
        return self._kept[key][self._photos(clause)]

    def _outcomes(self, side: Results, clause: Clause) -> Outcomes:
        if clause.slice is None:
            return side.outcomes
        conditions = (CLEAN, *side.catalogue[clause.metric].conditions)
        photos = np.sort(self._indices(clause.slice))
        return side.outcomes.only(photos, (condition.name for condition in conditions))

    def _photos(self, clause: Clause) -> slice | Integers:
        return self._indices(clause.slice) if clause.slice else slice(None)

    def _indices(self, piece: Slice) -> Integers:
        return np.array([self._index[i] for i in piece.images if i in self._index], np.int32)

    @cached_property
    def _index(self) -> dict[str, int]:
        return {image: index for index, image in enumerate(self.candidate.outcomes.images)}


def settled(clause: Clause, outcome: Outcome, /, **figures: object) -> Finding:
    """A clause's finding. Without figures, it is one that was not measured."""
    adverse = outcome == "regressed" or (outcome == "inconclusive" and clause.strict)
    return Finding.model_validate(
        {"images": 0, "candidate": None}
        | figures
        | {
            "metric": clause.metric,
            "slice": clause.slice and clause.slice.name,
            "rule": clause.rule,
            "limit": clause.limit,
            "against": clause.against,
            "outcome": outcome,
            "blocks": adverse and clause.waiver is None,
            "waiver": clause.waiver if adverse else None,
        }
    )


def not_measured(results: Results, clause: Clause) -> RobustgateError:
    provenance, metric = results.provenance, clause.metric
    why = "No photo got all that it needs. Use more photos, or a suite that gives each more."
    if metric.startswith("attack/") and any(plan.skipped for plan in provenance.families):
        why = (
            "A bare ONNX file has no gradients, so it gets only Square and transfer. Check one "
            "of those, or evaluate the torch model."
        )
    elif metric.endswith(("/ar", "/wcar", "/fool_rate")):
        why = "None of the attacked photos was right before the attack. Check top1 instead."
    name = f"{metric} on {clause.slice.name}" if clause.slice else metric
    return RobustgateError(
        f"{name} is not measured for {provenance.model.title}, so its check cannot pass. {why}"
    )


def _measured(scores: Scores) -> Scores:
    return scores[~np.isnan(scores)]


def _moot(clause: Clause, baseline: float | None) -> str | None:
    """Why, against this baseline, no worse model could fail the clause."""
    if baseline is None or not clause.is_margin:
        return None
    if clause.rule == "max_rise":
        no_room = baseline + clause.limit >= ceiling(clause.metric)
        return f"the {clause.against} leaves no room to rise so far" if no_room else None
    return f"the {clause.against} is already below the margin" if baseline <= clause.limit else None
