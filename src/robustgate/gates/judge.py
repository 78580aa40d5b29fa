"""Deciding a clause on the evidence so far."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from robustgate.gates.classes import LostClasses
from robustgate.gates.clauses import Clause, least_p_value
from robustgate.gates.evidence import Evidence
from robustgate.gates.policy import Reference
from robustgate.gates.statistics import (
    ONLY_LOOK,
    Look,
    Outcome,
    PairedTest,
    Terms,
    bootstrap_test,
    look_at,
    mean_test,
    summary_test,
)
from robustgate.results.masking import masking_findings
from robustgate.results.metrics import ceiling
from robustgate.results.outcomes import Scores

UNTESTED = PairedTest("inconclusive", 0, -1, 1)


@dataclass(frozen=True)
class Judge:
    """Tests are on differences in [-1, 1] in which a loss is negative, whatever the metric."""

    evidence: Evidence
    confidence: float

    def test(self, clause: Clause) -> PairedTest:
        if clause.is_threshold:
            return replace(UNTESTED, outcome=self._threshold(clause))
        if not clause.is_margin:
            return replace(UNTESTED, outcome=self._class_change(clause))
        if clause.against in self.unchanged:
            return replace(UNTESTED, outcome="pass")
        test = self._margin(clause)
        if self._waits_for_all(clause) and not self.evidence.is_complete(clause):
            return replace(test, outcome="inconclusive")
        if test.outcome != "pass" and self.has_false_reference(clause):
            return replace(UNTESTED, outcome="pass")
        if test.outcome == "pass" and self.is_hidden_by_groups(clause):
            return replace(test, outcome="inconclusive")
        return test

    def is_hidden_by_groups(self, clause: Clause) -> bool:
        """Whether, photo by photo, the loss is shown to be beyond the clause's limit.

        A fixed camera can make a whole class one group, which proves no regression and weighs
        little in a mean. That is doubt, and no reason to pass.
        """
        evidence, terms = self.evidence, self.terms(clause)
        if not (evidence.has_groups(clause) and evidence.metric(clause).definition.per_photo):
            return False
        worst, _ = Judge(evidence.ungrouped, self.confidence).differences(clause)
        if not len(worst):
            return False
        terms, look = terms._replace(tolerance=terms.margin), self.look(clause)
        return mean_test(worst, terms, look, exact=clause.is_exact).outcome == "regressed"

    def terms(self, clause: Clause) -> Terms:
        scale, error = ceiling(clause.metric), 1 - self.confidence
        # A class shares its error rate with the test for one that is never predicted.
        among = clause.among * (2 if clause.recall_of else 1)
        return Terms(clause.limit / scale, clause.tolerated / scale, error, error / among)

    def look(self, clause: Clause, depth: int | None = None) -> Look:
        """At the sample's present depth, or at another."""
        if (sample := self.evidence.sample(clause)) is None:
            return ONLY_LOOK
        extent, depths = self.evidence.extent(sample), sample.depths
        return look_at(
            depths.index(depth or max(extent.per_image, depths[0])),
            len(depths),
            complete=sample.is_complete(extent),
            anytime=self.evidence.metric(clause).definition.per_photo and not clause.is_exact,
        )

    def has_false_reference(self, clause: Clause) -> bool:
        """Masking flatters a model under attacks that use its gradients, but not under others."""
        conditions = self.evidence.metric(clause).conditions
        white_box = any(c.family == "attack" and not c.black_box for c in conditions)
        return clause.is_margin and white_box and clause.against in self._masked

    def is_never_predicted(self, clause: Clause) -> bool:
        name = clause.recall_of
        return name is not None and self._lost[clause.against].is_never_predicted(name)

    def luck_if_never_predicted(self, clause: Clause) -> float:
        """How many classes an equal model would have left out so far as plainly as the clause's."""
        name = clause.recall_of
        if name is None or not self.is_never_predicted(clause):
            return math.inf
        classes = len(self.evidence.candidate.provenance.model.classes)
        return classes * self._lost[clause.against].chance_of_no_answer(name)

    @cached_property
    def masking(self) -> list[str]:
        """The candidate's signs of it."""
        return masking_findings(self.evidence.candidate)

    @cached_property
    def unchanged(self) -> set[Reference]:
        """Kept, since a fingerprint hashes every class's name."""
        ours, references = self.evidence.candidate.provenance, self.evidence.references.items()
        return {role for role, side in references if ours.is_same_model(side.provenance)}

    @cached_property
    def _masked(self) -> set[Reference]:
        return {role for role, side in self.evidence.references.items() if masking_findings(side)}

    @cached_property
    def _lost(self) -> dict[Reference, LostClasses]:
        references = self.evidence.references.items()
        return {role: LostClasses(self.evidence.candidate, side) for role, side in references}

    def _waits_for_all(self, clause: Clause) -> bool:
        """On a few photos, a sign of masking may be chance."""
        is_attack = clause.metric.startswith("attack/")
        return is_attack and (bool(self.masking) or self.has_false_reference(clause))

    def _threshold(self, clause: Clause) -> Outcome:
        """It is about all the photos, so it is decided once the rest could not change it."""
        value, photos = self.evidence.reading(self.evidence.candidate, clause)
        left, values = self.evidence.photos_left(clause), [value]
        if not photos or (left and self._waits_for_all(clause)):
            return "inconclusive"
        if left:
            ends = (-1e-9, ceiling(clause.metric) + 1e-9)
            values = [(value * photos + left * end) / (photos + left) for end in ends]
        limit = clause.limit
        met = {own >= limit if clause.rule == "min" else own <= limit for own in values}
        return "inconclusive" if len(met) > 1 else "pass" if met.pop() else "regressed"

    def _class_change(self, clause: Clause) -> Outcome:
        """One that may pass waits for its photos, so that the verdict has the class's accuracy."""
        if clause.strict:
            return "regressed"
        return "inconclusive" if self.evidence.photos_left(clause) else "pass"

    def _margin(self, clause: Clause) -> PairedTest:
        evidence, terms, look = self.evidence, self.terms(clause), self.look(clause)
        if not evidence.metric(clause).definition.per_photo:
            return self._bootstrap(clause, terms.share(look.fixed)) if look.fixed else UNTESTED
        worst, best = self.differences(clause)
        if not len(worst):
            return UNTESTED
        test = mean_test(worst, terms, look, at_best=best, exact=clause.is_exact)
        if clause.rule == "max_negative_flips":
            return replace(test, upper=min(test.upper, 0))  # a share cannot be negative
        if not look.fixed or test.outcome == "regressed":
            return test
        if self._has_lost_its_class(clause, terms):
            return replace(test, outcome="regressed", images_needed=None)
        if clause.rule == "tolerance":  # it passes unless a loss is proven, or labels may prove one
            at_worst = mean_test(worst, terms, look, exact=clause.is_exact)
            outcome: Outcome = "inconclusive" if at_worst.outcome == "regressed" else "pass"
            return replace(test, outcome=outcome, images_needed=None)
        return test

    def differences(self, clause: Clause, depth: int | None = None) -> tuple[Scores, Scores]:
        """For each observation, at their worst and at their best. With labels, those are one."""
        if self.evidence.lacks_labels(clause):
            least, most = self.evidence.possible_differences(clause)
            if clause.rule == "max_negative_flips":
                return np.minimum(least, 0), np.minimum(most, 0)
            return (least, most) if clause.sign > 0 else (-most, -least)
        if clause.rule == "max_negative_flips":
            differences = -self.evidence.negative_flips(clause, depth)
        else:
            ours, theirs = self.evidence.paired(clause, depth)
            differences = clause.sign * (ours - theirs) / ceiling(clause.metric)
        return differences, differences

    def _has_lost_its_class(self, clause: Clause, terms: Terms) -> bool:
        name = clause.recall_of
        if name is None or self.evidence.lacks_labels(clause):
            return False
        if least_p_value(clause) > terms.regression_error:
            return False
        theirs = self.evidence.paired(clause).reference
        tolerance = clause.tolerated_if_never_predicted
        return self._lost[clause.against].is_lost(
            name, len(theirs), float(theirs.sum()), tolerance, terms.regression_error
        )

    def _bootstrap(self, clause: Clause, terms: Terms) -> PairedTest:
        evidence, scale = self.evidence, clause.sign / ceiling(clause.metric)
        sides = [evidence.candidate, evidence.references[clause.against]]
        outcomes = [evidence.outcomes(side, clause) for side in sides]
        ours, theirs = map(evidence.metric(clause).of, outcomes)
        if not (photos := min(ours.photos, theirs.photos)):
            return UNTESTED
        groups = evidence.groups(clause, outcomes[0].images)
        observations = int(groups.max()) + 1

        def difference(weights: Scores) -> Scores:
            by_photo = weights.take(groups, axis=1)
            return np.asarray(scale * (ours.weighted(by_photo) - theirs.weighted(by_photo)))

        def resting_on(photos: int) -> int:
            return max(photos * observations // len(groups), 1)

        test = bootstrap_test(difference, observations, resting_on(photos), terms)
        # A rare class leaves room for a loss that was not seen, but excuses none that was.
        fewer = min(own.effective_photos or photos for own in (ours, theirs))
        if fewer < photos and test.outcome != "regressed":
            variance = test.variance * (resting_on(fewer) + 1) / (resting_on(photos) + 1)
            wider = summary_test(resting_on(fewer), test.difference, variance, terms)
            test = replace(wider, upper=test.upper)
        if clause.rule == "tolerance" and test.outcome == "inconclusive":
            return replace(test, outcome="pass", images_needed=None)
        return test
